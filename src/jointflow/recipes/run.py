"""What a recipe is given: its data, its folders and its place among the workers."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path

_QUIET_S = 10.0


@dataclass
class Run:
    data: Path  # the file or folder as it was staged; read-only
    content: Path  # the same, or the unpacked folder where that is an archive
    output: Path
    checkpoint: Path
    cache: Path  # outlives the attempt, and is shared with other tasks on the server
    after: Path | None = None
    device: str = "CPU"
    rank: int = 0
    workers: int = 1
    _last_said: float = field(default_factory=time.monotonic, init=False, repr=False)

    @property
    def leads(self) -> bool:
        """Only the leading worker logs, evaluates and writes."""
        return self.rank == 0

    def log(self, message: str) -> None:
        self._last_said = time.monotonic()
        if self.leads:
            print(message, flush=True)

    def alive(self, message: str) -> None:
        """Call this often in long work, lest it be taken as stalled. It logs only after a silence."""
        if time.monotonic() - self._last_said >= _QUIET_S:
            self.log(message)
