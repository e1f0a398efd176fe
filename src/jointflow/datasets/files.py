"""The files of a dataset, whether it is one file, a folder, or archives within either."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from jointflow import wording
from jointflow.errors import BadData, Problem

MAX_FILE_BYTES = 2_000_000_000  # the built-in recipes hold their data in memory
IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
)

_MAX_NESTING = 3
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__"}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)

Opener = Callable[[], Any]


@dataclass(frozen=True)
class Member:
    """A file of a dataset. One inside an archive can be read only until the next is asked for."""

    path: PurePosixPath
    opener: Opener

    @property
    def plain_path(self) -> PurePosixPath:
        """The path without `.gz` or the like."""
        return self.path.with_suffix("") if self.path.suffix.lower() in _DECOMPRESSORS else self.path

    @property
    def suffix(self) -> str:
        return self.plain_path.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _damage_named(self.path), ExitStack() as stack:
            stream = stack.enter_context(self.opener())
            if decompress := _DECOMPRESSORS.get(self.path.suffix.lower()):
                stream = stack.enter_context(decompress(stream))
            yield stream

    def head(self, count: int) -> bytes:
        with self.open() as stream:
            return stream.read(count)

    def read(self) -> bytes:
        content = io.BytesIO()
        with self.open() as stream:
            while piece := stream.read(1 << 20):
                if content.tell() + content.write(piece) > MAX_FILE_BYTES:
                    message = f"Is over the built-in recipes' limit of {wording.size(MAX_FILE_BYTES)} a file."
                    raise BadData(Problem(message, str(self.path), hint="Split it, or use a command."))
        return content.getvalue()


def members(path: Path) -> Iterator[Member]:
    """Every file, but for hidden ones and what Windows and macOS leave behind."""
    if not path.exists():
        raise BadData(Problem("There is no such file or folder.", path))
    if not path.is_dir():
        yield from _expanded(Member(PurePosixPath(path.name), partial(path.open, "rb")), 0, named=False)
        return
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not _is_litter(name))
        inside = PurePosixPath(Path(folder).relative_to(path))
        for name in sorted(names):
            file = Path(folder, name)
            if not _is_litter(name) and file.is_file():
                yield from _expanded(Member(inside / name, partial(file.open, "rb")), 0)


def _expanded(member: Member, depth: int, named: bool = True) -> Iterator[Member]:
    name = member.path.name.lower()
    is_zip = name.endswith(".zip") or (not named and not member.suffix and member.head(4) == b"PK\3\4")
    if not is_zip and not name.endswith(_TAR_SUFFIXES):
        yield member
        return
    if depth >= _MAX_NESTING:
        raise BadData(Problem(f"Archives are nested more than {_MAX_NESTING} deep.", str(member.path)))
    folder = member.plain_path.with_suffix("") if named else PurePosixPath()
    with _damage_named(member.path), member.opener() as stream:
        for inner_name, opener in _zip_entries(stream) if is_zip else _tar_entries(stream):
            inner = PurePosixPath(inner_name.replace("\\", "/").lstrip("/"))
            if inner.parts and not any(map(_is_litter, inner.parts)):
                yield from _expanded(Member(folder / inner, opener), depth + 1)


def _zip_entries(stream: IO[bytes]) -> Iterator[tuple[str, Opener]]:
    with zipfile.ZipFile(stream) as archive:
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
            if entry.flag_bits & 1:
                raise zipfile.BadZipFile("it needs a password")
            if not entry.filename.endswith(("/", "\\")):
                yield entry.filename, partial(archive.open, entry)


def _tar_entries(stream: IO[bytes]) -> Iterator[tuple[str, Opener]]:
    try:
        archive = tarfile.open(fileobj=stream)  # noqa: SIM115
    except tarfile.ReadError:
        raise tarfile.ReadError("it is not a tar archive") from None
    with archive:
        for entry in archive:
            if entry.isfile():
                yield entry.name, partial(archive.extractfile, entry)


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


@contextmanager
def _damage_named(path: PurePosixPath) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, NotImplementedError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise BadData(Problem(f"Can't be read: {error.strerror}.", str(path))) from error
        hint = "Copy or download it again, or pack it again as a plain zip or tar."
        raise BadData(Problem(f"The archive is corrupt: {error}.", str(path), hint=hint)) from error
