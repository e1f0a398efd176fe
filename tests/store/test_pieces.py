from hypothesis import given
from hypothesis import strategies as st

from jointflow.store.listing import FILE, Entry
from jointflow.store.pieces import FILE_WEIGHT, PART_BYTES, SHARD_BYTES, cut
from jointflow.store.records import Journal


def listing(sizes):
    return sorted(Entry(path, FILE, size, "stamp") for path, size in sizes.items())


@given(st.dictionaries(st.text(min_size=1), st.integers(0, 2 * 2**20) | st.integers(0, 10**8), max_size=60))
def test_every_byte_is_in_exactly_one_piece_of_bounded_size(sizes):
    covered = dict.fromkeys(sizes)
    for piece in cut(listing(sizes)):
        if piece.offset is None:
            assert piece.size + FILE_WEIGHT * len(piece.entries) <= SHARD_BYTES
            assert all(covered[entry.path] is None for entry in piece.entries)
            covered |= {entry.path: entry.size for entry in piece.entries}
        else:
            assert piece.size <= PART_BYTES
            assert piece.offset == (covered[piece.entries[0].path] or 0)
            covered[piece.entries[0].path] = piece.offset + piece.size
    assert covered == sizes


def test_adding_a_file_anywhere_disturbs_about_one_shard():
    sizes = {f"images/{number:05}.jpg": 30_000 for number in range(3000)}
    before = {piece.fingerprint() for piece in cut(listing(sizes))}
    disturbed = [
        len(
            {piece.fingerprint() for piece in cut(listing({**sizes, f"images/{at:05}b.jpg": 30_000}))}
            - before
        )
        for at in range(0, 3000, 60)
    ]
    assert len(before) > 15
    assert sum(disturbed) / len(disturbed) < 1.2


def test_a_journal_cut_off_at_any_byte_keeps_its_whole_lines_and_takes_more(tmp_path):
    file = tmp_path / "journal"
    journal = Journal(file)
    journal.note("a", '"etag"')
    journal.note("b", "1234:56")
    whole = file.read_bytes()
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        Journal(file).note("c", "")
        assert Journal(file).known in ({"c": ""}, {"a": '"etag"', "c": ""})
