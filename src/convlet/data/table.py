"""Files, labels and groups from a CSV table, as people and spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from convlet.data.listing import IMAGE_EXTENSIONS, class_name, part_name
from convlet.errors import DataError
from convlet.wording import listed, some, unescaped

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_FILE_HEADINGS = {"file", "filename", "filepath", "path", "image", "imagename", "imagefile", "imagepath"}
_LABEL_HEADINGS = {"label", "class", "classname", "category", "target", "response"}
_ENDINGS = ("", "id", "no", "no.", "number", "name")
_GROUP_HEADINGS = {stem + end for stem in ("group", "specimen", "patient", "subject") for end in _ENDINGS}
# These may head the labels too, so they are groups only where the labels are elsewhere.
_SOURCE_HEADINGS = {
    stem + end for stem in ("animal", "mouse", "donor", "participant", "sample", "slide") for end in _ENDINGS
}
_NOTE_HEADINGS = {"note", "remark", "comment"}
_REMARK_HEADINGS = _NOTE_HEADINGS | {"id", "index"}
_FEWEST_REPEATS = 10  # fewer could agree in their labels by chance
_MOST_STRAYS = 0.1  # of those that there would be if the column said nothing about the labels
_MISSING = {"", "#n/a", "n/a", "nan", "null", "#value!", "#ref!", "#div/0!", "#name?"}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
# Thousands set apart by spaces, or by one mark when the other one follows.
_GROUPED = re.compile(r"[-+]?[0-9]{1,3}([ ,.])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+|(?<= [0-9]{3}))")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True)
class Table:
    files: list[str]
    lines: list[int]
    labels: list[Any] | None
    groups: list[str] | None
    parts: list[str] | None
    possible_groups: list[str]  # where no column was taken for groups: the headings of those that may be


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class _Sheet:
    separator: str
    headings: list[str]
    rows: list[_Row]
    file_column: int

    def find(self, name: str) -> int:
        matches = [column for column, heading in enumerate(self.headings) if _key(heading) == _key(name)]
        if len(matches) != 1:
            raise DataError(f"It must have one column {name!r}, but its columns are {listed(self.headings)}.")
        return matches[0]

    def guess(self, usual: set[str], option: str, taken: Sequence[int | None] = ()) -> int | None:
        matches = [
            c for c, heading in enumerate(self.headings) if _is_usual(heading, usual) and c not in taken
        ]
        if len(matches) > 1:
            raise DataError(f"Choose among {listed(self.headings[c] for c in matches)} with {option}=.")
        return matches[0] if matches else None

    def values(self, column: int) -> list[str]:
        for row in self.rows:
            if row.cell(column).lower() in _MISSING:
                raise DataError(
                    f"Line {row.line} has no {self.headings[column]!r}. Fill it in, or remove it."
                )
        return [row.cell(column) for row in self.rows]


def read_table(
    path: Path,
    *,
    files: str | None = None,
    labels: str | Sequence[str] | None = None,
    groups: str | Literal[False] | None = None,
    regression: bool | None = None,
) -> Table:
    try:
        sheet = _sheet(_text(path), files)
        group_column = sheet.find(groups) if groups else None
        part_column = _part_column(sheet)
        label_columns = _label_columns(sheet, labels, (sheet.file_column, group_column, part_column))
        for usual in (_GROUP_HEADINGS, _SOURCE_HEADINGS):
            if group_column is None and groups is not False:
                group_column = sheet.guess(usual, "groups", label_columns)
        columns = [_labels(sheet, column, len(label_columns) > 1 or regression) for column in label_columns]
        found = list(zip(*columns, strict=True))
        in_doubt = found and group_column is None and groups is not False
        possible = (
            _possible_groups(sheet, (*label_columns, part_column), found, regression) if in_doubt else {}
        )
        table = Table(
            files=[name.replace("\\", "/") for name in sheet.values(sheet.file_column)],
            lines=[row.line for row in sheet.rows],
            labels=found or None,
            # "P01" and "p01" are one specimen, and joining two by mistake leaks nothing.
            groups=None if group_column is None else _one_spelling(sheet.values(group_column)),
            parts=None if part_column is None else list(map(part_name, sheet.values(part_column))),
            possible_groups=list(possible),
        )
        _refuse_divided_groups(table, possible)
    except DataError as problem:
        raise DataError(f"Cannot use the table {path}. {problem}") from None
    return table


def _may_be_groups(cells: list[str], labels: Sequence[Any], regression: bool) -> bool:
    """Whether a column looks like specimens: its values repeat, and all but settle the label.

    A network could then learn the specimens in place of the labels, and be tested on ones that it knows.
    """
    tallies: dict[str, Counter[Any]] = defaultdict(Counter)
    for cell, label in zip(cells, labels, strict=True):
        if cell.lower() not in _MISSING:
            tallies[cell.casefold()][label] += 1
    repeated = [tally for tally in tallies.values() if tally.total() > 1]
    if sum(tally.total() - 1 for tally in repeated) < max(_FEWEST_REPEATS, len(cells) / 4):
        return False
    overall = Counter(label for tally in repeated for label in tally.elements())
    if sum(map(_strays, repeated)) >= _MOST_STRAYS * _strays(overall):
        return False
    # A specimen may have a response of its own. But a column that divides fewer than two classes is
    # another name for them, or lists the kinds of a defect.
    values_of_each = Counter(tally.most_common(1)[0][0] for tally in repeated)
    return regression or sum(count > 1 for count in values_of_each.values()) > 1


def _strays(tally: Counter[Any]) -> int:
    """The images that do not have the commonest label."""
    return tally.total() - max(tally.values())


def _possible_groups(
    sheet: _Sheet, taken: Sequence[int | None], labels: list[tuple[Any, ...]], regression: bool | None
) -> dict[str, list[str]]:
    regression = regression or isinstance(labels[0][0], float)
    spare = {
        heading: [row.cell(column) for row in sheet.rows]
        for column, heading in enumerate(sheet.headings)
        if column not in taken and not _is_usual(heading, _NOTE_HEADINGS)
    }
    return {heading: cells for heading, cells in spare.items() if _may_be_groups(cells, labels, regression)}


def question_about(headings: Iterable[str]) -> DataError:
    return DataError(
        f"The column {listed(headings)} may name specimens, whose images a split must keep together, since "
        "its values go with the labels. If so, name it with groups=. If the images are independent, and it "
        "only describes them, give groups=False."
    )


def _divided(groups: list[str], parts: list[str] | None) -> list[str]:
    homes = Counter(group for group, _ in dict.fromkeys(zip(groups, parts or (), strict=False)))
    return [group for group, count in homes.items() if count > 1 and group.lower() not in _MISSING]


def _refuse_divided_groups(table: Table, possible: dict[str, list[str]]) -> None:
    if divided := _divided(table.groups or [], table.parts):
        raise DataError(
            f"These groups lie in more than one part, which would flatter a test: {some(divided)}. "
            "Put each in one part, or remove the column of parts and let Convlet split."
        )
    if headings := [heading for heading, cells in possible.items() if _divided(cells, table.parts)]:
        raise question_about(headings)


def decoded(data: bytes) -> str | None:
    """The text in a file's bytes, or None if they are not text in a known encoding."""
    from charset_normalizer import from_bytes

    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    return min(map(str, readings), key=len, default=None)  # the library's ranking can take UTF-8 for cp1252


