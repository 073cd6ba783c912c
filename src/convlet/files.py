"""Where Convlet keeps its own files, and how it replaces a file safely."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

CHECKPOINT, HISTORY = "checkpoint.safetensors", "history.bin"  # in a run's folder


def cache_folder(name: str) -> Path:
    """A folder, not yet created, for things that can be made again. CONVLET_CACHE moves it."""
    return Path(os.environ.get("CONVLET_CACHE") or platformdirs.user_cache_dir("convlet")) / name


def fresh_folder(kind: str) -> Path:
    """A new name in the cache, which starts with the date and time."""
    return cache_folder(kind) / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"


def discard_drafts(folder: Path) -> None:
    """Delete what `replacing` left in a folder when its process was killed."""
    for draft in folder.glob(f".{'?' * 32}.draft"):
        with suppress(OSError):
            draft.unlink()


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a draft path that takes the place of `path` in one step, if the block succeeds.

    A `durable` file reaches the disk first, so that a power cut leaves the old file or the new.
    """
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        if durable:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
