"""From an address to a store."""

from __future__ import annotations

from jointflow.store.address import StoreAddress
from jointflow.store.base import Store


def open_store(address: StoreAddress) -> Store:
    """Contacts nothing: `Store.check` does."""
    if address.url.startswith("s3://"):
        from jointflow.store.s3 import S3Store

        return S3Store(address)
    from jointflow.store.directory import DirectoryStore

    return DirectoryStore(address)
