"""S3's multipart uploads, for large files that must stay one object under their own name.

Some services don't list unfinished uploads, so each leaves a note with its id until it is complete.
The note lets the same file resume, and lets gc abort it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jointflow.errors import StoreError
from jointflow.store.base import CorruptData, Unfinished, decode_document, encode_document
from jointflow.store.layout import UPLOADS
from jointflow.store.listing import stamp_of
from jointflow.store.parallel import in_parallel
from jointflow.store.pieces import PART_BYTES

if TYPE_CHECKING:
    from jointflow.store.s3 import S3Store

MOST_PARTS = 10_000


def upload(store: S3Store, key: str, path: Path) -> None:
    status = path.stat()
    part_bytes = max(PART_BYTES, -(-status.st_size // MOST_PARTS))
    upload_id, sent = _begin_or_resume(store, key, f"{status.st_size}:{stamp_of(status)}")
    where = {**store.at(key), "UploadId": upload_id}

    def send(number: int) -> Any:
        if number in sent:
            return {"PartNumber": number, "ETag": sent[number]["ETag"]}
        with store.buffers, path.open("rb") as file:
            file.seek((number - 1) * part_bytes)
            body = store.body(file.read(part_bytes))
            reply = store.call(lambda s3: s3.upload_part(**where, PartNumber=number, **body))
        return {"PartNumber": number, "ETag": reply["ETag"]}

    parts = in_parallel(send, range(1, -(-status.st_size // part_bytes) + 1))
    # If the reply to a first try was lost, the second finds the upload gone and the object there.
    store.call_unless_missing(
        lambda s3: s3.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    )
    stored = store.stat(key)
    if stored is None or stored.size != status.st_size:
        raise StoreError(f"{path} did not arrive whole at {store.uri(key)}. Did it change on the way?")
    store.delete(_note_key(key))


def unfinished(store: S3Store, prefix: str) -> Iterator[Unfinished]:
    begun = {}
    for stored in store.scan(UPLOADS):
        note = _read_note(store, stored.key)
        if note and note["key"].startswith(prefix):
            begun[note["key"], note["upload_id"]] = stored.modified
    request: dict[str, Any] = {"Bucket": store.bucket, "Prefix": store.prefix + prefix}
    for page in store.call(lambda s3: list(s3.get_paginator("list_multipart_uploads").paginate(**request))):
        for item in page.get("Uploads", ()):
            begun[item["Key"].removeprefix(store.prefix), item["UploadId"]] = item["Initiated"].timestamp()
    for (key, upload_id), started in begun.items():
        parts = (_parts(store, key, upload_id) or {}).values()
        latest = max([started, *(part["LastModified"].timestamp() for part in parts)])
        yield Unfinished(key, upload_id, sum(part["Size"] for part in parts), latest)


def abort(store: S3Store, key: str, upload_id: str) -> None:
    store.call_unless_missing(lambda s3: s3.abort_multipart_upload(**store.at(key), UploadId=upload_id))
    note = _read_note(store, _note_key(key))
    if note and note["upload_id"] == upload_id:
        store.delete(_note_key(key))


def _begin_or_resume(store: S3Store, key: str, stamp: str) -> tuple[str, dict[int, Any]]:
    if note := _read_note(store, _note_key(key)):
        if note["stamp"] == stamp and (parts := _parts(store, key, note["upload_id"])) is not None:
            return note["upload_id"], parts
        abort(store, key, note["upload_id"])
    upload_id = store.call(lambda s3: s3.create_multipart_upload(**store.at(key)))["UploadId"]
    store.put(_note_key(key), encode_document(key=key, upload_id=upload_id, stamp=stamp))
    return upload_id, {}


def _parts(store: S3Store, key: str, upload_id: str) -> dict[int, Any] | None:
    return store.call_unless_missing(
        lambda s3: {
            part["PartNumber"]: part
            for page in s3.get_paginator("list_parts").paginate(**store.at(key), UploadId=upload_id)
            for part in page.get("Parts", ())
        }
    )


def _read_note(store: S3Store, note_key: str) -> dict[str, Any] | None:
    try:
        data = store.get(note_key)
        return decode_document(data, store.uri(note_key)) if data else None
    except CorruptData:
        return None


def _note_key(key: str) -> str:
    return UPLOADS + hashlib.sha256(key.encode()).hexdigest()
