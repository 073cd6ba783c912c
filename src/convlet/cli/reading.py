"""The flags that say how to read a table or a multi-page file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from convlet.data import ImageDatastore, as_datastore
from convlet.errors import OptionError

_GROUP = "Reading the data"
Pages = Annotated[
    str | None,
    Parameter(help='The page of each TIFF, from 0. "all", or 0,2, stacks pages as channels.', group=_GROUP),
]


@dataclass(frozen=True, kw_only=True)
class Reading:
    labels: Annotated[str | None, Parameter(help="The table's column of labels.", group=_GROUP)] = None
    groups: Annotated[
        str | None, Parameter(help="The table's column of groups, such as specimens.", group=_GROUP)
    ] = None
    root: Annotated[
        Path | None, Parameter(help="Where the table's files are, if not beside it.", group=_GROUP)
    ] = None
    pages: Pages = None


ReadingFlags = Annotated[Reading | None, Parameter(name="*")]


def open_data(data: Path, reading: Reading | None, regression: bool | None = None) -> ImageDatastore:
    given: dict[str, Any] = {name: it for name, it in vars(reading or Reading()).items() if it is not None}
    if not given:
        return as_datastore(data, regression=regression)
    pages = chosen_pages(given.pop("pages", None))
    if data.suffix.lower() in (".csv", ".tsv"):
        return ImageDatastore.from_table(data, regression=regression, pages=pages, **given)
    if given:
        raise OptionError(f"--{min(given)} is for a CSV table, and {data} is not one. Leave it out.")
    return as_datastore(ImageDatastore(data, pages=pages), regression=regression)


def chosen_pages(flag: str | None) -> list[int] | str | None:
    if flag is None or flag == "all":
        return flag
    try:
        return [int(word) for word in flag.split(",")]
    except ValueError:
        raise OptionError('--pages takes "all", or page numbers from 0 with commas, such as 0,2.') from None
