"""Start one subflow for each task: one at a time, and shortly before its cards are free."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

from prefect import states
from prefect.exceptions import Abort, Pause
from prefect.runtime import flow_run

from jointflow.errors import InputError
from jointflow.ledger.batches import is_cancelled, update_task
from jointflow.ledger.database import LedgerError
from jointflow.ledger.results import read_task
from jointflow.tasks.live_batch import LiveBatch
from jointflow.tasks.notices import logger
from jointflow.tasks.states import task_state

_current: ContextVar[Subflows] = ContextVar("subflows")

_FEWEST_AHEAD, _MOST_AHEAD, _MOST_IDLE = 2, 8, 24
_TURN_PATIENCE_S = 10.0
_FAILURES_TO_WARN = 2


class Subflows:
    """Subflows take turns to begin and to end, since a burst of either locks Prefect's SQLite database."""

    def __init__(self, live: LiveBatch, subflow: Callable[..., Awaitable[Any]]) -> None:
        self.live, self._subflow = live, subflow
        self._unstarted = dict.fromkeys(live.batch.tasks, 0)  # with the count of failed starts
        self._running: dict[str, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()
        self._turn_holder: str | None = None
        self._suspension: Pause | None = None

    async def run(self) -> None:
        """Return when every task has ended, and its subflow too."""
        _current.set(self)
        while self._unstarted or self._running:
            await self.live.until(
                lambda: self._suspension or self._next() or not (self._unstarted or self._running)
            )
            if self._suspension:  # the flow's process is to end; its trainers are adopted like any orphans
                raise self._suspension
            await self._turn.acquire()
            if task_id := self._next():
                self._turn_holder = task_id
                self._running[task_id] = asyncio.create_task(
                    self._call(task_id, self._unstarted.pop(task_id))
                )
            else:
                self._turn.release()

    def give_up_turn(self, task_id: str) -> None:
        if self._turn_holder == task_id:
            self._turn_holder = None
            self._turn.release()

    async def take_turn(self, task_id: str) -> None:
        with suppress(TimeoutError):  # behind a server that is away, don't queue up to fail one by one
            await asyncio.wait_for(self._turn.acquire(), _TURN_PATIENCE_S)
            self._turn_holder = task_id

    def _next(self) -> str | None:
        board, unstarted = self.live.board, self._unstarted
        if placed := next((task_id for task_id in board.attempts if task_id in unstarted), None):
            return placed
        idle = sum(task_id in board.states and task_id not in board.attempts for task_id in self._running)
        ahead = (
            board.next_up[: min(max(len(board.attempts), _FEWEST_AHEAD), _MOST_AHEAD)]
            if idle < _MOST_IDLE
            else ()
        )
        if soon := next((task_id for task_id in ahead if task_id in unstarted), None):
            return soon
        return next(iter(unstarted.keys() - board.states.keys()), None)

    async def _call(self, task_id: str, failed_starts: int) -> None:
        live = self.live
        try:
            if task_id in live.board.states or not await asyncio.to_thread(
                is_cancelled, live.ledger, live.batch.id
            ):
                await self._subflow(live.batch.tasks[task_id].name, task_id, return_state=True)
        except (Exception, Abort) as error:
            level = logging.WARNING if failed_starts == _FAILURES_TO_WARN else logging.DEBUG
            logger().log(level, "A subflow broke off: %r", error)
        except Pause as suspension:
            self._suspension = suspension
        self.give_up_turn(task_id)
        # Whatever Prefect made of it, a task that has not ended needs a subflow.
        if task_id in live.board.states and not self._suspension:
            await live.stand_aside(task_id)
            await asyncio.sleep(min(0.5 * 2**failed_starts, 10))
            self._unstarted[task_id] = min(failed_starts + 1, 10)
        del self._running[task_id]
        live.wake()


class Followed:
    """A task, from inside its subflow."""

    def __init__(self, live: LiveBatch, task_id: str) -> None:
        self._live, self._task_id = live, task_id

    @property
    def is_open(self) -> bool:
        return self._task_id in self._live.board.states

    async def final_state(self) -> states.State:
        result = await asyncio.to_thread(read_task, self._live.ledger, self._task_id)
        if result.error:
            logger().error("%s", result.error)
        return task_state(result)


@asynccontextmanager
async def following(task_id: str) -> AsyncIterator[Followed]:
    subflows = _current.get(None)
    if subflows is None:
        raise InputError(
            "train_task is the subflow of a batch. To run one task, call train_batch(only=[NAME])."
        )
    with suppress(LedgerError):
        await asyncio.to_thread(update_task, subflows.live.ledger, task_id, flow_run_id=flow_run.id)
    subflows.give_up_turn(task_id)
    yield Followed(subflows.live, task_id)
    await subflows.take_turn(task_id)
