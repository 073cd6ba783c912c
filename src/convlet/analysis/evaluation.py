"""How well a network did on labelled images. Every figure derives from one row for each image."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convlet.analysis.tables import aligned, listed, write_csv
from convlet.errors import DataError
from convlet.files import replacing
from convlet.layers.initializers import Floats


def class_numbers(labels: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.int32]:
    """Each label's position among the classes, matched by text, or -1."""
    positions = {str(name): position for position, name in enumerate(classes.tolist())}
    names, inverse = np.unique(labels, return_inverse=True)
    return np.array([positions.get(str(name), -1) for name in names.tolist()], np.int32)[inverse]


def as_responses(labels: NDArray[Any], outputs: int) -> Floats:
    """Regression targets as N x R numbers."""
    responses = np.ascontiguousarray(labels, np.float32).reshape(len(labels), -1)
    if responses.shape[1] != outputs:
        raise DataError(
            f"Each image has {responses.shape[1]} responses, but the network gives {outputs}. "
            "Make them agree: FullyConnected() with no size takes the number from the training data."
        )
    return responses


def root_mean_square(errors: Floats) -> float:
    """As in MATLAB, an image's squared errors are summed over its responses, and averaged over images."""
    return float(np.sqrt(np.square(errors, dtype=np.float64).sum() / len(errors)))


class Row(NamedTuple):
    path: str | None  # None for an image that came as an array
    truth: Any
    prediction: Any
    scores: Floats


class ClassFigures(NamedTuple):
    """`support` counts the images that truly are of the class. A share of no images is None."""

    support: int
    precision: float | None
    recall: float | None
    f1: float | None


