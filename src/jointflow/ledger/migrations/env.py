"""Alembic's entry point. `Ledger.open` hands it a connection."""

from alembic import context

from jointflow.ledger.database import VERSION_TABLE
from jointflow.ledger.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
    version_table=VERSION_TABLE,
)
with context.begin_transaction():
    context.run_migrations()
