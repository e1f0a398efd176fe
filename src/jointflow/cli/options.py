"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jointflow.errors import InputError

if TYPE_CHECKING:
    from jointflow.site.model import SiteFiles

Config = Annotated[
    Path | None,
    typer.Option("--config", help="The site file. Default: ./jointflow.yaml"),
]
Tasks = Annotated[Path | None, typer.Option("--tasks", help="The task file.")]
Inventory = Annotated[
    Path | None,
    typer.Option("--inventory", help="The inventory. Default: this machine."),
]
Reference = Annotated[Path | None, typer.Option("--reference", help="The reference trace.")]
Map = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="FROM=DIR",
        help="Read a mapped location elsewhere: 'D:/=/mnt/d'.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def site_files(
    config: Path | None,
    tasks: Path | None,
    inventory: Path | None,
    reference: Path | None,
    maps: list[str] | None,
) -> SiteFiles:
    """The five site options as one value. Relative paths are from the working folder."""
    from jointflow.site.model import SiteFiles

    path_map = {}
    for pair in maps or []:
        prefix, _, folder = pair.partition("=")
        if not prefix or not folder:
            raise InputError(f"--map {pair}: write it as FROM=DIR, such as 'D:/=/mnt/d'.")
        path_map[prefix] = folder
    return SiteFiles(config, tasks, inventory, reference, path_map)