class Results(ABC):
    """What evaluations of classifiers and of regression share."""

    files: Sequence[str] | None
    labels: NDArray[Any]

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The summary as plain values, ready for JSON."""

    @abstractmethod
    def table(self) -> Iterator[Sequence[object]]:
        """A header, then a row for each image."""

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Save `table()`, as UTF-8 that spreadsheets recognize."""
        try:
            with (
                replacing(Path(path)) as draft,
                draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
            ):
                write_csv(file, self.table())
        except (OSError, ValueError) as problem:
            reason = getattr(problem, "strerror", problem)
            raise DataError(
                f"Cannot save {path}: {reason}. Name a file in a folder that can be written."
            ) from None

    def _identities(self) -> tuple[str, Sequence[object]]:
        return ("image", range(len(self))) if self.files is None else ("path", self.files)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Results):
    """A classifier's N x K `scores`, whose columns are `network_classes`, beside the true `labels`."""

    network_classes: NDArray[Any]
    labels: NDArray[Any]
    scores: Floats
    files: Sequence[str] | None = None

    @cached_property
    def predictions(self) -> NDArray[Any]:
        return np.take(self.network_classes, self._predicted)

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self._true, self._predicted)

    @property
    def accuracy(self) -> float:
        """The share of images, 0..1, that got their label. One of a class that the network lacks is wrong."""
        return float(self.correct.mean())

    @property
    def majority_baseline(self) -> float:
        """The accuracy of always answering with these images' commonest class."""
        return float(np.bincount(self._true).max() / len(self))

    @cached_property
    def unknown_classes(self) -> NDArray[Any]:
        """The labels that the network has no class for."""
        return np.unique(self.labels[class_numbers(self.labels, self.network_classes) < 0])

    @cached_property
    def classes(self) -> NDArray[Any]:
        """The network's classes, then the unknown ones: the order of the confusion matrix."""
        known, unknown = self.network_classes, self.unknown_classes
        if not len(unknown):
            return known
        if known.dtype.kind != unknown.dtype.kind:
            known, unknown = known.astype(str), unknown.astype(str)
        return np.concatenate([known, unknown])

    @cached_property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """Counts of images: a row for each true class, and a column for each predicted one."""
        size = len(self.classes)
        cells = self._true.astype(np.int64) * size + self._predicted
        return np.bincount(cells, minlength=size * size).reshape(size, size)

    @cached_property
    def per_class(self) -> dict[Any, ClassFigures]:
        counts = (
            np.bincount(numbers, minlength=len(self.classes)).tolist()
            for numbers in (self._true[self.correct], self._true, self._predicted)
        )
        return {
            name: ClassFigures(
                true, _share(hits, chosen), _share(hits, true), _share(2 * hits, true + chosen)
            )
            for name, hits, true, chosen in zip(self.classes.tolist(), *counts, strict=True)
        }

    @cached_property
    def rows(self) -> list[Row]:
        """One row for each image, in the order of the data."""
        paths = [None] * len(self) if self.files is None else self.files
        return list(map(Row, paths, self.labels.tolist(), self.predictions.tolist(), self.scores))

    def figures(self) -> dict[str, Any]:
        return {
            "images": len(self),
            "accuracy": self.accuracy,
            "majority_baseline": self.majority_baseline,
            "classes": self.classes.tolist(),
            "unknown_classes": self.unknown_classes.tolist(),
            "per_class": [{"class": name, **figures._asdict()} for name, figures in self.per_class.items()],
            "confusion_matrix": self.confusion_matrix.tolist(),
        }

    def table(self) -> Iterator[Sequence[object]]:
        heading, identities = self._identities()
        yield heading, "truth", "prediction", "correct", *(f"score {name}" for name in self.network_classes)
        for identity, row, correct in zip(identities, self.rows, self.correct.tolist(), strict=True):
            yield identity, row.truth, row.prediction, correct, *row.scores

    def __repr__(self) -> str:
        return f"<Evaluation of {len(self):,} images: accuracy {self.accuracy:.2%}>"

    def __str__(self) -> str:
        rows = [
            [name, f"{support:,}", *("-" if share is None else f"{share:.1%}" for share in shares)]
            for name, (support, *shares) in self.per_class.items()
        ]
        lines = [
            f"Accuracy: {self.accuracy:.2%} ({self.correct.sum():,} of {len(self):,} images); "
            f"always answering with the commonest class gives {self.majority_baseline:.2%}",
            "",
            aligned([["Class", "Images", "Precision", "Recall", "F1"], *rows]),
        ]
        return "\n".join([*lines, "", self.note] if self.note else lines)

    @property
    def note(self) -> str | None:
        """What the accuracy alone would hide."""
        if not len(self.unknown_classes):
            return None
        count = np.count_nonzero(self._true >= len(self.network_classes))
        return f"The network has no class {listed(self.unknown_classes)}, so {count:,} images count as wrong."

    @cached_property
    def _true(self) -> NDArray[np.int32]:
        return class_numbers(self.labels, self.classes)

    @cached_property
    def _predicted(self) -> NDArray[np.intp]:
        return np.asarray(self.scores.argmax(axis=1))


@dataclass(frozen=True, eq=False, repr=False)
class RegressionEvaluation(Results):
    """A network's N x R `predictions` beside the true responses, `labels`."""

    labels: Floats
    predictions: Floats
    files: Sequence[str] | None = None

    @property
    def rmse(self) -> float:
        """The root mean square error."""
        return root_mean_square(self.predictions - self.labels)

    @property
    def mean_baseline(self) -> float:
        """The RMSE of always answering with these images' mean."""
        return root_mean_square(self.labels - self.labels.mean(axis=0, dtype=np.float64))

    def figures(self) -> dict[str, Any]:
        return {"images": len(self), "rmse": self.rmse, "mean_baseline": self.mean_baseline}

    def table(self) -> Iterator[Sequence[object]]:
        heading, identities = self._identities()
        numbers = range(1, self.labels.shape[1] + 1)
        yield heading, *(f"{word} {number}" for word in ("truth", "prediction") for number in numbers)
        for identity, truth, prediction in zip(identities, self.labels, self.predictions, strict=True):
            yield identity, *truth, *prediction

    def __repr__(self) -> str:
        return f"<RegressionEvaluation of {len(self):,} images: RMSE {self.rmse:.4g}>"

    def __str__(self) -> str:
        return (
            f"RMSE: {self.rmse:.4g} ({len(self):,} images); "
            f"always answering with the mean gives {self.mean_baseline:.4g}"
        )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
