"""Whole numbers known at run time, and the loops and conditions that they steer.

An `Index` is a sum of multiples of run-time values, each with a known range. Whatever those ranges
settle, such as `(2 * i + 1) % 2` or a bounds check, comes back as a plain Python value.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from convlet.engines.cpu.jit.emitter import Operand, current

Int: TypeAlias = "Index | int"
Condition: TypeAlias = Operand | bool


@dataclass(frozen=True)
class Index:
    terms: tuple[tuple[Operand, int], ...]  # outermost first, so that partial sums leave inner loops
    constant: int = 0

    def __add__(self, other: Int) -> Int:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        factors = dict(self.terms)
        for value, factor in other.terms:
            factors[value] = factors.get(value, 0) + factor
        return _affine(factors, self.constant + other.constant)

    def __mul__(self, other: Int) -> Int:
        if isinstance(other, int):
            return _affine({value: factor * other for value, factor in self.terms}, self.constant * other)
        total = other * self.constant
        for value, factor in self.terms:
            term = Index(((value, 1),))
            low = 0 if min(bounds(term)[0], bounds(other)[0]) >= 0 else -math.inf
            total += _instruction("mul nsw", term, other, low) * factor
        return total

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Int:
        return self * -1

    def __sub__(self, other: Int) -> Int:
        return self + other * -1

    def __rsub__(self, other: int) -> Int:
        return -self + other

    def __floordiv__(self, divisor: Int) -> Int:
        """Where the ranges do not settle it, the dividend must not be negative."""
        if isinstance(divisor, Index):
            return _instruction("udiv", self, divisor, 0)
        whole = _affine({v: f // divisor for v, f in self.terms if f % divisor == 0}, 0)
        low, high = bounds(self - whole * divisor)
        if math.isfinite(high - low) and low // divisor == high // divisor:
            return whole + int(low // divisor)
        top = bounds(self)[1]
        return _instruction("udiv", self, divisor, 0, top // divisor if math.isfinite(top) else top)

    def __rfloordiv__(self, dividend: int) -> Int:
        return _instruction("udiv", dividend, self, 0, dividend)

    def __mod__(self, divisor: Int) -> Int:
        rest = self - self // divisor * divisor
        low, high = bounds(rest)
        if low >= 0 and high < bounds(divisor)[0]:
            return rest
        return named(operand(rest), 0, bounds(divisor)[1] - 1)


def _affine(factors: dict[Operand, int], constant: int) -> Int:
    terms = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0][::-1])
    return Index(tuple(terms), constant) if terms else constant


def split(value: Int, divisor: Int) -> tuple[Int, Int]:
    """The quotient and the remainder."""
    quotient = value // divisor
    return quotient, (value - quotient * divisor if isinstance(value, int) else value % divisor)


def named(value: Operand, low: float = -math.inf, high: float = math.inf) -> Index:
    """A run-time integer that is known to lie in this range."""
    if math.isfinite(low) or math.isfinite(high):
        current().ranges[value] = (low, high)
    return Index(((value, 1),))


def bounds(value: Int) -> tuple[float, float]:
    if isinstance(value, int):
        return value, value
    low = high = float(value.constant)
    for term, factor in value.terms:
        ends = [factor * end for end in current().ranges.get(term, (-math.inf, math.inf))]
        low, high = low + min(ends), high + max(ends)
    return low, high


def operand(value: Int) -> Operand:
    """The value as an i64."""
    if isinstance(value, int):
        return Operand(str(value))
    parts = [term if factor == 1 else _pure("mul nsw", term, operand(factor)) for term, factor in value.terms]
    total, *others = parts + ([operand(value.constant)] if value.constant else [])
    for part in others:
        total = _pure("add nsw", total, part)
    return total


def _pure(name: str, left: Operand, right: Operand) -> Operand:
    return current().pure(f"{name} i64 {left.text}, {right.text}", left, right)


def _instruction(name: str, left: Int, right: Int, low: float = -math.inf, high: float = math.inf) -> Int:
    return named(_pure(name, operand(left), operand(right)), low, high)


def less(left: Int, right: Int) -> Condition:
    low, high = bounds(right - left)
    if low > 0 or high <= 0:
        return low > 0
    return _pure("icmp slt", operand(left), operand(right))


def both(first: Condition, second: Condition) -> Condition:
    if isinstance(first, bool) or isinstance(second, bool):
        return first and second if isinstance(first, bool) else second and first
    return current().pure(f"and i1 {first.text}, {second.text}", first, second)


def choose(condition: Condition, yes: Int, no: Int) -> Int:
    if isinstance(condition, bool):
        return yes if condition else no
    first, second = operand(yes), operand(no)
    text = f"select i1 {condition.text}, i64 {first.text}, i64 {second.text}"
    return named(current().pure(text, condition, first, second))


def least(left: Int, right: Int) -> Int:
    if bounds(left - right)[1] <= 0:
        return left
    result = choose(less(left, right), left, right)
    if result is right:
        return right
    return named(operand(result), *map(min, bounds(left), bounds(right)))


def ceiling(value: Int, divisor: Int) -> Int:
    """The quotient, rounded up."""
    return (value + divisor - 1) // divisor


def share(part: Int, parts: Int, total: Int) -> tuple[Int, Int]:
    """The start and end of one part's even share of `range(total)`."""
    return least(part * total // parts, total), least((part + 1) * total // parts, total)


def loop(first: Int, stop: "Int | None" = None) -> Iterator[Int]:
    """A loop in the generated code: `for i in loop(n)` runs its Python body once. `range` unrolls."""
    start, stop = (0, first) if stop is None else (first, stop)
    if stop - start == 1:
        yield start
        return
    entered = less(start, stop)
    if entered is False:
        return
    code, begin, end = current(), operand(start), operand(stop)
    before, body, latch, after = (code.fresh("block") for _ in range(4))
    following, again = code.fresh(), code.fresh()
    test = "true" if entered is True else entered.text
    with code.nested(conditional=False):
        code.write(
            f"br i1 {test}, label %{before}, label %{after}", f"{before}:", f"br label %{body}", f"{body}:"
        )
        counter = code.here(f"phi i64 [{begin.text}, %{before}], [{following}, %{latch}]")
        yield named(counter, bounds(start)[0], bounds(stop)[1] - 1)
        code.write(f"br label %{latch}", f"{latch}:", f"{following} = add nsw i64 {counter.text}, 1")
        code.write(f"{again} = icmp ne i64 {following}, {end.text}")
        code.write(f"br i1 {again}, label %{body}, label %{after}", f"{after}:")


def pieces(total: int, size: int) -> Iterator[tuple[Int, int]]:
    """The start and length of each piece: a loop over the whole ones, then its body again for the rest."""
    for piece in loop(total // size):
        yield piece * size, size
    if total % size:
        yield total - total % size, total % size


def when(condition: Condition) -> Iterator[None]:
    """A condition in the generated code: `for _ in when(c)` is a loop of one turn or none."""
    if isinstance(condition, bool):
        yield from [None] * condition
        return
    code = current()
    body, after = code.fresh("block"), code.fresh("block")
    with code.nested(conditional=True):
        code.write(f"br i1 {condition.text}, label %{body}, label %{after}", f"{body}:")
        yield
        code.write(f"br label %{after}", f"{after}:")


def while_(condition: Callable[[], Condition]) -> Iterator[None]:
    """A loop that tests its condition afresh before each turn."""
    code = current()
    top = code.fresh("block")
    with code.nested(conditional=True):
        code.write(f"br label %{top}", f"{top}:")
        for _ in when(condition()):
            yield
            code.write(f"br label %{top}", f"{code.fresh('block')}:")
