"""A dataset in another bucket: one object, or all those under a prefix."""

from __future__ import annotations

from collections.abc import Sequence

from jointflow.errors import BadData, JointflowError
from jointflow.store.address import StoreAddress
from jointflow.store.base import Stored
from jointflow.store.listing import EMPTY_FOLDER, FILE, Entry, SourceChanged
from jointflow.store.s3 import S3Store


def open_bucket(address: StoreAddress) -> S3Store:
    return S3Store(address, anonymous_if_need_be=True)


class BucketFiles:
    def __init__(self, bucket: S3Store, key: str) -> None:
        self._bucket = bucket
        self._key = key

    def find(self) -> list[Entry]:
        """Empty if there is nothing under this name."""
        if stored := self._bucket.stat(self._key):
            return [Entry("", FILE, stored.size, stored.tag)]
        entries, folders = [], set()
        for stored in self._bucket.scan(f"{self._key}/"):
            path = stored.key.removeprefix(f"{self._key}/")
            if not path or (path.endswith("/") and not stored.size):  # consoles make such markers for folders
                folders.add(path[:-1])
            elif {"", ".", ".."} & set(path.split("/")):
                raise BadData(f"{self._bucket.uri(stored.key)} has a name that no file can have. Rename it.")
            else:
                entries.append(Entry(path, FILE, stored.size, stored.tag))
        for path in [*folders, *(entry.path for entry in entries)] if folders else ():
            while path:
                path = path.rpartition("/")[0]
                folders.discard(path)
        return sorted([*entries, *(Entry(path, EMPTY_FOLDER, 0, "") for path in folders if path)])

    def scan(self) -> list[Entry]:
        if entries := self.find():
            return entries
        raise JointflowError(f"{self._bucket.uri(self._key)} is no longer there.")

    def read(self, entry: Entry, offset: int, length: int) -> bytes:
        key = f"{self._key}/{entry.path}" if entry.path else self._key
        data = self._bucket.get_range(Stored(key, entry.size, 0.0, entry.stamp), offset, length)
        if data is None:
            raise SourceChanged(f"{self._bucket.uri(key)} changed while it was being read.")
        return data

    def tick_s(self, entries: Sequence[Entry]) -> float:
        return 0.0

    def close(self) -> None:
        pass
