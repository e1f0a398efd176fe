"""The ledger's database: opened, migrated, and changed in transactions."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from jointflow.errors import JointflowError
from jointflow.home import Home
from jointflow.ledger import schema

SCHEMA_VERSION = "0001"
_MIGRATIONS = Path(__file__).parent / "migrations"
_LOCK_WAIT_S = 120


class LedgerError(JointflowError):
    """The ledger can't be read or written just now. What it held is unharmed."""


class Ledger:
    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine

    @classmethod
    def open(cls, home: Home | None = None) -> Ledger:
        """Open a home's ledger, making it or bringing it up to date."""
        folder = (home or Home.current()).folder()
        url = sa.URL.create("sqlite", database=str(folder / "ledger.db"))
        engine = sa.create_engine(url, connect_args={"timeout": _LOCK_WAIT_S}, max_overflow=-1)
        sa.event.listen(engine, "connect", _tune_sqlite)
        # The driver would begin no transaction for a read, and a snapshot spans several.
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        ledger = cls(engine)
        with FileLock(folder / "ledger.lock"):
            ledger._migrate()
        return ledger

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._explained(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that no other writer overlaps, in any process."""
        clock = schema.queue_clock
        with self._explained(), self.engine.begin() as connection:
            connection.execute(clock.update().values(revision=clock.c.revision + 1))
            yield connection

    def revision(self) -> int:
        """A number that changes with every write."""
        with self.reading() as connection:
            return connection.execute(sa.select(schema.queue_clock.c.revision)).scalar_one()

    def _migrate(self) -> None:
        with self.reading() as connection:
            if sa.inspect(connection).has_table("alembic_version"):
                version = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
                if version == SCHEMA_VERSION:
                    return
                if version and version > SCHEMA_VERSION:
                    raise LedgerError(f"{self._where} was written by a newer jointflow. Upgrade this one.")
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with self._explained(), self.engine.begin() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")

    @property
    def _where(self) -> str:
        return f"The ledger {self.engine.url.database}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError):
            raise
        except sa.exc.DatabaseError as error:
            raise LedgerError(f"{self._where} can't be used: {error.orig}. Check its disk.") from error


def _tune_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
