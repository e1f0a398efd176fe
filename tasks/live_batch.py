"""A running batch, as its subflows see it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

import httpx
import sqlalchemy as sa
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

from jointflow.dispatch.batch import Batch
from jointflow.dispatch.dispatcher import Board, Dispatcher
from jointflow.embedded.service import PREFECT, Service
from jointflow.ledger.batches import give_up_unstarted
from jointflow.ledger.database import LedgerError
from jointflow.tasks.cancellation import pass_on_cancels
from jointflow.tasks.connection import OWN, Api, read_block
from jointflow.tasks.limits import recount_slots, sync_limits
from jointflow.tasks.notices import logger
from jointflow.tasks.reconcile import settle
from jointflow.tasks.slots import RENEW_EVERY_S, release_freed, renew_leases, return_unused, take_slots

current_batch: ContextVar[LiveBatch] = ContextVar("current_batch")

_TICK_S, _LONGEST_PAUSE_S, _PAUSE_PER_WORK = 0.05, 5.0, 12
_PREFECT_CHORES_S = 2.0
_SLOT_PATIENCE_S = 3.0  # the slots of the card's last task may be on their way back


class LiveBatch:
    """The ledger is kept up to date whether or not Prefect answers; only a new start needs its consent."""

    def __init__(self, batch: Batch, api: Api) -> None:
        self.batch, self.api, self.ledger = batch, api, batch.ledger
        self.dispatcher = Dispatcher(batch, read_block)
        self.abandoned = False
        self._flow_run_id = UUID(flow_run.id)
        self._changed = asyncio.Event()
        self._ticking = asyncio.Lock()
        self._slots = threading.Lock()
        self._slot_turn = asyncio.Lock()
        self._renew_at = time.monotonic() + RENEW_EVERY_S
        self._complaint: str | None = None

    @property
    def board(self) -> Board:
        return self.dispatcher.board

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()

    def wake(self) -> None:
        """Have every `until` look at its condition again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def keep_ticking(self) -> None:
        while not self.abandoned:
            await self.tick()
            # A tick costs more the longer the queue is. Pausing in proportion keeps a batch's time linear.
            await asyncio.sleep(
                min(max(_TICK_S, _PAUSE_PER_WORK * self.dispatcher.last_tick_cpu_s), _LONGEST_PAUSE_S)
            )

    async def tick(self) -> None:
        async with self._ticking:
            if await self._despite_trouble(self.dispatcher.tick):
                self.wake()

    async def keep_prefect_in_step(self) -> None:
        while not self.abandoned:
            await asyncio.sleep(_PREFECT_CHORES_S)
            await self._despite_trouble(self.api.call, self._prefect_chores)

    async def start(self, attempt: sa.Row) -> dict[str, Any] | None:
        """Take a placed attempt's slots and submit it. Return its executor's address, or None if it must wait."""
        deadline = time.monotonic() + _SLOT_PATIENCE_S
        address = None
        while not self.abandoned:
            async with self._slot_turn:
                settled, address = await self._despite_trouble(self._try_to_start, attempt) or (False, None)
            if settled:
                break
            if time.monotonic() > deadline:
                await self._despite_trouble(self.dispatcher.put_back, attempt.task_id)
                break
            await asyncio.sleep(0.1)
        if address is None:
            await self.tick()
        return address

    async def stand_aside(self, task_id: str) -> None:
        """For a task whose subflow did not start: it must not keep cards from others meanwhile."""
        await self._despite_trouble(self.dispatcher.put_back, task_id)
        await self._despite_trouble(self.api.call, self._give_up_if_deleted)

    async def release_slots(self) -> None:
        async with self._slot_turn:
            await self._despite_trouble(self.api.call, self._release_freed)

    async def size_limits_first(self) -> None:
        """A limit that is missing lets everyone in, so no task is admitted before they are all there."""
        while not await self._despite_trouble(self.api.call, self._size_limits):
            await asyncio.sleep(0.2)

    def abandon(self) -> None:
        """Start nothing more: the process is going."""
        with self._slots:
            self.abandoned = True

    def _try_to_start(self, attempt: sa.Row) -> tuple[bool, dict[str, Any] | None]:
        names = self.dispatcher.limits_over(attempt)
        self.api.call(self._release_freed)
        with self._slots:
            lease_id = (
                self.api.call(take_slots, self.api, self.ledger, names, attempt.cards) if names else None
            )
            if names and lease_id is None:
                return False, None
            address = None
            try:
                if not self.abandoned:
                    address = self.dispatcher.submit(attempt, lease_id=lease_id, slot_limits=names)
            finally:
                if lease_id and address is None:
                    return_unused(self.api, self.ledger, lease_id)
            return True, address

    def _give_up_if_deleted(self) -> None:
        """A flow run that was deleted can have no more subflows."""
        try:
            self.api.client.read_flow_run(self._flow_run_id)
        except ObjectNotFound:
            give_up_unstarted(self.ledger, self.batch.id)

    def _size_limits(self) -> bool:
        sync_limits(self.api, self.ledger, self.batch.home, self.dispatcher.queue.inventory_limits())
        return True

    def _release_freed(self) -> None:
        with self._slots:
            release_freed(self.api, self.ledger, {self.batch.id})

    def _prefect_chores(self) -> None:
        api, ledger, home, ours = self.api, self.ledger, self.batch.home, {self.batch.id}
        if api.server == OWN:
            Service(home, PREFECT).revive()
        pass_on_cancels(api, ledger, ours)
        self._release_freed()
        self._size_limits()
        with self._slots:
            recount_slots(api, ledger)
        renew = time.monotonic() >= self._renew_at
        settle(api, ledger, home, renew)
        if renew:
            renew_leases(api, ledger, ours)
            self._renew_at = time.monotonic() + RENEW_EVERY_S

    async def _despite_trouble(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Run in a thread. If Prefect is away or the disk is full, say so once; the caller tries again."""
        try:
            return await asyncio.to_thread(function, *arguments)
        except (httpx.HTTPError, LedgerError, OSError) as error:
            busy = isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 503
            what = (
                f"The Prefect server does not answer ({error!r})."
                if isinstance(error, httpx.HTTPError)
                else str(error)
            )
            if not busy and what != self._complaint:
                self._complaint = what
                logger().warning("%s Training goes on, and this will be tried again.", what)
            return None
