"""Servers, from a table with a row for each server or each group of like servers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from jointflow.errors import InputError, Problem
from jointflow.hardware import Card, Server
from jointflow.reading.suggest import quoted
from jointflow.reading.tables import Table
from jointflow.reading.values import parse_size
from jointflow.site.checking import Checker
from jointflow.site.fields import MAX_CARDS_A_SERVER
from jointflow.site.hosts import expand_hosts
from jointflow.site.roster import Roster, kind_of

NAMES = (
    "names",
    "name",
    "hostname",
    "host",
    "node",
    "node_name",
    "nodelist",
    "server",
    "sn",
    "machine",
    "主机名",
    "节点",
)
GPUS = ("gpus_per_server", "gpus", "gpu", "gpu_count", "num_gpus", "gpu_num", "cards", "GPU数量", "卡数")
NPUS = ("npus_per_server", "npus", "npu", "npu_count", "num_npus", "NPU数量")

_TYPES = ("gpu_type", "npu_type", "gpu_model", "model", "type", "型号")
_CORES = ("cores", "cpus", "cpu", "cpus_per_server", "cpu_count", "num_cpus")
_HOST_MEMORY = ("host_memory", "memory", "mem", "ram", "内存")
_CARD_MEMORY = ("gpu_memory", "npu_memory", "gpu_mem", "vram", "显存")
_FORMS = (
    "Give gpus.yaml, a CSV with the columns name and gpus, slurm.conf, "
    "or the output of sinfo, nvidia-smi or npu-smi."
)
_UNITS = ("GB", "GiB", "MB", "MiB", "TB")


def add_rows(table: Table, roster: Roster, checker: Checker) -> None:
    names = table.find(*NAMES)
    if names is None or (table.find(*GPUS) is None and table.find(*NPUS) is None):
        raise InputError(Problem("Is not an inventory in any known form.", table.file, hint=_FORMS))
    used: set[int | None] = {names}

    def column(*spellings: str, read: Callable[[int], list] | None = None) -> list:
        used.add(index := table.find(*spellings))
        if index is None:
            return [None] * len(table.rows)
        return read(index) if read else [row.cells[index] or None for row in table.rows]

    def sizes(*spellings: str) -> list[float | None]:
        for unit in _UNITS:
            united = [f"{name}{form}" for name in spellings for form in (unit, f"({unit})", f"[{unit}]")]
            if table.find(*united) is not None:
                return column(*united, read=partial(_gigabytes, table, unit))
        return column(*spellings, read=partial(_gigabytes, table, "GB"))

    gpus, npus = column(*GPUS, read=table.numbers), column(*NPUS, read=table.numbers)
    types, owners = column(*_TYPES), column("owner", "所有者")
    generations = column("hardware_generation", "generation", "compute_cap", read=table.numbers)
    cores, millicores = column(*_CORES, read=table.numbers), column("cpu_milli", read=table.numbers)
    host_memory, card_memory = sizes(*_HOST_MEMORY), sizes(*_CARD_MEMORY)
    stated = column("number_of_servers", read=table.numbers)
    for at, (line, cells) in enumerate(table.rows):
        try:
            count = _card_count(gpus[at], npus[at])
            hosts = _hosts(cells[names])
        except ValueError as error:
            checker.fault(f"{error}.", line)
            continue
        if stated[at] not in (None, len(hosts)):
            checker.warn(
                f"number_of_servers is {stated[at]:g}, but {len(hosts)} are named. The names were used.", line
            )
        card_type = types[at] or "unknown"
        kind = "NPU" if npus[at] else kind_of(card_type)
        cards = tuple(
            Card(index, kind, card_type, card_memory[at], generations[at]) for index in range(count)
        )
        its_cores = cores[at] or (millicores[at] or 0) / 1000
        for host in hosts:
            roster.add(
                Server(host, cards, owners[at], its_cores if its_cores > 0 else None, host_memory[at]), line
            )
    if ignored := [quoted(name) for index, name in enumerate(table.columns) if name and index not in used]:
        checker.warn(f"Columns that were ignored: {', '.join(ignored[:20])}.", None)


def _hosts(cell: str) -> tuple[str, ...]:
    if cell.lower().rstrip(":：") in ("total", "sum", "合计", "总计"):
        raise ValueError("This row is a total, not a server; delete it")
    try:
        return expand_hosts(cell)
    except ValueError as error:
        raise ValueError(f"name: {error}") from None


def _card_count(gpus: float | None, npus: float | None) -> int:
    if gpus is None and npus is None:
        raise ValueError("The number of cards is blank; write 0 for a server with none")
    if gpus and npus:
        raise ValueError("A row must have GPUs or NPUs, not both")
    count = gpus or npus or 0.0
    if not count.is_integer() or not 0 <= count <= MAX_CARDS_A_SERVER:
        raise ValueError(
            f"The number of cards must be whole and from 0 to {MAX_CARDS_A_SERVER:,}, not {count:g}"
        )
    return int(count)


def _gigabytes(table: Table, unit: str, column: int) -> list[float | None]:
    with_units = any(row.cells[column].lower().endswith(("b", "g", "m", "t")) for row in table.rows)
    values = [row.cells[column] for row in table.rows] if with_units else table.numbers(column)
    sizes = []
    for row, value in zip(table.rows, values, strict=True):
        try:
            sizes.append(parse_size(value, unit) / 2**30 or None if value else None)
        except ValueError as error:
            raise InputError(Problem(f"{table.columns[column]}: {error}.", table.file, row.line)) from None
    return sizes
