"""Transfers side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from jointflow.store.base import WORKERS

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], done: Callable[[Item], None] | None = None
) -> list[Result]:
    """Results in the order of `items`. `done` runs in this thread. An error drops what has not begun."""
    pool = ThreadPoolExecutor(WORKERS, thread_name_prefix="transfer")
    try:
        futures = {pool.submit(work, item): item for item in items}
        for future in as_completed(futures):
            future.result()
            if done:
                done(futures[future])
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
