"""The forms that results take on standard output."""

import io
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from cyclopts import Group, Parameter, validators

from convlet.analysis.tables import write_csv

_FORM = Group("Output", validator=validators.mutually_exclusive)
Json = Annotated[bool, Parameter(help="Print JSON.", negative=(), show_default=False, group=_FORM)]
Csv = Annotated[
    bool, Parameter(help="Print CSV, a row for each image.", negative=(), show_default=False, group=_FORM)
]


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_csv(rows: Iterable[Sequence[object]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    write_csv(sys.stdout, rows)
