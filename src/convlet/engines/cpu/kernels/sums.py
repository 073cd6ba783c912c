"""Sums for each channel over all images and pixels, in an order that the number of threads cannot change."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from convlet.engines.cpu.jit.indices import Int, ceiling, less, loop, when
from convlet.engines.cpu.jit.pointers import Pointer
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import Variable, Vector, constant, where, whole
from convlet.engines.cpu.kernels.base import Buffer, GroupSize, Kernel, Setting
from convlet.engines.cpu.kernels.sweeps import Duty
from convlet.engines.cpu.kernels.tensor import At, Expression
from convlet.engines.cpu.kernels.windows import Spread


@dataclass(frozen=True)
class Partials:
    """Sums in float64, [group][band][term][channels], to be added up in that fixed order."""

    buffer: Buffer
    terms: int
    channels: Setting  # padded
    lanes: int
    bands: Setting
    group_size: GroupSize

    def vectors(self) -> Iterator[Int]:
        return (vector * self.lanes for vector in loop(self.channels.index // self.lanes))

    def place(self, term: Int, channel: Int, slot: Int = 0) -> Int:
        return (slot * self.terms + term) * self.channels.index + channel

    def clear(self, start: Pointer) -> None:
        """The terms of one slot, of whatever kind."""
        for vector in loop(self.terms * self.channels.index // self.lanes):
            (start + vector * self.lanes).store(constant(0, self.lanes, start.kind))

    def add(self, at: At, term: Int, value: Vector) -> None:
        cell = self.buffer.pointer + self.place(term, at.channel, at.work.part)
        cell.store(cell.load(self.lanes) + value)

    def total(self, work: Work, term: Int, channel: Int) -> Vector:
        total = Variable(constant(0, self.lanes, "double"))
        for slot in loop(ceiling(work.batch, self.group_size.index) * self.bands.index):
            total.add((self.buffer.pointer + self.place(term, channel, slot)).load(self.lanes))
        return total.get()


@dataclass(frozen=True)
class Sums(Duty):
    """Adds up terms that come from `source`: a patch at a time in `scratch`, [vector][term][lanes]."""

    partials: Partials
    scratch: Buffer
    source: Expression

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.partials.buffer,)

    @abstractmethod
    def terms(self, run: list[At], corner: At) -> Iterator[tuple[Int, list[Vector]]]:
        """The number of a term, and values to add to it."""

    def begin(self, work: Work) -> None:
        self.partials.clear(self.scratch.pointer)
        for _ in when(less(work.earlier, 1)):
            self.partials.clear(self.partials.buffer.pointer + self.partials.place(0, 0, work.part))

    def visit(self, run: list[At], corner: At) -> None:
        for term, (first, *others) in self.terms(run, corner):
            # The run is added up apart, so that it need not wait for the one before.
            cell = self._cell(term, corner)
            cell.store(sum(others, first) + cell.load(corner.lanes))

    def end_patch(self, corner: At, pixels: Int) -> None:
        for term in loop(self.partials.terms):
            self.partials.add(corner, term, self._taken(term, corner))

    def _cell(self, term: Int, at: At) -> Pointer:
        return self.scratch.pointer + (at.channel * self.partials.terms + term * at.lanes)

    def _taken(self, term: Int, corner: At) -> Vector:
        cell = self._cell(term, corner)
        total = cell.load(corner.lanes)
        cell.store(constant(0, corner.lanes))
        return total.to("double")


@dataclass(frozen=True)
class ProductSums(Sums):
    """For each factor, the sum of the source times it. None stands for 1."""

    factors: tuple[Expression | None, ...]

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return self.source, *filter(None, self.factors)

    def terms(self, run: list[At], corner: At) -> Iterator[tuple[Int, list[Vector]]]:
        values = [(at, self.source.value(at)) for at in run]
        for term, factor in enumerate(self.factors):
            yield term, [value * factor.value(at) if factor else value for at, value in values]


@dataclass(frozen=True)
class Moments(Sums):
    """The sums of x and of x squared.

    In float32 the squares would drown a small variance beside a large mean. So each patch is
    summed around its first value, and moved back in float64.
    """

    def terms(self, run: list[At], corner: At) -> Iterator[tuple[Int, list[Vector]]]:
        shift = self.source.value(corner)
        distances = [self.source.value(at) - shift for at in run]
        yield 0, distances
        yield 1, [each * each for each in distances]

    def end_patch(self, corner: At, pixels: Int) -> None:
        count, shift = whole(pixels).to("double"), self.source.value(corner).to("double")
        distances, squares = (self._taken(term, corner) for term in range(2))
        values = distances + count * shift
        self.partials.add(corner, 0, values)
        self.partials.add(corner, 1, squares + shift * (distances + values))


@dataclass(frozen=True)
class TapSums(Sums):
    """The gradient of channel-wise filters: each pixel times the gradients of the windows that cover it.

    Those are the gradients that `spread` gathers there, so that one sweep can serve both.
    """

    spread: Spread

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return self.source, self.spread

    def terms(self, run: list[At], corner: At) -> Iterator[tuple[Int, list[Vector]]]:
        gradient, unrolled = self.spread.gradient, defaultdict(list)
        for at in run:
            value = self.source.value(at)
            for window, tap, real in self.spread.windows(at):
                if isinstance(tap, int) and real is True:
                    unrolled[tap].append((value, window))
                else:
                    yield tap, [where(real, value * gradient.value(window), 0.0)]
        for tap, pairs in unrolled.items():
            yield tap, [value * gradient.value(window) for value, window in pairs]


@dataclass(frozen=True)
class Totals(Kernel):
    """Adds up partial sums into `target`, [term][channels]."""

    target: Buffer
    partials: Partials

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.target,)

    def emit(self, work: Work) -> None:
        for term in loop(self.partials.terms):
            for channel in self.partials.vectors():
                (self.target.pointer + self.partials.place(term, channel)).store(
                    self.partials.total(work, term, channel)
                )
