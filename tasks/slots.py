"""Slots of Prefect's limits, held under a lease for as long as an attempt has its cards."""

from __future__ import annotations

from collections.abc import Container, Sequence
from http import HTTPStatus
from uuid import UUID

import httpx

from jointflow.ledger.database import Ledger
from jointflow.ledger.limits import forget_lease, leases, set_doubt
from jointflow.tasks.connection import Api

# Long, since we give slots back ourselves, also after a crash, and 263 renewals are work for a server.
LEASE_S = 600
RENEW_EVERY_S = LEASE_S / 3


def take_slots(api: Api, ledger: Ledger, limit_names: Sequence[str], cards: int) -> str | None:
    """The lease's id, or None if the slots can't be had just now."""
    try:
        answer = api.client.increment_concurrency_slots_with_lease(
            list(limit_names), cards, "concurrency", LEASE_S
        )
    except httpx.ConnectError:
        return None
    except httpx.HTTPError as error:
        if (
            not isinstance(error, httpx.HTTPStatusError)
            or error.response.status_code == HTTPStatus.INTERNAL_SERVER_ERROR
        ):
            set_doubt(ledger, api.server, True)
        return None
    return str(answer.json()["lease_id"])


def return_unused(api: Api, ledger: Ledger, lease_id: str) -> None:
    """For a lease that no attempt came to hold, so that the ledger does not know it."""
    try:
        api.client.release_concurrency_slots_with_lease(UUID(lease_id))
    except httpx.HTTPError:
        set_doubt(ledger, api.server, True)


def release_freed(api: Api, ledger: Ledger, batch_ids: Container[str]) -> None:
    """Give back the slots of these batches' attempts that no longer hold cards."""
    for lease in leases(ledger, api.server):
        if lease.freed and lease.batch_id in batch_ids:
            api.client.release_concurrency_slots_with_lease(UUID(lease.lease_id))
            forget_lease(ledger, lease.id)


def renew_leases(api: Api, ledger: Ledger, batch_ids: Container[str]) -> None:
    for lease in leases(ledger, api.server):
        if lease.batch_id in batch_ids:
            try:
                api.client.renew_concurrency_lease(UUID(lease.lease_id), LEASE_S)
            except httpx.HTTPStatusError as error:
                if error.response.status_code != HTTPStatus.GONE:
                    raise
                # A server that keeps leases in memory has restarted, and still counts the slots.
                # The queue goes on counting the cards, so the limit holds.
                forget_lease(ledger, lease.id)
                set_doubt(ledger, api.server, True)
