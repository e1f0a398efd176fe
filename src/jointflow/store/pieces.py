"""How files become objects: large ones are cut into parts, and small ones packed into shards.

The sizes and the rule for cutting are part of the format: changing one changes digests.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from jointflow.store.listing import Entry, Files, fingerprint_of

PART_BYTES = 16 * 2**20
LARGE_BYTES = 2 * 2**20  # from this size, a file has objects of its own
SHARD_BYTES = 8 * 2**20  # at most, counting each file as its size and FILE_WEIGHT
FILE_WEIGHT = 4096


class Piece(NamedTuple):
    """What will be one object."""

    entries: Sequence[Entry]
    offset: int | None  # of a part in its file; None for a shard
    size: int  # of the files' content in it

    def read(self, files: Files) -> bytes:
        if self.offset is not None:
            return files.read(self.entries[0], self.offset, self.size)
        header = json.dumps([entry[:3] for entry in self.entries], separators=(",", ":")).encode()
        return b"".join([header, b"\n", *(files.read(entry, 0, entry.size) for entry in self.entries)])

    def fingerprint(self) -> str:
        return f"{fingerprint_of(self.entries)}_{self.offset}"


def cut(entries: Sequence[Entry]) -> list[Piece]:
    small, parts = [], []
    for entry in entries:
        if entry.size < LARGE_BYTES and entry.path:
            small.append(entry)
        else:
            offsets = range(0, max(entry.size, 1), PART_BYTES)
            parts += [Piece((entry,), offset, min(PART_BYTES, entry.size - offset)) for offset in offsets]
    return [*parts, *_shards(small)]


def open_shard(data: bytes) -> Iterator[tuple[str, str, memoryview]]:
    """The path, kind and content of each file. A shard is one line of JSON, and then the contents."""
    start = data.index(b"\n") + 1
    view = memoryview(data)
    for path, kind, size in json.loads(data[:start]):
        yield path, kind, view[start : start + size]
        start += size


def _shards(entries: Sequence[Entry]) -> Iterator[Piece]:
    """Split a run that is too heavy before the name with the lowest hash, and so on down.

    The boundaries depend on the names and not on their positions, so a new file disturbs only its own shard.
    """
    ranks = [hashlib.blake2s(entry.path.encode(errors="surrogatepass")).digest()[:8] for entry in entries]
    before = [0, *accumulate(entry.size for entry in entries)]
    runs = [(0, len(entries))] if entries else []
    while runs:
        start, end = runs.pop()
        size = before[end] - before[start]
        if size + (end - start) * FILE_WEIGHT <= SHARD_BYTES:
            yield Piece(entries[start:end], None, size)
        else:
            middle = ranks.index(min(ranks[start + 1 : end]), start + 1)
            runs += [(middle, end), (start, middle)]
