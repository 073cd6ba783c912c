"""Kernels that pass once over a feature map, to store it or to add it up for each channel."""

from collections.abc import Iterator
from dataclasses import dataclass

from convlet.engines.cpu.jit.emitter import current
from convlet.engines.cpu.jit.indices import Int, ceiling, least, less, loop, pieces, when
from convlet.engines.cpu.jit.pointers import Pointer
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import Variable, Vector, constant, whole
from convlet.engines.cpu.kernels.base import LINE, Buffer, GroupSize, Kernel, Setting, count_of
from convlet.engines.cpu.kernels.tensor import At, Expression, Tensor
from convlet.layers.geometry import Shape

_PATCH_VALUES = 4096  # a patch of whole rows stays in the first cache while its channels take turns
_PATCH_PIXELS = 512  # and is short enough to add up in float32


@dataclass(frozen=True)
class _Patch:
    """Some rows of one image, and a few vectors of their channels, whose constants stay in registers."""

    corners: list[At]  # the first pixel, once for each vector
    end_row: Int  # in periods, as is `first_row`
    first_row: Int
    shape: Shape
    period: tuple[int, int]

    def places(self, columns: int = 1) -> Iterator[tuple[int, int, At]]:
        """Every place, with its vector's number and its column among the `columns` or more unrolled."""
        down, across = self.period
        for row in loop(self.first_row, self.end_row):
            for x, length in pieces(self.shape.width, across * count_of(columns, across)):
                for y in (row * down + step for step in range(down)):
                    for _ in when(less(y, self.shape.height)):
                        for column in range(length):
                            for vector, corner in enumerate(self.corners):
                                yield vector, column, corner.moved(y, x + column)


def _patches(work: Work, bands: Setting, expression: Expression) -> Iterator[_Patch]:
    """The patches of this part of the work, which is one of `bands` horizontal bands."""
    shape, period, target = expression.shape, expression.period, current().target
    lanes, rows = target.lanes_for(shape.channels), count_of(shape.height, period[0])
    pixels = period[0] * shape.width
    patch_rows = max(1, min(rows, _PATCH_PIXELS // pixels, _PATCH_VALUES // (pixels * shape.channels)))
    patches = count_of(rows, patch_rows)
    together = max(1, min(2, LINE // lanes)) if expression.cost < 16 else 1
    for image in loop(work.images):
        for patch in share(work.part, bands.index, patches):
            first = patch * patch_rows
            for vector, count in pieces(target.vectors_for(shape.channels), together):
                corners = [
                    At(work, image, first * period[0], 0, (vector + v) * lanes, lanes) for v in range(count)
                ]
                yield _Patch(corners, least(first + patch_rows, rows), first, shape, period)


def share(part: Int, parts: Int, total: int) -> Iterator[Int]:
    """A loop over one part's even share of `range(total)`."""
    return loop(least(part * total // parts, total), least((part + 1) * total // parts, total))


@dataclass(frozen=True)
class Store(Kernel):
    """Computes an expression into a tensor."""

    target: Tensor
    source: Expression
    bands: Setting
    also_writes: tuple[Tensor, ...] = ()

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(tensor.buffer for tensor in (self.target, *self.also_writes))

    def parts(self, images: int) -> int:
        return self.bands.value

    def emit(self, work: Work) -> None:
        self.target.fill_border(work)
        for patch in _patches(work, self.bands, self.source):
            for _, _, at in patch.places():
                self.target.store(at, self.source.value(at))


@dataclass(frozen=True)
class Partials:
    """Sums in float64, [group][band][term][channels], to be added up in that fixed order."""

    buffer: Buffer
    terms: int
    channels: int  # padded
    bands: Setting
    group_size: GroupSize

    def _own(self, work: Work) -> Pointer:
        band: Int = work.part
        return self.buffer.pointer + band * self.terms * self.channels

    def clear(self, work: Work) -> None:
        for _ in when(less(work.earlier, 1)):
            for offset, lanes in pieces(self.terms * self.channels, 4):
                (self._own(work) + offset).store(constant(0, lanes, "double"))

    def add(self, at: At, term: int, value: Vector) -> None:
        cell = self._own(at.work) + (term * self.channels + at.channel)
        cell.store(cell.load(at.lanes) + value)

    def total(self, work: Work, term: Int, channel: Int, lanes: int) -> Vector:
        total = Variable(constant(0, lanes, "double"))
        for slot in loop(ceiling(work.batch, self.group_size.index) * self.bands.index):
            total.add(
                (self.buffer.pointer + ((slot * self.terms + term) * self.channels + channel)).load(lanes)
            )
        return total.get()


@dataclass(frozen=True)
class ChannelSums(Kernel):
    """For each factor, the sum over images and pixels of `source` times it. None stands for 1."""

    partials: Partials
    source: Expression
    factors: tuple[Expression | None, ...]

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.partials.buffer,)

    def parts(self, images: int) -> int:
        return self.partials.bands.value

    def emit(self, work: Work) -> None:
        self.partials.clear(work)
        for patch in _patches(work, self.partials.bands, self.source):
            for corner in [patch.corners] if len(self.factors) < 4 else [[each] for each in patch.corners]:
                self._add_up(_Patch(corner, patch.end_row, patch.first_row, patch.shape, patch.period))

    def _add_up(self, patch: _Patch) -> None:
        # Several running sums for each channel, so that an addition need not wait for the one before.
        strands = max(1, 8 // (len(self.factors) * len(patch.corners)))
        zero = constant(0, patch.corners[0].lanes)
        sums = [[[Variable(zero) for _ in range(strands)] for _ in self.factors] for _ in patch.corners]
        for vector, column, at in patch.places(strands):
            for term, value in zip(sums[vector], self._terms(at, patch.corners[vector]), strict=True):
                term[column % strands].add(value)
        for corner, terms in zip(patch.corners, sums, strict=True):
            totals = [sum((each.get() for each in term[1:]), term[0].get()).to("double") for term in terms]
            for number, total in enumerate(self._finished(totals, corner, patch)):
                self.partials.add(corner, number, total)

    def _terms(self, at: At, corner: At) -> list[Vector]:
        value = self.source.value(at)
        return [value * factor.value(at) if factor else value for factor in self.factors]

    def _finished(self, totals: list[Vector], corner: At, patch: _Patch) -> list[Vector]:
        return totals


@dataclass(frozen=True)
class Moments(ChannelSums):
    """The sums of x and of x squared.

    In float32 the squares would drown a small variance beside a large mean. So each patch is
    summed around its first value, and moved back in float64.
    """

    factors: tuple[Expression | None, ...] = (None, None)

    def _terms(self, at: At, corner: At) -> list[Vector]:
        distance = self.source.value(at) - self.source.value(corner)
        return [distance, distance * distance]

    def _finished(self, totals: list[Vector], corner: At, patch: _Patch) -> list[Vector]:
        rows = least(patch.end_row * patch.period[0], patch.shape.height) - corner.y
        count, shift = whole(rows * patch.shape.width).to("double"), self.source.value(corner).to("double")
        first = totals[0] + count * shift
        return [first, totals[1] + shift * (totals[0] + first)]


@dataclass(frozen=True)
class Totals(Kernel):
    """Adds up partial sums into `target`, [term][channels]."""

    target: Buffer
    partials: Partials

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.target,)

    def emit(self, work: Work) -> None:
        for offset, lanes in pieces(self.partials.terms * self.partials.channels, current().target.lanes):
            (self.target.pointer + offset).store(self.partials.total(work, 0, offset, lanes))
