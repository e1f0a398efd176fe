"""The order that runs again what a batch left undone."""

from __future__ import annotations

from collections.abc import Sequence

import sqlalchemy as sa

from jointflow.endings import OPEN_STATES, State
from jointflow.errors import InputError
from jointflow.ledger.batches import batch_site
from jointflow.ledger.database import Ledger
from jointflow.ledger.results import find_task_names, latest_batch_id, read_batch
from jointflow.ledger.schema import batches, tasks
from jointflow.planning.order import Order


def retry_order(ledger: Ledger, batch_id: str | None, words: Sequence[str]) -> Order:
    """Its `only` is empty if nothing is left. The site's files are read afresh, so a fix in them counts."""
    batch = read_batch(ledger, batch_id or latest_batch_id(ledger) or "")
    if batch is None:
        raise InputError(f"No batch has the id {batch_id}." if batch_id else "No batch has run yet.")
    wanted = {name for word in words for name in find_task_names(ledger, word, batch.batch_id)}
    taken_up = sa.select(tasks.c.name).where(
        tasks.c.submitted_at > batch.started_at, tasks.c.state.in_([*OPEN_STATES, State.COMPLETED])
    )
    with ledger.reading() as connection:
        done_since = set(connection.execute(taken_up).scalars())
        demo = connection.execute(sa.select(batches.c.demo).filter_by(id=batch.batch_id)).scalar_one()
    undone = [
        task.name for task in batch.tasks if task.state in (State.FAILED, State.CANCELLED, State.SKIPPED)
    ]
    names = tuple(name for name in undone if name not in done_since and (not words or name in wanted))
    files = batch_site(ledger, batch.batch_id)
    assert files
    return Order(files, names, demo=demo, retry_of=batch.batch_id)
