"""Ask a cluster about all of its jobs at once, in the background, and answer from what was last heard."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jointflow.errors import JointflowError
from jointflow.executors.rounds import IDLE_S, Rounds
from jointflow.executors.scheduler import Job, Scheduler

_FIRST_ANSWER_S = 3.0


@dataclass(frozen=True)
class Sighting:
    trouble: str | None = None  # why the cluster can't be reached
    asked_at: float = 0.0  # on the monotonic clock
    jobs: Mapping[str, Job | None] = field(default_factory=dict)  # None: asked about, and not known
    servers_up: frozenset[str] | None = None  # None where the cluster chooses the server itself


class Lookout:
    def __init__(self, scheduler: Scheduler, pause_s: float, counts_servers: bool) -> None:
        self.scheduler = scheduler
        self._counts_servers = counts_servers
        self._last = Sighting(f"{scheduler.name} has not answered yet.")
        self._wanted: dict[str, float] = {}  # when each attempt was last asked about
        self._rounds = Rounds(self._look, pause_s)

    def sighting(self, attempt_ids: Iterable[str] = (), afresh: bool = False) -> Sighting:
        """Waits, for a few seconds at most, only the first time and with `afresh`."""
        self._wanted |= dict.fromkeys(attempt_ids, time.monotonic())
        if afresh or not self._rounds.keep_going():
            self._rounds.hurry(_FIRST_ANSWER_S)
        return self._last

    def forget(self, attempt_id: str) -> None:
        self._wanted.pop(attempt_id, None)

    def note_trouble(self, trouble: str) -> None:
        """Until the next look, which may find it mended."""
        self._last = Sighting(trouble)

    def _look(self) -> None:
        now = time.monotonic()
        for attempt_id, wanted_at in self._wanted.copy().items():
            if now - wanted_at > IDLE_S:
                self.forget(attempt_id)
        wanted = set(self._wanted.copy())
        try:
            nodes = self.scheduler.nodes() if self._counts_servers else None
            jobs = self.scheduler.jobs(wanted)
        except JointflowError as error:
            self.note_trouble(str(error))
        else:
            up = None if nodes is None else frozenset(node.server.name for node in nodes if node.up)
            self._last = Sighting(None, now, {key: jobs.get(key) for key in wanted}, up)
