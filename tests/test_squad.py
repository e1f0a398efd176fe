import shutil

import numpy as np
import pytest

from jointflow.errors import BadData
from jointflow.squad import create_squad_dev_dataset, create_squad_train_dataset
from tests.datasets.squad_builders import write_original

INPUTS = ["input_mask", "src_ids", "pos_ids", "sent_ids", "wn_concept_ids", "nell_concept_ids"]
ROWS = 10


def row(number, labels):
    random = np.random.default_rng(number)
    return {
        "input_mask": (np.arange(384) < 100 + number).astype(np.float32),
        "src_ids": random.integers(29_000, size=384),
        "pos_ids": np.arange(384),
        "sent_ids": random.integers(2, size=384),
        "wn_concept_ids": random.integers(41_000, size=(384, 49, 1)),
        "nell_concept_ids": random.integers(289, size=(384, 27, 1)),
    } | {name: np.array([first + number]) for name, first in labels.items()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records") / "数据集"
    folder.mkdir()
    write_original(folder / "train.mindrecord", [row(n, LABELS["train"]) for n in range(ROWS)])
    write_original(folder / "dev.mindrecord", [row(n, LABELS["dev"]) for n in range(ROWS)])
    yield folder
    shutil.rmtree(folder)  # 50 MB each, however few the rows


LABELS = {"train": {"start_positions": 0, "end_positions": 5}, "dev": {"unique_id": 1_000_000_000}}


def batches(dataset):
    return list(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))


def numbers(dataset):
    return [int(label) % 1_000_000_000 for batch in batches(dataset) for label in batch[6][:, 0]]


@pytest.mark.parametrize(
    ("split", "loader"), [("train", create_squad_train_dataset), ("dev", create_squad_dev_dataset)]
)
def test_the_originals_files_give_these_columns_types_and_values_in_order(files, split, loader):
    dataset = loader(str(files / f"{split}.mindrecord"), False, batch_size=2)
    names = [*INPUTS, *LABELS[split]]
    assert dataset.get_col_names() == names
    for name, column in zip(names, batches(dataset)[1], strict=True):
        wanted = np.array([row(n, LABELS[split])[name] for n in (2, 3)])
        wanted = wanted.astype(np.float32 if name == "input_mask" else np.int32)
        np.testing.assert_array_equal(column, wanted, strict=True)


def test_train_drops_a_last_partial_batch(files):
    dataset = create_squad_train_dataset(files / "train.mindrecord", False, batch_size=4)
    assert (numbers(dataset), dataset.get_dataset_size()) == (list(range(8)), 2)


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_ranks_share_out_every_row_once(files, shuffle):
    shards = [
        numbers(create_squad_train_dataset(files / "train.mindrecord", shuffle, 2, rank)) for rank in (0, 1)
    ]
    assert sorted(shards[0] + shards[1]) == list(range(ROWS))


def test_num_counts_rows_a_shard(files):
    assert (
        len(numbers(create_squad_train_dataset(files / "train.mindrecord", device_num=2, rank=1, num=3))) == 3
    )


def test_dev_keeps_every_row_of_every_repeat(files):
    dataset = create_squad_dev_dataset(files / "dev.mindrecord", batch_size=4, repeat_count=3)
    assert sorted(numbers(dataset)) == sorted(list(range(ROWS)) * 3)


def test_dev_drops_a_partial_batch_only_when_asked(files):
    dataset = create_squad_dev_dataset(files / "dev.mindrecord", False, 4, drop_remainder=True)
    assert numbers(dataset) == list(range(8))


def test_one_shard_opens_its_set_and_a_list_opens_just_those_files(tmp_path):
    write_original(tmp_path / "dev.mindrecord", [row(n, LABELS["dev"]) for n in range(4)], shards=2)
    assert len(numbers(create_squad_dev_dataset(tmp_path / "dev.mindrecord0"))) == 4
    assert len(numbers(create_squad_dev_dataset([tmp_path / "dev.mindrecord0"]))) == 2


def test_a_missing_column_is_named(files):
    with pytest.raises(ValueError, match="Has no column start_positions, end_positions"):
        create_squad_train_dataset(files / "dev.mindrecord")


def test_a_missing_file_or_index_is_named(tmp_path):
    with pytest.raises(BadData, match="data_file is missing"):
        create_squad_train_dataset()
    with pytest.raises(FileNotFoundError, match=r"a\.mindrecord  There is no such MindRecord file"):
        create_squad_train_dataset(tmp_path / "a.mindrecord")
    (tmp_path / "a.mindrecord").touch()
    with pytest.raises(FileNotFoundError, match=r"a\.mindrecord\.db  This index file is missing"):
        create_squad_dev_dataset(tmp_path / "a.mindrecord")


@pytest.mark.parametrize("fault", ["renamed", "garbage"])
def test_a_file_that_will_not_open_says_what_it_needs(files, tmp_path, fault):
    for ending in ("", ".db"):
        shutil.copy(files / f"dev.mindrecord{ending}", tmp_path / f"other.mindrecord{ending}")
    if fault == "garbage":
        (tmp_path / "other.mindrecord").write_text("not records")
    with pytest.raises(BadData, match="keep the name that it was written under"):
        create_squad_dev_dataset(tmp_path / "other.mindrecord")
