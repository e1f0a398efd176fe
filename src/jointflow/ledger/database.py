"""The ledger's database: opened, migrated, and changed in transactions."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from jointflow.errors import InputError, JointflowError
from jointflow.home import Home
from jointflow.ledger import schema

SCHEMA_VERSION = "0001"
_MIGRATIONS = Path(__file__).parent / "migrations"
VERSION_TABLE = "jointflow_version"  # Prefect's server may share the database, and has Alembic's usual one
_MIGRATION_LOCK = 0x6A666C6F77
_VERSIONS = sa.Table(VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))
_LOCK_WAIT_S = 120


class LedgerError(JointflowError):
    """The ledger can't be read or written just now. What it held is unharmed."""


class Ledger:
    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine

    @classmethod
    def open(cls, home: Home | None = None) -> Ledger:
        """Open a home's ledger, making it or bringing it up to date."""
        home = home or Home.current()
        if url := home.postgres_url():
            return cls.on_postgres(url)
        file = sa.URL.create("sqlite", database=str(home.folder() / "ledger.db"))
        engine = sa.create_engine(file, connect_args={"timeout": _LOCK_WAIT_S}, max_overflow=-1)
        sa.event.listen(engine, "connect", _tune_sqlite)
        # The driver would begin no transaction for a read, and a snapshot spans several.
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        ledger = cls(engine)
        with FileLock(home.root / "ledger.lock"):
            ledger._bring_up_to_date()
        return ledger

    @staticmethod
    @cache
    def on_postgres(url: str) -> Ledger:
        try:
            address = sa.make_url(url).set(drivername="postgresql+psycopg")
            engine = sa.create_engine(address, pool_pre_ping=True, connect_args={"connect_timeout": 10})
        except (sa.exc.ArgumentError, ValueError):
            raise InputError("`database` must look like postgresql://USER:PASSWORD@HOST/NAME.") from None
        except ImportError as error:
            raise InputError(
                "`database` needs the PostgreSQL driver: install jointflow[postgres]."
            ) from error
        ledger = Ledger(engine)
        try:
            ledger._bring_up_to_date()
        except LedgerError as error:
            raise InputError(str(error)) from None
        return ledger

    @property
    def is_shared(self) -> bool:
        """Whether other homes, on other machines too, may be using it."""
        return self.engine.dialect.name == "postgresql"

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._explained(), self.engine.connect() as connection:
            yield (
                connection.execution_options(isolation_level="REPEATABLE READ")
                if self.is_shared
                else connection
            )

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

    def _bring_up_to_date(self) -> None:
        with self.reading() as connection:
            known = sa.inspect(connection).has_table(VERSION_TABLE)
            version = connection.scalar(sa.select(_VERSIONS.c.version_num)) if known else None
        if version and version > SCHEMA_VERSION:
            raise LedgerError(f"{self._where} was written by a newer jointflow. Upgrade this one.")
        if version is None and not self.is_shared:
            self._create()
        elif version != SCHEMA_VERSION:
            self.migrate()

    def _create(self) -> None:
        """As the migrations would, without the half second that importing Alembic adds to a first `plan`."""
        with self._explained(), self.engine.begin() as connection:
            schema.metadata.create_all(connection)
            _VERSIONS.create(connection, checkfirst=True)
            connection.execute(_VERSIONS.insert().values(version_num=SCHEMA_VERSION))
            connection.execute(schema.queue_clock.insert().values(id=1, revision=0))

    def migrate(self) -> None:
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with self._explained(), self.engine.begin() as connection:
            if self.is_shared:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")

    @property
    def _where(self) -> str:
        url = self.engine.url
        return f"The ledger {url.database}" + (f" on {url.host or 'this machine'}" if self.is_shared else "")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError):
            raise
        except sa.exc.DatabaseError as error:
            cause = str(error.orig).splitlines()[0].rstrip(".")
            check = "that PostgreSQL runs, and the site's `database`" if self.is_shared else "its disk"
            raise LedgerError(f"{self._where} can't be used: {cause}. Check {check}.") from error


def _tune_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
