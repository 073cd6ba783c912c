"""Where a datastore's pictures come from. The slices of a datastore share its source and pick rows of it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from convlet.data.archives import MAX_FILE_BYTES, Member
from convlet.data.decoding import Pages, decode, from_pillow, without_metadata
from convlet.data.pixels import Picture, Pixels, digest, opaque
from convlet.errors import DataError

Rows = NDArray[np.int64]
Result = TypeVar("Result")

_KEPT_BYTES = 2**27
_THREADED_BYTES = 2**14  # smaller pictures take less time to decode than to hand to a thread
_MOST_THREADS = 16


class Source(ABC):
    @abstractmethod
    def picture(self, row: int) -> Picture:
        """Raises a DataError whose message is a reason, without the image's name."""

    def name(self, row: int) -> str:
        return f"image {row}"

    def identity(self, row: int) -> int:
        """A number that the copies of one picture share."""
        return identity_of(self.picture(row))

    def gains_from_threads(self, row: int) -> bool:
        """Whether pictures like this one are read faster on several threads."""
        picture = _attempt(self.picture, row)
        return isinstance(picture, DataError) or picture.pixels.nbytes >= _THREADED_BYTES

    def map(
        self, task: Callable[[int], Result], rows: Rows, threads: int | None = None
    ) -> Iterator[Result | DataError]:
        """The task's result, or its error, for each row in order."""
        threads = threads or min(_cores(), _MOST_THREADS)
        if threads == 1 or len(rows) < 4 or not self.gains_from_threads(int(rows[0])):
            yield from (_attempt(task, row) for row in rows.tolist())
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(rows), 1024):  # a pool queues all that it is given
                yield from pool.map(lambda row: _attempt(task, row), rows[start : start + 1024].tolist())


def identity_of(picture: Picture) -> int:
    pixels = np.ascontiguousarray(opaque(picture))
    return digest(pixels) ^ len(pixels)


def _attempt(task: Callable[[int], Result], row: int) -> Result | DataError:
    try:
        return task(row)
    except DataError as problem:
        return DataError(str(problem))  # without the traceback, which holds the file's bytes


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(eq=False)
class Arrays(Source):
    """Images along the first axis of one array, which is never copied."""

    array: Pixels

    def picture(self, row: int) -> Picture:
        return Picture.from_array(np.atleast_2d(self.array[row]))

    def gains_from_threads(self, row: int) -> bool:
        return False


@dataclass(eq=False)
class Pictures(Source):
    """Pillow images, which are prepared as files are."""

    pictures: Sequence[Picture]

    def picture(self, row: int) -> Picture:
        return self.pictures[row]


@dataclass(eq=False)
class Files(Source):
    paths: list[str]
    members: dict[str, Member]
    read_fcn: Callable[[str], Any] | None = None
    channels: tuple[int, ...] | None = None
    pages: Pages = None
    # A split decodes pictures to find copies. The first of them wait here for the training that follows.
    _kept: dict[int, tuple[object, Picture]] = field(default_factory=dict, init=False)
    _kept_bytes: int = field(default=0, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self))

    def name(self, row: int) -> str:
        return self.paths[row]

    def stamp(self, row: int) -> object:
        """A value that changes whenever the file does."""
        if member := self.members.get(self.paths[row]):
            return member.size, member.checksum
        try:
            status = os.stat(self.paths[row])  # noqa: PTH116 (a Path costs more than the call)
        except (OSError, ValueError):
            return None
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def picture(self, row: int) -> Picture:
        if (kept := self._kept.get(row)) and kept[0] == self.stamp(row):
            return kept[1]
        picture = self._call_reader(row) if self.read_fcn else decode(self._bytes(row), self.pages)
        if self.channels is None:
            return picture
        count = picture.pixels.shape[2]
        if max(self.channels) >= count:
            raise DataError(f"It has no channel {max(self.channels)}: they count from 0, and it has {count}.")
        return Picture(picture.pixels[:, :, self.channels], picture.integer)

    def identity(self, row: int) -> int:
        if self._all_jpeg:  # photos are slow to decode, and equal only if their coded pixels are
            return digest(without_metadata(self._bytes(row)))
        stamp, picture = self.stamp(row), self.picture(row)
        if self._kept_bytes < _KEPT_BYTES:
            self._kept[row] = stamp, picture
            self._kept_bytes += picture.pixels.nbytes + 512
        return identity_of(picture)

    def gains_from_threads(self, row: int) -> bool:
        return self.read_fcn is None and super().gains_from_threads(
            row
        )  # users' code may not be ready for them

    @cached_property
    def _all_jpeg(self) -> bool:
        return self.read_fcn is None and all(path.lower().endswith((".jpg", ".jpeg")) for path in self.paths)

    def _bytes(self, row: int) -> bytes:
        path = self.paths[row]
        try:
            if member := self.members.get(path):
                _check_file_size(member.size)
                return member.read()
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than the read)
                return file.read(_check_file_size(os.fstat(file.fileno()).st_size))
        except (OSError, ValueError) as problem:
            raise DataError(f"{getattr(problem, 'strerror', None) or problem}.") from None

    def _call_reader(self, row: int) -> Picture:
        assert self.read_fcn is not None
        try:
            image = self.read_fcn(self.paths[row])
            return from_pillow(image) if is_pillow(image) else Picture.from_array(np.array(image))
        except Exception as problem:
            raise DataError(f"read_fcn failed with {type(problem).__name__}: {problem}") from problem


def _check_file_size(size: int) -> int:
    if size > MAX_FILE_BYTES:
        raise DataError(f"At {size:,} bytes it is past the limit of {MAX_FILE_BYTES:,} for one image.")
    return size


def is_pillow(value: object) -> bool:
    """Tells without importing Pillow."""
    return hasattr(value, "getexif")