def _text(path: Path) -> str:
    try:
        text = decoded(path.read_bytes())
    except OSError as problem:
        raise DataError(f"{problem.strerror}.") from None
    if text is None:
        raise DataError('It is not text in a known encoding. Save it as "CSV UTF-8".')
    return text


def _key(heading: str) -> str:
    return re.sub(r"[\s_#-]", "", class_name(str(heading)).casefold())


def _is_usual(heading: str, usual: set[str]) -> bool:
    return _key(heading) in usual or _key(heading).removesuffix("s") in usual


def _rows(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [unescaped(cell.strip()) for cell in cells]) for cells in reader]
    except csv.Error as problem:
        raise DataError(f"Line {reader.line_num} is not valid CSV: {problem}.") from None
    return [row for row in rows if any(row.cells)]


def _sheet(text: str, files: str | None) -> _Sheet:
    """The table under any title, read with the separator that gives it the most columns."""
    sheets = [
        _below_header(_rows(text, mark), mark, files) for mark in _SEPARATORS if mark == "," or mark in text
    ]
    if not any(sheets):
        wanted = repr(files) if files else 'of image files. Head it "file", or name it with files='
        raise DataError(f"It has no column {wanted}.")
    sheet = max(filter(None, sheets), key=lambda it: len(it.headings))
    if not sheet.rows:
        raise DataError("It lists no images.")
    for row in sheet.rows:
        if any(row.cells[len(sheet.headings) :]):
            raise DataError(
                f"Line {row.line} has more cells than there are headings. "
                f"Put quotes around a value that contains {sheet.separator!r}."
            )
        if any("\n" in cell and sheet.separator in cell and _names_image(cell) for cell in row.cells):
            raise DataError(f"A quote that opens before line {row.line} swallows other rows. Close it.")
    return sheet


def _names_image(text: str) -> bool:
    return any(extension in text.lower() for extension in IMAGE_EXTENSIONS)


def _image_column(row: _Row) -> int | None:
    return next((c for c, cell in enumerate(row.cells) if cell.lower().endswith(IMAGE_EXTENSIONS)), None)


