"""From an address to a store."""

from __future__ import annotations

from jointflow.store.address import StoreAddress
from jointflow.store.base import Store
from jointflow.store.directory import DirectoryStore
from jointflow.store.s3 import S3Store


def open_store(address: StoreAddress) -> Store:
    """Contacts nothing: `Store.check` does."""
    return S3Store(address) if address.url.startswith("s3://") else DirectoryStore(address)
