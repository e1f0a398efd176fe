"""How gc and uploads keep out of each other's way, with no conditional writes.

gc posts a notice, and only then reads the pins. An upload pins its manifest, and only then reads the
notices. So either gc sees the pin and spares the objects, or the upload sees that gc has been at work,
waits for it to end, and checks its objects again.
"""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from jointflow.errors import StoreError
from jointflow.store.base import Store
from jointflow.store.layout import DAMAGED, NOTICES, PINS, SWEEPING, SWEPT, hash_in

RENEW_S = 5.0
DEAD_S = 60.0  # a notice that is not renewed for this long was left by a gc that died


@dataclass(frozen=True)
class Notices:
    damaged: frozenset[str]  # hashes of the objects in which a download found wrong bytes
    sweeping: frozenset[tuple[str, str]]  # keys and tags
    swept: str | None

    @classmethod
    def read(cls, store: Store) -> Notices:
        tags = {stored.key: stored.tag for stored in store.scan(NOTICES)}
        swept = store.stat(SWEPT)  # after the listing: a gc that ends writes this, then removes its notice
        return cls(
            frozenset(hash_in(key) for key in tags if key.startswith(DAMAGED)),
            frozenset(item for item in tags.items() if item[0].startswith(SWEEPING)),
            swept.tag if swept else None,
        )


def pin(store: Store, digest: str, before: Notices) -> bool:
    """Keep gc off a manifest. False if gc ran after `before` was read, and may have taken objects."""
    store.put(PINS + digest, b"")
    now = Notices.read(store)
    undisturbed = not now.sweeping and not before.sweeping and now.swept == before.swept
    first_seen: dict[tuple[str, str], float] = {}
    while now.sweeping:
        for notice in now.sweeping:
            if time.monotonic() - first_seen.setdefault(notice, time.monotonic()) > DEAD_S:
                _take_down(store, notice[0])
        time.sleep(0.25)
        now = Notices.read(store)
    return undisturbed


class Sweep:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.key = SWEEPING + secrets.token_hex(8)
        self._renewed = time.time()
        self._lapsed = False
        self.renew()
        posted = store.stat(self.key)
        self.began = posted.modified if posted else time.time()

    def renew(self) -> None:
        asked = time.time()  # unlike the monotonic clock, it runs on while the machine sleeps
        self._store.put(self.key, secrets.token_bytes(8))
        self._lapsed |= time.time() - self._renewed > DEAD_S / 2
        self._renewed = asked

    def check(self) -> None:
        """Call before each deletion."""
        if self._lapsed or time.time() - self._renewed > DEAD_S / 2:
            raise StoreError("gc was held up for too long to go on safely, and has stopped. Run it again.")


@contextmanager
def sweeping(store: Store) -> Iterator[Sweep]:
    sweep, ended = Sweep(store), threading.Event()

    def keep_renewing() -> None:
        while not ended.wait(RENEW_S):
            with suppress(StoreError):
                sweep.renew()

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield sweep
    finally:
        ended.set()
        renewer.join()
        _take_down(store, sweep.key)


def _take_down(store: Store, key: str) -> None:
    store.put(SWEPT, secrets.token_bytes(8))
    store.delete(key)
