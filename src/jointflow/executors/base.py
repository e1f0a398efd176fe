"""What every executor does."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

from jointflow.attempt.spec import AttemptSpec, AttemptStatus
from jointflow.endings import Reason


class Executor(Protocol):
    def submit(self, spec: AttemptSpec) -> None:
        """Start the attempt, unless one with its id was started before."""

    def poll(self, attempt_ids: Collection[str]) -> dict[str, AttemptStatus]:
        """How each stands. An attempt is called ended only when no process of it can still hold a card."""

    def read_log(self, attempt_id: str, offset: int, limit: int) -> tuple[bytes, int]:
        """Up to `limit` bytes of the log from `offset`, and the log's size."""

    def stop(self, attempt_id: str) -> None:
        """Ask the attempt to stop. It is safe to ask again."""


def lost(last: AttemptStatus | None, error: str, log_tail: str | None = None) -> AttemptStatus:
    """The result of an attempt that vanished, with what was last known of it."""
    last, now = last or AttemptStatus(), time.time()
    return replace(
        last,
        phase="ended",
        reason=last.reason or Reason.NODE_LOST,
        error=last.error or error,
        log_tail=log_tail,
        released_at=last.released_at or now,
        ended_at=now,
    )
