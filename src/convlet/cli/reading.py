"""The flags that say how to read a table, and which pages and channels of each file to take."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from convlet.data import ImageDatastore, as_datastore
from convlet.data.conversion import is_table
from convlet.errors import OptionError

TASK_IS_SETTLED = "The network's last layer decides whether it is a regression. Leave that flag out."


def _flag(help: str) -> Parameter:
    return Parameter(help=help, group="Reading the data")


@dataclass(frozen=True, kw_only=True)
class Reading:
    files: Annotated[str | None, _flag("The table's column of image files.")] = None
    labels: Annotated[str | None, _flag("The table's column of labels.")] = None
    groups: Annotated[str | None, _flag("The table's column of groups, such as specimens, or none.")] = None
    root: Annotated[Path | None, _flag("Where the table's files are, if not beside it.")] = None
    pages: Annotated[
        str | None, _flag('The page of each TIFF, from 0. "all", or 0,2, stacks pages as channels.')
    ] = None
    channels: Annotated[str | None, _flag("The channels to keep, from 0, such as 0,2.")] = None
    regression: Annotated[
        bool | None, _flag("Whether labels that are numbers are responses, or else the names of classes.")
    ] = None


ReadingFlags = Annotated[Reading | None, Parameter(name="*")]


def open_data(
    data: Path | list[Path], reading: Reading | None, regression: bool | None = None
) -> ImageDatastore:
    given: dict[str, Any] = {name: it for name, it in vars(reading or Reading()).items() if it is not None}
    asked = given.pop("regression", regression)
    if regression not in (None, asked):
        raise OptionError(TASK_IS_SETTLED)
    regression = asked
    if not given:
        return as_datastore(data, regression=regression)
    picked: dict[str, Any] = {name: _positions(name, given.pop(name, None)) for name in ("pages", "channels")}
    first, *others = data if isinstance(data, list) else [data]
    if is_table(first) and not others:
        if given.get("groups", "").lower() == "none":
            given["groups"] = False
        return ImageDatastore.from_table(first, regression=regression, **picked, **given)
    if given:
        raise OptionError(f"--{min(given)} is for a CSV table, and {first} is not one. Leave it out.")
    return as_datastore(ImageDatastore(data, **picked), regression=regression)


def _positions(name: str, flag: str | None) -> list[int] | str | None:
    if flag is None or (name, flag) == ("pages", "all"):
        return flag
    try:
        return [int(word) for word in flag.split(",")]
    except ValueError:
        also = '"all", or ' if name == "pages" else ""
        raise OptionError(f"--{name} takes {also}numbers from 0 with commas, such as 0,2.") from None
