"""KT-NET's two SQuAD loaders, for the original converter's MindRecord files and for ours."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import mindspore as ms
import mindspore.dataset as ds
from mindspore.mindrecord import FileReader

from jointflow.errors import BadData, Problem

__all__ = ["create_squad_dev_dataset", "create_squad_train_dataset"]

DataFile = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_INPUTS = ("input_mask", "src_ids", "pos_ids", "sent_ids", "wn_concept_ids", "nell_concept_ids")


def create_squad_train_dataset(
    data_file: DataFile | None = None,
    do_shuffle: bool = True,
    device_num: int = 1,
    rank: int = 0,
    batch_size: int = 1,
    num: int | None = None,
) -> ds.Dataset:
    """Whole batches of shard `rank` of `device_num`, from at most `num` rows of that shard.

    The columns are input_mask (float32), then as int32 src_ids, pos_ids, sent_ids, wn_concept_ids,
    nell_concept_ids, start_positions and end_positions.
    """
    columns = (*_INPUTS, "start_positions", "end_positions")
    files, stored = _inspect(data_file, columns)
    rows = ds.MindDataset(
        files, list(columns), shuffle=bool(do_shuffle), num_shards=device_num, shard_id=rank, num_samples=num
    )
    return _cast(rows.batch(batch_size, drop_remainder=True), stored)


def create_squad_dev_dataset(
    data_file: DataFile | None = None,
    do_shuffle: bool = True,
    batch_size: int = 1,
    repeat_count: int = 1,
    *,
    drop_remainder: bool = False,
) -> ds.Dataset:
    """Every row, `repeat_count` times, with unique_id in place of the train loader's two positions.

    `drop_remainder=True` drops a last partial batch as the original did, which leaves questions unscored.
    """
    columns = (*_INPUTS, "unique_id")
    files, stored = _inspect(data_file, columns)
    rows = ds.MindDataset(files, list(columns), shuffle=bool(do_shuffle))
    if repeat_count != 1:
        rows = rows.repeat(repeat_count)
    return _cast(rows.batch(batch_size, drop_remainder=drop_remainder), stored)


def _inspect(data_file: DataFile | None, columns: Sequence[str]) -> tuple[str | list[str], dict[str, str]]:
    """The files as MindDataset takes them, and each column's stored type."""
    if not data_file:
        raise BadData("data_file is missing: give the path of a MindRecord file, or a list of them.")
    one = isinstance(data_file, str | os.PathLike)
    names = [os.fspath(name) for name in ([data_file] if one else data_file)]  # type: ignore[arg-type,union-attr]
    for name in names:
        if not Path(name).is_file():
            raise _NoSuchFile(Problem("There is no such MindRecord file.", name))
        if not Path(f"{name}.db").is_file():
            hint = "A MindRecord file opens only with its .db beside it. Copy the two together."
            raise _NoSuchFile(Problem("This index file is missing.", f"{name}.db", hint=hint))
    # One name stands for all the shards of its set, and a list for just those files.
    files = names[0] if one else names
    schema = _schema(files, names[0])
    if missing := [column for column in columns if column not in schema]:
        message = f"Has no column {', '.join(missing)}. Its columns are {', '.join(schema)}."
        hint = "Train files have start_positions and end_positions, and dev files have unique_id."
        raise _BadRecords(Problem(message, names[0], hint=hint))
    return files, {column: schema[column]["type"] for column in columns}


def _schema(files: str | list[str], name: str) -> dict[str, dict[str, str]]:
    try:
        reader = FileReader(files, num_consumer=1)
    except RuntimeError as error:
        lines = [line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line))]
        cause = next((line for line in lines if not line.startswith("-")), "no cause given")
        hint = "It must be whole, and keep the name that it was written under, as must its .db and shards."
        raise _BadRecords(Problem(f"Can't be opened as MindRecord: {cause}", name, hint=hint)) from None
    try:
        return reader.schema()
    finally:
        reader.close()


def _cast(batches: ds.Dataset, stored: dict[str, str]) -> ds.Dataset:
    """Cast whole batches, and only the columns that need it: each map is a pipeline stage with threads."""
    for column, kind in stored.items():
        wanted = "float32" if column == "input_mask" else "int32"
        if kind != wanted:
            batches = batches.map(ds.transforms.TypeCast(getattr(ms, wanted)), column, num_parallel_workers=1)
    return batches


class _BadRecords(BadData, ValueError):
    """Also a ValueError, which is what code written for MindDataset catches."""


class _NoSuchFile(_BadRecords, FileNotFoundError):
    pass
