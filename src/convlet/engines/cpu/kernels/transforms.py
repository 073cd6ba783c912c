"""The small matrices of Winograd's method, along one axis, and their use on vectors.

F(m, r) gives m outputs of an r-tap filter from m + r - 1 products (Lavin and Gray, 2015):
outputs = A' ((G filter) * (B' inputs)), by evaluating polynomials at a few points.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from convlet.engines.cpu.jit.vectors import Vector

Matrix = NDArray[np.float64]

MOST_POINTS = 8  # beyond this, float32 loses too many digits

# Points come in opposite pairs, which halves the arithmetic. These sizes keep rounding errors low.
_PAIRS = [(), (1.0,), (0.75, 1.5), (1.0, 0.5, 2.0)]


@dataclass(frozen=True)
class Transform:
    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def _finite_points(self) -> list[float]:
        """The last point is infinity."""
        pairs, zero = divmod(self.points - 1, 2)
        return [sign * size for size in _PAIRS[pairs] for sign in (1, -1)] + [0.0] * zero

    def _powers(self, count: int) -> Matrix:
        return np.vstack([np.vander(self._finite_points, count, increasing=True), np.eye(count)[-1]])

    @functools.cached_property
    def of_inputs(self) -> Matrix:
        """B': points x inputs. Each row holds the polynomial that is zero at all other points."""
        finite, matrix = self._finite_points, np.zeros((self.points, self.points))
        for row in range(self.points):
            coefficients = np.atleast_1d(np.poly(finite[:row] + finite[row + 1 :]))[::-1]
            matrix[row, : len(coefficients)] = coefficients
        return matrix

    @functools.cached_property
    def of_filter(self) -> Matrix:
        """G: points x taps."""
        heights = (self.of_inputs * self._powers(self.points)).sum(axis=1, keepdims=True)
        return np.asarray(self._powers(self.taps) / heights)

    @functools.cached_property
    def of_gradient(self) -> Matrix:
        """A: points x outputs. Its transpose gives the outputs."""
        return self._powers(self.outputs)


def to_points(matrix: Matrix, values: Sequence[Vector]) -> list[Vector]:
    """matrix x values. The rows of opposite points share their sums and differ in one sign."""
    results, pairs = [], (len(matrix) - 1) // 2
    for first, second in zip(matrix[0 : 2 * pairs : 2], matrix[1 : 2 * pairs : 2], strict=True):
        alike = np.isclose(first, second)
        shared, opposite = (
            _combined(list(zip(first * mask, values, strict=True))) for mask in (alike, ~alike)
        )
        results += [shared + opposite, shared - opposite]
    return results + [_combined(list(zip(row, values, strict=True))) for row in matrix[2 * pairs :]]


def from_points(matrix: Matrix, values: Sequence[Vector]) -> list[Vector]:
    """matrix transposed x values. Opposite points enter as their sum or their difference."""
    results, paired = [], (len(matrix) - 1) // 2 * 2
    for column in matrix.T:
        terms = list(zip(column[paired:], values[paired:], strict=True))
        for point in range(0, paired, 2):
            first, second = values[point : point + 2]
            terms.append(
                (column[point], first + second if np.isclose(*column[point : point + 2]) else first - second)
            )
        results.append(_combined(terms))
    return results


def _combined(terms: list[tuple[float, Vector]]) -> Vector:
    """A weighted sum. One weight is drawn out and left as a factor, which the next addition absorbs."""
    terms = sorted((term for term in terms if abs(term[0]) > 1e-12), key=lambda term: term[0] != 1)
    (lead, total), *others = terms
    for weight, value in others:
        ratio = float(weight / lead)
        total = total - value if ratio == -1 else total + value * ratio
    return total * float(lead)