def _below_header(rows: list[_Row], separator: str, files: str | None) -> _Sheet | None:
    def named_column(row: _Row) -> int | None:
        named = (
            _key(cell) == _key(files) if files else _is_usual(cell, _FILE_HEADINGS) for cell in row.cells
        )
        return next((column for column, found in enumerate(named) if found), None)

    def sheet(header: _Row, body: list[_Row], column: int) -> _Sheet:
        headings = header.cells[: max(c for c, cell in enumerate(header.cells) if cell) + 1]
        return _Sheet(separator, headings, [row for row in body if row.cells != header.cells], column)

    first = next((index for index, row in enumerate(rows) if _image_column(row) is not None), len(rows))
    found = _image_column(rows[first]) if first < len(rows) and not files else None
    for index in reversed(range(first)):
        if (column := named_column(rows[index])) is not None:
            return sheet(rows[index], rows[index + 1 :], column if found is None else found)
    if found is None:
        return None
    width = sum(map(bool, rows[first].cells))
    for index in reversed(range(first)):
        if sum(map(bool, rows[index].cells)) >= width:
            return sheet(rows[index], rows[index + 1 :], found)
    if any(row.cell(found) and any(row.cells[found + 1 :]) for row in rows[:first]):
        return None
    numbered = [f"column {c + 1}" if cell else "" for c, cell in enumerate(rows[first].cells)]
    return sheet(_Row(0, numbered), rows[first:], found)


def _part_column(sheet: _Sheet) -> int | None:
    """The column, if there is one, that says train, val or test."""
    columns = range(len(sheet.headings))
    return next((c for c in columns if all(part_name(row.cell(c)) for row in sheet.rows)), None)


def _label_columns(
    sheet: _Sheet, labels: str | Sequence[str] | None, taken: Sequence[int | None]
) -> list[int]:
    if labels is not None:
        return [sheet.find(name) for name in ([labels] if isinstance(labels, str) else labels)]
    if (usual := sheet.guess(_LABEL_HEADINGS, "labels", taken)) is not None:
        return [usual]
    others = [
        column
        for column, heading in enumerate(sheet.headings)
        if heading and column not in taken and not _is_usual(heading, _GROUP_HEADINGS | _REMARK_HEADINGS)
    ]
    if len(others) > 1:
        choices = listed(sheet.headings[column] for column in others)
        raise DataError(f'Which of {choices} holds the labels? Head it "label", or name it with labels=.')
    return others


def _labels(sheet: _Sheet, column: int, regression: bool | None) -> list[Any]:
    """Whole numbers as integers, other numbers as floats, and anything else, such as "007", as text."""
    cells = sheet.values(column)
    numerals = list(map(_numeral, cells))
    if all(map(_WHOLE.fullmatch, numerals)):
        return list(map(int, numerals))
    words = [row for row, cell in zip(sheet.rows, numerals, strict=True) if not _NUMBER.fullmatch(cell)]
    fractional = [cell for cell in numerals if _NUMBER.fullmatch(cell) and not cell.isdecimal()]
    if words and (regression or (regression is None and len(fractional) > len(words))):
        raise DataError(
            f"Line {words[0].line} has {words[0].cell(column)!r} where a plain number belongs. "
            "If the labels are classes, pass regression=False."
        )
    if not words and (regression or fractional):
        numbers = _numbers(sheet, numerals)
        if regression is not False or all(number.is_integer() for number in numbers):
            return numbers
    names = list(map(class_name, cells))
    for row, name, usual in zip(sheet.rows, names, _one_spelling(names), strict=True):
        if name != usual and len(name) > 1:  # "a" and "A" are fair classes of letters
            raise DataError(f"Line {row.line} has {name!r}, and an earlier one {usual!r}. Use one spelling.")
    return names


def _numeral(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    return text.replace(match[1], "") if (match := _GROUPED.fullmatch(text)) else text


def _numbers(sheet: _Sheet, cells: list[str]) -> list[float]:
    """Numbers with a decimal point or a decimal comma, unless the mark could be one for thousands."""
    marked = [(row, cell) for row, cell in zip(sheet.rows, cells, strict=True) if "," in cell or "." in cell]
    settled = {mark for mark in ",." for _, cell in marked if mark in cell and not _THOUSANDS.fullmatch(cell)}
    if sheet.separator != ";" and "," not in settled:
        settled.add(".")
    for row, cell in marked:
        if _THOUSANDS.fullmatch(cell) and settled != {cell[-4]}:
            raise DataError(
                f"On line {row.line}, {cell!r} could be a decimal or a number of thousands. "
                "Save the numbers without thousands separators, or with other than three decimals."
            )
    return [float(cell.replace(",", ".")) for cell in cells]


def _one_spelling(names: list[str]) -> list[str]:
    """Each name as it was first spelt, whatever its letter case."""
    first: dict[str, str] = {}
    return [first.setdefault(class_name(name).casefold(), name) for name in names]
