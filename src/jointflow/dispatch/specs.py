"""All that an attempt must be told, from the plan and the ledger."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from jointflow.attempt.spec import AttemptSpec
from jointflow.dispatch.batch import Batch
from jointflow.errors import JointflowError
from jointflow.ledger.attempts import run_prefix
from jointflow.ledger.results import latest_result, task_attempts
from jointflow.ledger.schema import attempts, tasks
from jointflow.secret import BlockReader

_EARLIER_ATTEMPTS = 10


def attempt_spec(batch: Batch, attempt: sa.Row, read_block: BlockReader | None) -> AttemptSpec:
    planned, hardware = batch.tasks[attempt.task_id], batch.plan.hardware
    task, program = planned.task, planned.choice.program
    cluster = hardware.clusters[attempt.cluster_key]
    settings = batch.plan.site.clusters[cluster.name]
    server = next(server for server in cluster.servers if server.name == attempt.server)
    with batch.ledger.reading() as connection:
        row = connection.execute(tasks.select().filter_by(id=attempt.task_id)).one()
        earlier = _earlier_attempts(connection, row)
    return AttemptSpec(
        id=attempt.id,
        task=task.name,
        store=asdict(batch.stores.open(settings.store).address),
        prefix=run_prefix(batch.id, attempt.id),
        data_hash=row.data_hash,
        unpack=program.command is None or bool(program.unpack),
        recipe=planned.choice.recipe,
        command=list(program.command) if program.command else None,
        params=dict(program.params),
        python=program.python,
        env={name: value.template for name, value in program.env.items() if not value.has_references},
        secret_env={
            name: value.reveal(read_block) for name, value in program.env.items() if value.has_references
        },
        code_hash=row.code_hash,
        working_folder=str(batch.plan.programs.working_folder) if program.command else None,
        after=[{"name": name, **_whereabouts(batch, _input(batch, name))} for name in task.after],
        earlier=[_whereabouts(batch, each) for each in earlier],
        server=attempt.server,
        devices=attempt.devices,
        card_kind=next((card.kind for card in server.cards if card.index in attempt.devices), "GPU"),
        card_type=attempt.card_type,
        stand_in=cluster.stand_in,
        hide_cards=cluster.stand_in and bool(hardware.machine.cards),
        cores=hardware.stand_in_cores(task) if cluster.stand_in else planned.need.cores or None,
        memory_gb=task.memory_gb,
        timeout_s=task.timeout_s,
        stall_s=task.stall_s,
        grace_s=settings.executor.grace_s,
        cache_bytes=settings.executor.cache_bytes,
    )


def _input(batch: Batch, name: str) -> sa.Row:
    """The attempt whose outputs a later task gets: this batch's, or the newest if it is not in this batch."""
    if name in batch.task_ids:
        return task_attempts(batch.ledger, name, batch.id)[0]
    if result := latest_result(batch.ledger, name):
        return result
    raise JointflowError(f"it comes after {name}, whose outputs are no longer kept. Run that again.")


def _earlier_attempts(connection: sa.Connection, task: sa.Row) -> Sequence[sa.Row]:
    """Its own, and those of the tasks that `retry` made it from, while data and parameters were the same."""
    lineage, earlier_id = [task.id], task.resumes
    while earlier_id:
        earlier = connection.execute(tasks.select().filter_by(id=earlier_id)).one()
        lineage.append(earlier.id)
        earlier_id = earlier.resumes
    query = (
        sa.select(attempts, tasks.c.batch_id)
        .join(tasks, tasks.c.id == attempts.c.task_id)
        .where(attempts.c.task_id.in_(lineage), attempts.c.ended_at.is_not(None))
        .order_by(attempts.c.placed_at.desc())
        .limit(_EARLIER_ATTEMPTS)
    )
    return [
        row
        for row in connection.execute(query)
        if row.store and (row.data_hash, row.params) == (task.data_hash, task.params)
    ]


def _whereabouts(batch: Batch, attempt: sa.Row) -> dict[str, Any]:
    store = asdict(batch.stores.reopen(attempt.store).address)
    return {"id": attempt.id, "store": store, "prefix": run_prefix(attempt.batch_id, attempt.id)}
