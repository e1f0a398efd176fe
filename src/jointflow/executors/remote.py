"""A batch's attempts on one Ray or Slurm cluster. No call waits long for the cluster or the store."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from jointflow.attempt.mailbox import HEARTBEAT_S, Letter, Mailbox
from jointflow.attempt.spec import AttemptSpec, AttemptStatus, lost
from jointflow.endings import Reason
from jointflow.errors import JointflowError
from jointflow.executors.base import ClusterDown
from jointflow.executors.lookout import Lookout, Sighting
from jointflow.executors.rounds import IDLE_S, Rounds
from jointflow.executors.scheduler import Job
from jointflow.executors.verdict import FORGOTTEN, SILENT, verdict
from jointflow.store.base import Store, StoreUnreachable

_ROUND_S = 0.5
_SUBMIT_WAIT_S = 1.0
_FIRST_ANSWER_S = 8.0
_ABANDONED_S = 45.0  # a submission that was begun this long ago will not be finished
_STOP_PATIENCE_S = 120.0  # then the cluster is asked to end the job
# With its cluster down, a job is taken for dead once its last letter is this old. Clocks may differ, and the
# store may just have come back, so this process must also have watched it miss a few heartbeats.
_SILENCE_S, _WATCHED_S = 300.0, 4 * HEARTBEAT_S


@dataclass
class _Followed:
    asked_at: float
    status: AttemptStatus | None = None
    letter: Letter | None = None
    submitting: bool = False
    accepted_at: float | None = None  # on the monotonic clock: from then on the cluster must know its job
    begun_at: float | None = None  # when its first letter was read
    unchanged_since: float | None = None  # its letter, for as long as the store has answered
    stop_at: float | None = None
    withdrawn: bool = False
    settled: bool = False
    failure: JointflowError | None = None

    def has_fallen_silent(self, letter: Letter | None) -> bool:
        """Call it with each reading of its letter."""
        now = time.monotonic()
        if self.unchanged_since is None or letter != self.letter:
            self.unchanged_since = now
        is_old = letter is not None and time.time() - letter.sent_at > _SILENCE_S
        return is_old and now - self.unchanged_since > _WATCHED_S


class RemoteExecutor:
    def __init__(
        self,
        lookout: Lookout,
        store: Callable[[], AbstractContextManager[Store]],
        prefix: str,
        job_command: Callable[[AttemptSpec], str],
    ) -> None:
        self._lookout, self._scheduler = lookout, lookout.scheduler
        self._store, self._prefix, self._job_command = store, prefix, job_command
        self._followed: dict[str, _Followed] = {}
        self._rounds = Rounds(self._catch_up, _ROUND_S)

    def submit(self, spec: AttemptSpec) -> None:
        """A slow submission goes on in the background; if it then fails, that is the attempt's ending."""
        if (known := self._followed.get(spec.id)) and (known.submitting or known.accepted_at):
            return
        if trouble := self._lookout.sighting().trouble:
            raise ClusterDown(trouble)
        is_slow = any(each.submitting for each in self._followed.copy().values())
        attempt = self._followed[spec.id] = _Followed(time.monotonic(), AttemptStatus(), submitting=True)
        sender = threading.Thread(target=self._hand_over, args=[spec, attempt], daemon=False)
        sender.start()
        sender.join(0 if is_slow else _SUBMIT_WAIT_S)
        if attempt.failure:
            raise attempt.failure

    def poll(self, attempt_ids: Collection[str]) -> dict[str, AttemptStatus]:
        strangers = any(attempt_id not in self._followed for attempt_id in attempt_ids)
        followed = {attempt_id: self._follow(attempt_id) for attempt_id in attempt_ids}
        if strangers:
            self._rounds.hurry(_FIRST_ANSWER_S)
        elif not self._rounds.keep_going():
            self._rounds.hurry(2 * _ROUND_S)
        return {key: each.status for key, each in followed.items() if each.status}

    def read_log(self, attempt_id: str, offset: int, limit: int) -> tuple[bytes, int]:
        attempt = self._followed.get(attempt_id)
        is_current = (
            attempt and attempt.status and (attempt.settled or time.monotonic() - attempt.asked_at < 1)
        )
        letter = attempt.letter if attempt and is_current else None
        if is_current and (letter is None or offset >= letter.log_bytes or not limit):
            return b"", letter.log_bytes if letter else 0
        with self._store() as store:
            mailbox = self._mailbox(store, attempt_id)
            size = (letter or mailbox.letter() or Letter(AttemptStatus())).log_bytes
            return mailbox.read_log(offset, min(offset + limit, size)), size

    def stop(self, attempt_id: str) -> None:
        attempt = self._follow(attempt_id)
        if attempt.stop_at is None:
            attempt.stop_at = time.monotonic()
            # No daemon, so that a command which exits at once has still asked.
            threading.Thread(target=self._ask_to_stop, args=[attempt_id, attempt], daemon=False).start()

    def _follow(self, attempt_id: str) -> _Followed:
        attempt = self._followed.setdefault(attempt_id, _Followed(time.monotonic()))
        attempt.asked_at = time.monotonic()
        return attempt

    def _hand_over(self, spec: AttemptSpec, attempt: _Followed) -> None:
        try:
            with self._store() as store:
                self._submit_once(spec, self._mailbox(store, spec.id))
            attempt.accepted_at = time.monotonic()
        except JointflowError as error:
            is_down = isinstance(error, ClusterDown | StoreUnreachable)
            if is_down:
                self._lookout.note_trouble(str(error))
            reason = Reason.CLUSTER_DOWN if is_down else Reason.SETUP
            attempt.status = replace(lost(None, f"could not be started: {error}"), reason=reason)
            attempt.settled, attempt.failure = True, ClusterDown(str(error)) if is_down else error
        finally:
            attempt.submitting = False

    def _submit_once(self, spec: AttemptSpec, mailbox: Mailbox) -> None:
        if (earlier := mailbox.submission()) and (earlier.accepted or mailbox.letter()):
            return
        mailbox.put_submission(accepted=False)
        try:
            mailbox.put_spec(spec)
            self._scheduler.submit(spec, self._job_command(spec))
        except JointflowError:
            mailbox.withdraw()  # the cluster may have taken the job and failed to say so
            raise
        with suppress(JointflowError):  # its job and its letters say as much
            mailbox.put_submission(accepted=True)

    def _ask_to_stop(self, attempt_id: str, attempt: _Followed) -> None:
        while attempt.submitting:
            time.sleep(0.05)
        try:
            with self._store() as store:
                self._mailbox(store, attempt_id).withdraw()
            attempt.withdrawn = True
        except JointflowError:
            self._cancel(attempt_id)

    def _catch_up(self) -> None:
        now, unsettled = time.monotonic(), {}
        for attempt_id, attempt in self._followed.copy().items():
            if now - attempt.asked_at > IDLE_S and not attempt.submitting:
                del self._followed[attempt_id]
            elif not attempt.settled and not attempt.submitting:
                unsettled[attempt_id] = attempt
        if not unsettled:
            return
        # While the store is away nothing is concluded: a result may be waiting there.
        try:
            self._judge_all(unsettled)
        except JointflowError:
            for attempt in unsettled.values():
                attempt.unchanged_since = None

    def _judge_all(self, unsettled: Mapping[str, _Followed]) -> None:
        with self._store() as store:
            mailboxes = {attempt_id: self._mailbox(store, attempt_id) for attempt_id in unsettled}
            known = {
                key: each for key, each in unsettled.items() if self._was_submitted(each, mailboxes[key])
            }
            afresh = any(each.status is None for each in known.values())
            sighting = self._lookout.sighting(known, afresh)
            for attempt_id, attempt in known.items():
                self._judge(attempt_id, attempt, mailboxes[attempt_id], sighting)

    def _was_submitted(self, attempt: _Followed, mailbox: Mailbox) -> bool:
        """For another process's attempt: that one may have died while submitting it, or be at it still."""
        if attempt.accepted_at is None:
            if (submission := mailbox.submission()) is None:
                attempt.status = lost(None, "its batch ended before it was submitted")
                return False
            if submission.accepted or time.time() - submission.at > _ABANDONED_S or mailbox.letter():
                attempt.accepted_at = time.monotonic()
            elif attempt.status and attempt.status.ended:
                attempt.status = AttemptStatus()
        return True

    def _judge(self, attempt_id: str, attempt: _Followed, mailbox: Mailbox, sighting: Sighting) -> None:
        if attempt.stop_at and not attempt.withdrawn:
            mailbox.withdraw()
            attempt.withdrawn = True
        cancelled, job = attempt.withdrawn, self._job(attempt_id, attempt, sighting)
        letter = mailbox.letter()
        own = letter.status if letter else None
        if own and attempt.begun_at is None:
            attempt.begun_at = time.monotonic()
        if job and job.state == "pending" and attempt.begun_at and sighting.asked_at < attempt.begun_at:
            job = None  # old news, and no sign of a requeue
        if attempt.has_fallen_silent(letter) and sighting.trouble:
            job = SILENT
        status = verdict(own, job, cancelled)
        if status.ended and status is not own:
            mailbox.withdraw()  # if it lives on somewhere, it must stop
            if job is None or job.state != "over":
                self._cancel(attempt_id)
            if letter:
                tail = mailbox.read_log(max(0, letter.log_bytes - 4000), letter.log_bytes)
                status = replace(status, log_tail=status.log_tail or tail.decode(errors="replace"))
        elif attempt.stop_at and time.monotonic() - attempt.stop_at > _STOP_PATIENCE_S:
            attempt.stop_at = time.monotonic()
            self._cancel(attempt_id)
        if sighting.trouble and not status.ended:
            status = replace(status, note=status.note or sighting.trouble)
        attempt.letter, attempt.status, attempt.settled = letter, status, status.ended
        if status.ended:
            self._lookout.forget(attempt_id)

    def _job(self, attempt_id: str, attempt: _Followed, sighting: Sighting) -> Job | None:
        if attempt_id not in sighting.jobs:
            return None
        must_be_known = attempt.accepted_at is not None and sighting.asked_at > attempt.accepted_at
        return sighting.jobs[attempt_id] or (FORGOTTEN if must_be_known else None)

    def _cancel(self, attempt_id: str) -> None:
        """Tidiness only: a withdrawn attempt's job has nothing to do, should it ever start."""

        def cancel() -> None:
            with suppress(JointflowError):
                self._scheduler.cancel(attempt_id)

        threading.Thread(target=cancel, daemon=False).start()

    def _mailbox(self, store: Store, attempt_id: str) -> Mailbox:
        return Mailbox(store, f"{self._prefix}{attempt_id}/")
