"""Files inside a zip, read where they lie."""

import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from convlet.errors import DataError

MAX_FILE_BYTES = 2_000_000_000
# Real images, even blank uncompressed ones, do not reach both of these.
MAX_EXPANSION, MAX_EXPANDED_BYTES = 200, 2**30

_STORED, _DEFLATED = 0, 8


class Member(NamedTuple):
    """Where one file lies. ZipFile.read takes longer than decoding a small image does, and its shared
    file position survives neither a fork nor pickling."""

    archive: str
    offset: int
    packed_size: int
    size: int
    method: int
    checksum: int
    encrypted: bool

    def read(self) -> bytes:
        if self.encrypted or self.method not in (_STORED, _DEFLATED):
            raise DataError("The zip has a password or an unusual compression. Unpack it first.")
        with open(self.archive, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than the read)
            file.seek(self.offset + 26)
            try:
                file.seek(sum(struct.unpack("<HH", file.read(4))), 1)  # past the name and the extra field
                data = file.read(self.packed_size)
                if self.method == _DEFLATED:
                    data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, self.size + 1)
            except (struct.error, zlib.error):
                data = b""
        if len(data) != self.size or zlib.crc32(data) != self.checksum:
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
    location, packed, members = str(path), path.stat().st_size, {}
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
