"""What commands do first: catch up after a crash, find the site, and connect to Prefect."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jointflow.cli.output import notice
from jointflow.errors import JointflowError
from jointflow.home import Home

if TYPE_CHECKING:
    from jointflow.ledger.database import Ledger
    from jointflow.site.model import SiteFiles


def caught_up_ledger() -> Ledger:
    """The home's ledger, with what crashed batches left behind recorded there and in Prefect."""
    from jointflow.dispatch.orphans import adopt_orphans, unsettled_batches
    from jointflow.ledger.database import Ledger

    home = Home.current()
    ledger = Ledger.open(home)
    adopt_orphans(ledger, home)
    if servers := {batch.prefect_server for batch in unsettled_batches(ledger, home)}:
        _quieten_prefect()
        from jointflow.tasks.connection import OWN, other_server
        from jointflow.tasks.reconcile import reconcile

        if (other_server(home) or OWN) in servers:
            try:
                with prefect_session():
                    reconcile(ledger, home)
            except JointflowError as error:
                notice(f"Prefect's record of an earlier batch is not up to date. {error}")
    return ledger


def given_or_last_site(files: SiteFiles, ledger: Ledger) -> SiteFiles:
    """With no site named or in the working folder, the last batch's, if its files are still there."""
    from jointflow.ledger.batches import batch_site
    from jointflow.site.load import SITE_FILE
    from jointflow.site.model import SiteFiles

    if files != SiteFiles() or Path(SITE_FILE).exists() or (last := batch_site(ledger)) is None:
        return files
    paths = (last.config, last.tasks, last.inventory, last.reference)
    return last if all(path.exists() for path in paths if path) else files


@contextmanager
def prefect_session() -> Iterator[str]:
    """Prefect's server for the block, with its console log replaced by our flows' warnings."""
    _quieten_prefect()
    import jointflow.flows  # noqa: F401  Prefect sets its logging up on import, which would drop our handler.
    from jointflow.tasks.connection import connected

    handler = _Warnings()
    loggers = [logging.getLogger(name) for name in ("prefect.flow_runs", "prefect.jointflow")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        with connected() as url:
            yield url
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def read_block(name: str) -> str:
    with prefect_session():
        from jointflow.tasks import connection

        return connection.read_block(name)


def _quieten_prefect() -> None:
    """Read when Prefect is imported."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_INTERNAL_LEVEL", "CRITICAL")


class _Warnings(logging.Handler):
    """Errors are left out: the command prints those with its result."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            notice(record.getMessage())
