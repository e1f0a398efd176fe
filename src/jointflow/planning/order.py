"""What a batch is asked to do.

A flow's `config` is a site file, or a saved order: the form in which the command line's options, and
the site that `up` serves, reach a flow without crowding its form in the UI.
"""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jointflow import atomic
from jointflow.errors import InputError
from jointflow.home import Home
from jointflow.ledger import codec
from jointflow.site.model import SiteFiles

_SUFFIX = ".order.json"


@dataclass(frozen=True)
class Order:
    files: SiteFiles
    only: tuple[str, ...] = ()
    skip_unchanged: bool = False
    batch_id: str | None = None
    demo: bool = False
    retry_of: str | None = None  # the batch that it completes
    resumes: Mapping[str, str] = field(default_factory=dict)  # by name, the tasks whose checkpoints it takes
    changes: Mapping[str, int | float] = field(default_factory=dict)  # to each Task, by field
    version: int = 1


def new_batch_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def as_config(order: Order, home: Home) -> str:
    """The `config` that gives a flow this order. Its paths must be absolute, as `Site.files` are."""
    if order.files.config and order == Order(SiteFiles(order.files.config)):
        return str(order.files.config)
    document = codec.encode(order)
    name = order.batch_id or hashlib.sha256(json.dumps(document).encode()).hexdigest()[:16]
    file = home.folder("orders") / f"{name}{_SUFFIX}"
    atomic.write_json(file, document, mode=0o600)
    return str(file)


def is_saved_order(config: str | Path) -> bool:
    return str(config).endswith(_SUFFIX)


def read_order(config: str | Path) -> Order:
    if not is_saved_order(config):
        return Order(SiteFiles(Path(config) if config else None))
    try:
        return codec.decode_text(Order, Path(config).read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(
            f"{config} can't be read: {error.strerror}. Give the path of a site file."
        ) from error
