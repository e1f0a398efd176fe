"""Hardware that has been taken out of use."""

from __future__ import annotations

import time

import sqlalchemy as sa

from jointflow.ledger.database import Ledger
from jointflow.ledger.schema import drains

_WHOLE_SERVER = -1


def read_drains(connection: sa.Connection) -> frozenset[tuple[str, int | None]]:
    rows = connection.execute(sa.select(drains.c.server, drains.c.card))
    return frozenset((server, None if card == _WHOLE_SERVER else card) for server, card in rows)


def drained_names(ledger: Ledger) -> list[str]:
    with ledger.reading() as connection:
        return sorted(
            server if card is None else f"{server}:{card}" for server, card in read_drains(connection)
        )


def drain(ledger: Ledger, server: str, card: int | None) -> None:
    with ledger.writing() as connection:
        if (server, card) not in read_drains(connection):
            index = _WHOLE_SERVER if card is None else card
            connection.execute(drains.insert().values(server=server, card=index, since=time.time()))


def undrain(ledger: Ledger, server: str, card: int | None) -> bool:
    """Put a card back, or a server with all of its cards. Say whether anything was drained."""
    which = {"server": server} if card is None else {"server": server, "card": card}
    with ledger.writing() as connection:
        return connection.execute(drains.delete().filter_by(**which)).rowcount > 0
