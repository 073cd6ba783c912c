"""How images that cannot be used are reported."""

from collections.abc import Mapping

from convlet.errors import DataError
from convlet.wording import printable

NOT_FINITE = "It has NaN or infinite pixels."


def unreadable_error(reasons: Mapping[str, str]) -> DataError:
    """One error for all the images that failed, given as name -> reason."""
    lines = [printable(f"{name}: {reason}") for name, reason in reasons.items()]
    if len(lines) == 1:
        return DataError(f"Cannot use {lines[0]}")
    advice = "Repair or remove them, or leave them out with images[images.check().readable]"
    return DataError("\n  ".join([f"Cannot use {len(lines):,} images. {advice}:", *lines]))
