"""Users' names and files, as messages and spreadsheets show them."""

import re
from collections.abc import Iterable, Mapping

from convlet.errors import DataError

NOT_FINITE = "It has NaN or infinite pixels."
# Behind apostrophes of its own, a formula gets one more, so that `unescaped` gives back every text.
_FORMULA = re.compile(r"(?![+-]?[0-9.]+\Z)'*(\s*[=+@-]|[\t\r])")


def printable(text: object) -> str:
    """Text with its control characters escaped, so that a name cannot steer a terminal."""
    if (letters := str(text)).isprintable():
        return letters
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in letters)


def some(items: Iterable[object], most: int = 8) -> str:
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(printable, items[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def unreadable_error(reasons: Mapping[str, str]) -> DataError:
    """One error for all the images that failed, given as name -> reason."""
    lines = [printable(f"{name}: {reason}") for name, reason in reasons.items()]
    if len(lines) == 1:
        return DataError(f"Cannot use {lines[0]}")
    advice = "Repair or remove them, or leave them out with images[images.check().readable]"
    return DataError("\n  ".join([f"Cannot use {len(lines):,} images. {advice}:", *lines]))


def escaped(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
