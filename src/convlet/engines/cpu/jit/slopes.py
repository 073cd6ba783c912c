"""Differentiates a formula by running it on pairs of a value and its slope."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convlet.engines.cpu.jit import functions
from convlet.engines.cpu.jit.vectors import Vector, where


def chained(formula: Callable[[Any, Any], Any], x: Vector, gradient: Vector) -> Vector:
    """`gradient` times the derivative of `formula(math, x)`."""
    result: Dual = formula(Dual, Dual(x, gradient))
    return result.slope


@dataclass(frozen=True, eq=False)
class Dual:
    """The class is also the `math` of its instances."""

    value: Vector
    slope: Vector

    def __add__(self, other: "Dual | float") -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope + other.slope)
        return Dual(self.value + other, self.slope)

    def __mul__(self, other: "Dual | float") -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)
        return Dual(self.value * other, self.slope * other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.slope)

    def __sub__(self, other: "Dual | float") -> "Dual":
        return self + -other

    def __lt__(self, limit: float) -> Vector:
        return self.value < limit

    def __le__(self, limit: float) -> Vector:
        return self.value <= limit

    def __gt__(self, limit: float) -> Vector:
        return self.value > limit

    def __ge__(self, limit: float) -> Vector:
        return self.value >= limit

    @staticmethod
    def where(condition: Vector, yes: "Dual | float", no: "Dual | float") -> "Dual":
        pairs = [(each.value, each.slope) if isinstance(each, Dual) else (each, 0.0) for each in (yes, no)]
        return Dual(where(condition, pairs[0][0], pairs[1][0]), where(condition, pairs[0][1], pairs[1][1]))

    def exp(self) -> "Dual":
        y = functions.exp(self.value)
        return Dual(y, self.slope * y)

    def sigmoid(self) -> "Dual":
        y = functions.sigmoid(self.value)
        return Dual(y, self.slope * (y - y * y))

    def tanh(self) -> "Dual":
        y = functions.tanh(self.value)
        return Dual(y, self.slope * (1 - y * y))

    def erf(self) -> "Dual":
        bell = functions.exp(-(self.value * self.value)) * (2 / math.sqrt(math.pi))
        return Dual(functions.erf(self.value), self.slope * bell)
