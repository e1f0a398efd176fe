"""Attempts as detached processes of this machine."""

from __future__ import annotations

import os
import signal
from collections.abc import Collection
from contextlib import ExitStack, suppress

from jointflow import atomic, locks
from jointflow.attempt import processes
from jointflow.attempt.folder import AttemptFolder
from jointflow.attempt.spec import AttemptSpec, AttemptStatus, lost
from jointflow.detach import module_command, start_detached
from jointflow.embedded.service import PREFECT, STORE, Service
from jointflow.home import Home


class LocalExecutor:
    def __init__(self, home: Home) -> None:
        self._home = home

    def is_reachable(self) -> bool:
        return True

    def submit(self, spec: AttemptSpec) -> None:
        folder = AttemptFolder.of(self._home, spec.id)
        self._home.folder("attempts")
        try:
            folder.root.mkdir(mode=0o700)
        except FileExistsError:
            return
        with ExitStack() as ours:
            # Taken here and handed over, so that the attempt never looks dead while it starts,
            # and so that the embedded servers stay up for as long as the attempt lives.
            handed = [
                locks.take(folder.alive),
                *(Service(self._home, name).claim() for name in (STORE, PREFECT)),
            ]
            for descriptor in handed:
                ours.callback(os.close, descriptor)
            atomic.write_text(folder.spec, spec.to_json(), mode=0o600)
            variables = os.environ | {"JOINTFLOW_HOME": str(self._home.root)}
            start_detached(module_command("jointflow.attempt", spec.id), folder.log, variables, handed)

    def poll(self, attempt_ids: Collection[str]) -> dict[str, AttemptStatus]:
        return {attempt_id: self._status(attempt_id) for attempt_id in attempt_ids}

    def read_log(self, attempt_id: str, offset: int, limit: int) -> tuple[bytes, int]:
        return AttemptFolder.of(self._home, attempt_id).read_log(offset, limit)

    def stop(self, attempt_id: str) -> None:
        with suppress(FileNotFoundError):
            AttemptFolder.of(self._home, attempt_id).stop.touch()

    def _status(self, attempt_id: str) -> AttemptStatus:
        folder = AttemptFolder.of(self._home, attempt_id)
        alive = locks.is_held(folder.alive)  # asked first: a result is written before the lock goes
        status = folder.read_status() or AttemptStatus()
        if alive or status.ended:
            return status
        if leftovers := processes.leftovers(attempt_id):
            processes.send(leftovers, signal.SIGKILL)
            return status
        folder.spec.unlink(missing_ok=True)
        return lost(status, "its process was killed, or the machine restarted", folder.log_tail())
