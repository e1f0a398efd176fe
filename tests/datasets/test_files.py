import unicodedata

import pytest

from jointflow.datasets.files import members
from tests.datasets.builders import zipped


@pytest.mark.parametrize(
    ("written", "encoding", "name"),
    [
        ("训练集\\狗\\誠.txt", "gbk", "训练集/狗/誠.txt"),
        (unicodedata.normalize("NFD", "训练集/café.txt"), "utf-8", "训练集/café.txt"),
    ],
)
def test_a_zip_that_is_read_in_place_has_the_names_of_an_unpacked_one(tmp_path, written, encoding, name):
    archive = zipped(tmp_path / "a.zip", {written: b"x", "Icon\r": b"", "Thumbs.db": b""}, encoding)
    assert [(str(member.path), member.read()) for member in members(archive)] == [(name, b"x")]
