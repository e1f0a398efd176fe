"""The names of an archive's members, whichever system packed it: composed, and with "/" between folders."""

from __future__ import annotations

import unicodedata
import zipfile
from collections.abc import Sequence
from contextlib import suppress

_UTF8_FLAG = 0x800


def zip_names(members: Sequence[zipfile.ZipInfo]) -> list[str]:
    """A name without the UTF-8 flag is in its maker's encoding: UTF-8 on macOS, GBK on Chinese Windows."""
    unflagged = {
        member: member.orig_filename.encode("cp437")
        for member in members
        if not member.flag_bits & _UTF8_FLAG
    }
    encoding = _encoding_of(b"/".join(unflagged.values()))
    return [
        _tidied(unflagged[each].decode(encoding) if each in unflagged else each.filename) for each in members
    ]


def tar_name(name: str) -> str:
    """A tar has no index, so a part is judged with the folders above it, and reads alike in every name."""
    raw = name.encode(errors="surrogateescape")
    parts, legacy = [], None
    for part in raw.split(b"/"):
        own = _encoding_of(part)
        legacy = legacy or (own if own != "utf-8" else None)
        try:
            parts.append(part.decode(legacy or own))
        except UnicodeDecodeError:
            parts.append(part.decode(own))
    return _tidied("/".join(parts))


def _encoding_of(names: bytes) -> str:
    with suppress(UnicodeDecodeError):
        names.decode("utf-8")
        return "utf-8"
    with suppress(UnicodeDecodeError):
        wide = "".join({character for character in names.decode("gb18030") if not character.isascii()})
        # Western accents can pass for GBK too, but only as its rarest characters.
        if 2 * len(wide.encode("gb2312", "ignore")) >= len(wide):
            return "gb18030"
    return "cp850"


def _tidied(name: str) -> str:
    """Only after decoding: GBK has a backslash's byte inside characters."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")
