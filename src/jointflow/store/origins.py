"""Records in the store of where its datasets came from, for batches that can't see the source."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from jointflow.store.base import CorruptData, Store, decode_document, encode_document
from jointflow.store.layout import ORIGINS


@dataclass(frozen=True)
class Origin:
    location: str  # as the task file has it, without credentials
    dataset_name: str
    name: str
    digest: str
    bytes: int
    staged_at: float
    host: str
    home_id: str
    hint: dict[str, Any]


def publish(store: Store, origin: Origin) -> None:
    """Each home has its own record, so that none overwrites or collects another's."""
    key = f"{_folder(origin.location, origin.dataset_name)}{origin.home_id}.json"
    store.put(key, encode_document(**vars(origin)))


def look_up(store: Store, location: str, dataset_name: str) -> Origin | None:
    """What was staged from there last."""
    newest_first = sorted(store.scan(_folder(location, dataset_name)), key=lambda stored: -stored.modified)
    return next((origin for stored in newest_first if (origin := read_origin(store, stored.key))), None)


def read_origin(store: Store, key: str) -> Origin | None:
    with suppress(CorruptData, KeyError):
        document = decode_document(store.get(key) or b"", store.uri(key))
        return Origin(**{field.name: document[field.name] for field in fields(Origin)})
    return None


def _folder(location: str, dataset_name: str) -> str:
    place = location.replace("\\", "/").rstrip("/")
    if re.match(r"[A-Za-z]:(/|$)|//", place):  # Windows ignores case
        place = place.casefold()
    text = unicodedata.normalize("NFC", f"{place}\0{dataset_name}")
    return f"{ORIGINS}{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:32]}/"
