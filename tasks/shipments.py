"""Stage all of a site's datasets, with no batch."""

from __future__ import annotations

from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from prefect import get_run_logger

from jointflow.embedded.stores import Stores
from jointflow.errors import JointflowError
from jointflow.home import Home
from jointflow.planning.order import Order
from jointflow.planning.plan import plan_shipments
from jointflow.staging.stage import Staged
from jointflow.tasks.connection import read_block
from jointflow.tasks.staging import Stager


@dataclass(frozen=True)
class StagingResult:
    datasets: list[Staged]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def stage_all(order: Order) -> StagingResult:
    """One dataset's failure spares the others, and is raised at the end."""
    home, log = Home.current(), get_run_logger()
    with Stores(home, read_block, log.warning) as stores, closing(Stager(home, stores)) as stager:
        shipments, warnings = plan_shipments(order, home, stores.open_if_any, read_block)
        for warning in warnings:
            log.warning("%s", warning)
        stores.check(shipment.store for shipment in shipments)
        futures = [stager.dataset(shipment, recipe) for shipment, recipe in shipments.items()]
        errors = [error for future in futures if isinstance(error := future.exception(), JointflowError)]
        if errors:
            raise JointflowError("\n".join(dict.fromkeys(map(str, errors))))
        return StagingResult([future.result() for future in futures])
