"""Rows a CPU-second from our loaders on our files, against the original's form on the same rows.

python -m benchmarks.squad_loaders [--data FOLDER] [--questions N]
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("GLOG_v", "3")

import mindspore as ms
import mindspore.dataset as ds
import numpy as np

from jointflow.datasets.squad import read_questions
from jointflow.datasets.squad_concepts import NELL_CONCEPTS, open_wordnet
from jointflow.datasets.squad_vocabulary import learn_tokenizer
from jointflow.datasets.squad_windows import Splitter, texts_of
from jointflow.datasets.wordnet import DEBIAN_FOLDER
from jointflow.recipes.ktnet.records import make_records, write_records
from jointflow.squad import create_squad_dev_dataset, create_squad_train_dataset

TARGET = 1.5
BATCH, ROUNDS = 8, 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/squad"))
    parser.add_argument("--questions", type=int, default=1200)
    arguments = parser.parse_args()
    questions = read_questions(arguments.data / "train-v1.1.json")[: arguments.questions]
    splitter = Splitter(learn_tokenizer(texts_of(questions)), 384, 128, 64)
    bases = {"wordnet": open_wordnet(DEBIAN_FOLDER, None, 2)}
    # Both sides get the original's 49 and 27 concepts a token, though we would write one empty NELL slot.
    no_nell = {"nell_concept_ids": np.zeros((384, NELL_CONCEPTS, 1), np.int32)}
    loaders = {
        "train": create_squad_train_dataset,
        "dev": partial(create_squad_dev_dataset, drop_remainder=True),
    }
    ratios = []
    for split, loader in loaders.items():
        records = [record | no_nell for record in make_records(split, questions, splitter, bases)]
        with tempfile.TemporaryDirectory() as folder:
            ratios.append(compare(split, loader, records, Path(folder)))
    return int(min(ratios) < TARGET)


def compare(split: str, loader, records: list[dict], folder: Path) -> float:
    ours, theirs = folder / "ours.mindrecord", folder / "theirs.mindrecord"
    write_records(ours, iter(records))
    write_records(theirs, ({name: _widened(column) for name, column in row.items()} for row in records))
    original = partial(original_form, theirs, list(records[0]))
    pairs = zip(_batches(loader(ours, False, batch_size=BATCH)), _batches(original(False)), strict=True)
    for pair in pairs:
        for one, other in zip(*pair, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)
    sides = (partial(loader, ours, batch_size=BATCH), partial(loader, theirs, batch_size=BATCH), original)
    rounds = [[_rate(side) for side in sides] for _ in range(ROUNDS)]
    on_ours, on_theirs, before = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{split}: {len(records):,} rows, equal values. Rows a CPU-second: original {before:,.0f}; "
        f"ours {on_ours:,.0f}, {on_ours / before:.2f} times (target {TARGET}); "
        f"ours on the original's files {on_theirs:,.0f}, {on_theirs / before:.2f} times"
    )
    return on_ours / before


def original_form(file: Path, columns: list[str], shuffle: bool = True) -> ds.Dataset:
    """int64 columns, and one cast map for each."""
    rows = ds.MindDataset(str(file), columns, shuffle=shuffle)
    for column in columns:
        rows = rows.map(ds.transforms.TypeCast(ms.float32 if column == "input_mask" else ms.int32), column)
    return rows.batch(BATCH, drop_remainder=True)


def _rate(make) -> float:
    began = time.process_time()
    rows = sum(len(batch[0]) for batch in _batches(make()))
    return rows / (time.process_time() - began)


def _batches(dataset: ds.Dataset):
    return dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)


def _widened(column: np.ndarray) -> np.ndarray:
    return column.astype(np.int64) if column.dtype == np.int32 else column


if __name__ == "__main__":
    raise SystemExit(main())
