"""A network's answer for each image, including those that could not be read."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from convlet.layers.initializers import Floats


class Result(NamedTuple):
    """`confidence` is the label's score. Regression has no label: its `scores` are the responses."""

    path: str | None  # None for an image that came as an array
    label: Any
    confidence: float | None
    scores: Floats | None
    status: Literal["ok", "unreadable"]
    reason: str | None = None  # why the status is not "ok"


def result_rows(
    files: Sequence[str] | None, scores: Floats, classes: NDArray[Any] | None, unreadable: Mapping[int, str]
) -> list[Result]:
    nothing = [None] * len(scores)
    labels = nothing if classes is None else classes.take(scores.argmax(axis=1)).tolist()
    confidences = nothing if classes is None else scores.max(axis=1).tolist()
    rows = [Result(*cells, "ok") for cells in zip(files or nothing, labels, confidences, scores, strict=True)]
    for position, reason in unreadable.items():
        rows[position] = Result(rows[position].path, None, None, None, "unreadable", reason)
    return rows
