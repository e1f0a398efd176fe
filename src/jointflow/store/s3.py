"""A store in a bucket of any S3 service."""

from __future__ import annotations

import base64
import hashlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jointflow.atomic import replacing
from jointflow.errors import StoreError
from jointflow.store import s3_multipart
from jointflow.store.address import StoreAddress
from jointflow.store.base import CorruptData, Store, Stored, Unfinished
from jointflow.store.disk import writing_to
from jointflow.store.parallel import in_parallel
from jointflow.store.pieces import PART_BYTES

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from jointflow.store.s3_client import Connection

Result = TypeVar("Result")


class S3Store(Store):
    def __init__(self, address: StoreAddress, *, anonymous_if_need_be: bool = False) -> None:
        super().__init__(address)
        self.bucket, _, prefix = address.url.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        self._anonymous_if_need_be = anonymous_if_need_be
        self._connection: Connection | None = None
        self._connecting = threading.Lock()

    def check(self) -> None:
        # A listing's failure says why; that of a HEAD has no body.
        self.call(
            lambda s3: s3.list_objects_v2(Bucket=self.bucket, Prefix=self.prefix, MaxKeys=1), quick=True
        )

    def put(self, key: str, data: bytes) -> str:
        body = self.body(data)
        return self.call(lambda s3: s3.put_object(**self.at(key), **body)).get("ETag", "")

    def get(self, key: str) -> bytes | None:
        return self.call_unless_missing(lambda s3: s3.get_object(**self.at(key))["Body"].read())

    def get_range(self, stored: Stored, offset: int, length: int) -> bytes | None:
        """Part of an object, or None if it is no longer the one that was listed."""

        def read(s3: S3Client) -> bytes | None:
            reply = s3.get_object(**self.at(stored.key), Range=f"bytes={offset}-{offset + length - 1}")
            data = reply["Body"].read()
            return data if len(data) == length and reply["ETag"].strip('"') == stored.tag.strip('"') else None

        return self.call_unless_missing(read) if length else b""

    def put_file(self, key: str, path: Path) -> None:
        if path.stat().st_size > PART_BYTES:
            s3_multipart.upload(self, key, path)
        else:
            with self.buffers:
                self.put(key, path.read_bytes())

    def get_file(self, key: str, path: Path) -> None:
        stored = self.stat(key)
        if stored is None:
            raise CorruptData(f"{self.uri(key)} is missing from the store.")

        def fetch(offset: int) -> None:
            with self.buffers, scratch.open("r+b") as file:
                data = self.get_range(stored, offset, min(PART_BYTES, stored.size - offset))
                if data is None:
                    raise StoreError(f"{self.uri(key)} was replaced while it was being read. Try again.")
                file.seek(offset)
                file.write(data)

        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                in_parallel(fetch, range(0, stored.size, PART_BYTES))

    def stat(self, key: str) -> Stored | None:
        head = self.call_unless_missing(lambda s3: s3.head_object(**self.at(key)))
        if head is None:
            return None
        return Stored(key, head["ContentLength"], head["LastModified"].timestamp(), head.get("ETag", ""))

    def scan(self, prefix: str) -> Iterator[Stored]:
        request: dict[str, Any] = {"Bucket": self.bucket, "Prefix": self.prefix + prefix}
        while True:
            page = self.call(lambda s3: s3.list_objects_v2(**request))
            for item in page.get("Contents", ()):
                key = item["Key"].removeprefix(self.prefix)
                yield Stored(key, item["Size"], item["LastModified"].timestamp(), item.get("ETag", ""))
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, key: str) -> None:
        self.call_unless_missing(lambda s3: s3.delete_object(**self.at(key)))

    def unfinished(self, prefix: str) -> Iterator[Unfinished]:
        return s3_multipart.unfinished(self, prefix)

    def abort(self, upload: Unfinished) -> None:
        s3_multipart.abort(self, upload.key, upload.upload_id)

    def at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    def body(self, data: bytes) -> dict[str, Any]:
        if not self.address.content_md5:
            return {"Body": data}
        md5 = hashlib.md5(data, usedforsecurity=False).digest()
        return {"Body": data, "ContentMD5": base64.b64encode(md5).decode()}

    def call(self, request: Callable[[S3Client], Result], *, quick: bool = False) -> Result:
        return self._connected().call(request, quick=quick)

    def call_unless_missing(self, request: Callable[[S3Client], Result]) -> Result | None:
        return self._connected().call_unless_missing(request)

    def _connected(self) -> Connection:
        """boto3 is slow to import, and an attempt whose data is in the cache starts without it."""
        with self._connecting:
            if self._connection is None:
                from jointflow.store.s3_client import Connection

                self._connection = Connection(self.address, anonymous_if_need_be=self._anonymous_if_need_be)
            return self._connection
