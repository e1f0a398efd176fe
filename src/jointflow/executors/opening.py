"""From what the ledger keeps of an attempt's executor to one that can be asked about it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jointflow.executors.base import Executor
from jointflow.executors.local import LocalExecutor
from jointflow.home import Home
from jointflow.site.model import ExecutorSettings


def executor_address(settings: ExecutorSettings, home: Home) -> dict[str, Any]:
    """All that a later process needs to find the executor again, and no secret."""
    return {"kind": settings.kind, "home": str(home.root)}


def open_executor(address: Mapping[str, Any]) -> Executor:
    """The same object for the same address, so that it can batch its polls."""
    return _open(json.dumps(address, sort_keys=True))


@cache
def _open(address_json: str) -> Executor:
    address = json.loads(address_json)
    return LocalExecutor(Home(Path(address["home"])))
