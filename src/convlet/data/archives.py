"""Files inside a zip, read where they lie."""

import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from convlet.errors import DataError

# Real images, even blank uncompressed ones, do not reach both of these.
MAX_EXPANSION, MAX_EXPANDED_BYTES = 200, 2**30

_STORED, _DEFLATED = 0, 8
_READ_AHEAD = 2**16


class Archive:
    """Bytes of a zip. It holds no open file, so that it survives threads, forks and pickling."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._window = 0, b""  # small files lie side by side, and one read serves hundreds

    def read(self, offset: int, size: int) -> bytes:
        start, data = self._window
        if start <= offset and offset + size <= start + len(data):
            return data[offset - start : offset - start + size]
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            data = file.read(max(size, _READ_AHEAD))
        if size < _READ_AHEAD:
            self._window = offset, data
        return data[:size]


class Member(NamedTuple):
    """Where one file lies. ZipFile.read would take longer than decoding a small image does."""

    archive: Archive
    offset: int
    packed_size: int
    size: int
    method: int
    checksum: int
    encrypted: bool

    def read(self) -> bytes:
        archive, offset, packed_size, size, method, checksum, encrypted = self
        if encrypted or method not in (_STORED, _DEFLATED):
            raise DataError("The zip has a password or an unusual compression. Unpack it first.")
        try:
            name, extra = struct.unpack(
                "<26xHH", archive.read(offset, 30)
            )  # lengths, in the file's own header
            data = archive.read(offset + 30 + name + extra, packed_size)
            if method == _DEFLATED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1)
        except (struct.error, zlib.error, OverflowError):
            data = b""
        if len(data) != size or zlib.crc32(data) != checksum:
            raise DataError("The zip is damaged, or has changed since it was listed.")
        return data


def list_archive(path: Path) -> dict[str, Member]:
    """The files of a zip by their names in it, with forward slashes."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as problem:
        raise DataError(f"Cannot open {path} as a zip: {problem}.") from None
    location, packed, members = Archive(path), path.stat().st_size, {}
    for entry in entries:
        name = entry.filename.replace("\\", "/").removeprefix("./").lstrip("/")
        if not name.isascii() and not entry.flag_bits & 0x800:
            # macOS writes UTF-8 names without the flag that says so.
            repaired = name.encode("cp437", "replace").decode(errors="replace")
            name = name if "\ufffd" in repaired else repaired
        if name and not name.endswith("/"):
            members[name] = Member(
                location,
                entry.header_offset,
                min(entry.compress_size, packed),
                entry.file_size,
                entry.compress_type,
                entry.CRC,
                bool(entry.flag_bits & 1),
            )
    expanded = sum(member.size for member in members.values())
    if expanded > max(MAX_EXPANDED_BYTES, MAX_EXPANSION * packed):
        raise DataError(
            f"{path} would expand from {packed:,} to {expanded:,} bytes, past the limit of "
            f"{MAX_EXPANSION} times. If you trust it, unpack it and give the folder."
        )
    return members
