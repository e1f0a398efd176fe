"""Whether the process that runs a batch is still there."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jointflow import locks
from jointflow.home import Home


@contextmanager
def owning(batch_id: str, home: Home) -> Iterator[dict[str, Any]]:
    """Be the batch's owner for the block. Yields what the ledger keeps of that."""
    lock = _lock(batch_id, home)
    descriptor = locks.take(lock)
    try:
        yield {"host": socket.gethostname(), "pid": os.getpid()}
    finally:
        lock.unlink(missing_ok=True)
        os.close(descriptor)


def is_owned(batch_id: str, owner: Mapping[str, Any], home: Home) -> bool:
    return locks.is_held(_lock(batch_id, home))


def _lock(batch_id: str, home: Home) -> Path:
    return home.folder("run", "batches") / f"{batch_id}.lock"
