"""Finding image files, and reading classes and parts from the folders that hold them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from convlet.data.archives import Member, list_archive
from convlet.errors import DataError
from convlet.wording import printable, some

# The second line cannot be decoded, but is listed so that such pictures are reported and not passed over.
IMAGE_EXTENSIONS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".pnm", ".pbm", ".pgm", ".ppm"),
    *(".heic", ".heif", ".avif", ".jp2", ".jxl"),
)
_HOUSEKEEPING = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_DOCUMENTS = (".txt", ".md", ".csv", ".json", ".xml", ".pdf", ".xlsx", ".py", ".ipynb", "license", "readme")
_PART = re.compile(
    r"(?:\w+_)?(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)[ _-]?(?:set|data|images)?"
)

Folder = tuple[str, ...]
Extensions = tuple[str, ...] | None  # None for any file that is not a document


@dataclass
class Listing:
    """Absolute paths, each with its class and its part, or "" where it has none."""

    paths: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    members: dict[str, Member] = field(default_factory=dict)  # for the paths that lie inside a zip


def list_images(locations: Iterable[str | os.PathLike[str]], extensions: Extensions) -> Listing:
    """The files named, and the images in the folders and zips named. A path may lead into a zip.

    A missing file stays in the list, to be reported with the other unreadable ones.
    """
    listing = Listing()
    archives: dict[Path, dict[str, Member]] = {}
    for location in locations:
        path = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 (Path's raises for "~name.png")
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises for impossible names)
            _add_tree(listing, path, dict(_walk(str(path), (), ())), extensions)
            continue
        if archive := _enclosing_archive(path):
            if archive not in archives:
                archives[archive] = list_archive(archive)
            members, inner = archives[archive], "/".join(path.relative_to(archive).parts)
            if inner in members:
                listing.members[str(path)] = members[inner]
            elif not inner.lower().endswith(IMAGE_EXTENSIONS):
                _add_archive(listing, path, members, inner and inner + "/", extensions)
                continue
        listing.paths.append(str(path))
        listing.labels.append("")
        listing.parts.append("")
    return listing


def _enclosing_archive(path: Path) -> Path | None:
    if ".zip" not in str(path).lower():
        return None
    return next((up for up in (path, *path.parents) if up.suffix.lower() == ".zip" and up.is_file()), None)


def _is_housekeeping(name: str) -> bool:
    return name.startswith(".") or name.lower() in _HOUSEKEEPING


def _walk(path: str, folder: Folder, above: tuple[str, ...]) -> Iterator[tuple[Folder, list[str]]]:
    real = os.path.realpath(path)
    if real in above:  # a link that leads back up
        return
    try:
        entries = list(os.scandir(path))
    except OSError as problem:
        raise DataError(f"Cannot list {printable(path)}: {problem.strerror}.") from None
    yield folder, [entry.name for entry in entries if not entry.is_dir()]
    for entry in entries:
        if entry.is_dir() and not _is_housekeeping(entry.name):
            yield from _walk(entry.path, (*folder, entry.name), (*above, real))


def _add_archive(
    listing: Listing, root: Path, members: dict[str, Member], prefix: str, extensions: Extensions
) -> None:
    names: dict[str, list[str]] = {}
    start = f"{root}{os.sep}"
    for name, member in members.items():
        if name.startswith(prefix):
            relative = name[len(prefix) :]
            listing.members[start + relative.replace("/", os.sep)] = member
            folder, _, file = relative.rpartition("/")
            names.setdefault(folder, []).append(file)
    tree = {tuple(folder.split("/")) if folder else (): files for folder, files in names.items()}
    _add_tree(listing, root, tree, extensions)


def _add_tree(listing: Listing, root: Path, tree: dict[Folder, list[str]], extensions: Extensions) -> None:
    def wanted(name: str) -> bool:
        fits = name.lower().endswith(extensions) if extensions else not name.lower().endswith(_DOCUMENTS)
        return fits and not _is_housekeeping(name)

    visible = [folder for folder in sorted(tree) if not any(map(_is_housekeeping, folder))]
    images = {folder: names for folder in visible if (names := sorted(filter(wanted, tree[folder])))}
    if not images:
        others = some(name for names in tree.values() for name in names) or "no files"
        raise DataError(
            f"There are no images in {printable(root)}, which holds {others}. "
            "For other kinds of file, give ImageDatastore read_fcn= or file_extensions=."
        )
    for (folder, names), (label, part) in zip(images.items(), _meanings(list(images)), strict=True):
        start = os.sep.join((str(root), *folder, ""))  # noqa: PTH118 (a Path for each file is slow)
        listing.paths += [start + name for name in names]
        listing.labels += [class_name(label)] * len(names)
        listing.parts += [part] * len(names)


def class_name(text: str) -> str:
    """One spelling for accented letters, which macOS stores differently from other systems."""
    return unicodedata.normalize("NFC", text)


def part_name(name: str) -> str:
    """The usual name of the part that a word such as "Val" stands for, or "" if it is no such word."""
    match = _PART.fullmatch(name.lower())
    return ("train", "validation", "test")[match.lastindex - 1] if match and match.lastindex else ""


def _are_parts(names: set[str]) -> bool:
    """One folder called train, among cars and boats, is a class."""
    found = {part_name(name) for name in names}
    return len(found - {""}) > 1 or (len(names) == 1 and "" not in found)


def _meanings(folders: Sequence[Folder]) -> list[tuple[str, str]]:
    """The (class, part) of each folder of images. Folders inside a class belong to that class."""
    while len({folder[:1] for folder in folders}) == 1 and max(map(len, folders)) > 1:
        folders = [folder[1:] for folder in folders]  # a wrapper
    if _are_parts({folder[0] for folder in folders if folder}):
        return [(_first(folder[1:]), part_name(_first(folder)) or _first(folder)) for folder in folders]
    inner = {_first(folder[1:]) for folder in folders}
    if all(map(part_name, inner)):  # cats/train, cats/test, dogs/train, dogs/test
        return [(folder[0], part_name(folder[1])) for folder in folders]
    return [(_first(folder), "") for folder in folders]


def _first(folder: Folder) -> str:
    return folder[0] if folder else ""
