"""Kernels that pass once over a feature map, to store it or to add it up for each channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from convlet.engines.cpu.jit.emitter import current
from convlet.engines.cpu.jit.indices import Int, ceiling, least, less, loop, pieces, when
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import Variable, Vector, constant, whole
from convlet.engines.cpu.kernels.base import LINE, Buffer, GroupSize, Kernel, Setting, count_of, round_up
from convlet.engines.cpu.kernels.tensor import At, Expression, Tensor

_PATCH_VALUES = 4096  # a patch of whole rows stays in the first cache while its channels take turns
_PATCH_PIXELS = 512  # and is short enough to add up in float32


def share(part: Int, parts: Int, total: int) -> Iterator[Int]:
    """A loop over one part's even share of `range(total)`."""
    return loop(least(part * total // parts, total), least((part + 1) * total // parts, total))


def _runs(source: Expression, rows: Iterator[Int], length: int = 1) -> Iterator[tuple[Int, Int, int]]:
    """The y, first x and length of runs of pixels, unrolled to the source's period. Rows count in periods."""
    (height, width, _), (down, across) = source.shape, source.period
    for row in rows:
        for y in (row * down + step for step in range(down)):
            for _ in when(less(y, height)):
                for x, count in pieces(width, round_up(length, across)):
                    yield y, x, count


@dataclass(frozen=True)
class Store(Kernel):
    """Computes an expression into a tensor, in the order of memory. A part is a band of rows."""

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
        (height, _, channels), target = self.source.shape, current().target
        lanes, vectors = target.lanes_for(channels), target.vectors_for(channels)
        self.target.fill_border(work)
        for image in loop(work.images):
            rows = share(work.part, self.bands.index, count_of(height, self.source.period[0]))
            for y, x, length in _runs(self.source, rows):
                for vector in range(vectors) if vectors <= 2 else loop(vectors):
                    for column in range(length):
                        at = At(work, image, y, x + column, vector * lanes, lanes)
                        self.target.store(at, self.source.value(at))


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

    def clear(self, work: Work) -> None:
        for _ in when(less(work.earlier, 1)):
            for vector in loop(self.terms * self.channels.index // self.lanes):
                cell = self.buffer.pointer + self.place(0, vector * self.lanes, work.part)
                cell.store(constant(0, self.lanes, "double"))

    def add(self, at: At, term: int, value: Vector) -> None:
        cell = self.buffer.pointer + self.place(term, at.channel, at.work.part)
        cell.store(cell.load(self.lanes) + value)

    def total(self, work: Work, term: Int, channel: Int) -> Vector:
        total = Variable(constant(0, self.lanes, "double"))
        for slot in loop(ceiling(work.batch, self.group_size.index) * self.bands.index):
            total.add((self.buffer.pointer + self.place(term, channel, slot)).load(self.lanes))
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
        """Each patch of rows is added up a cache line of channels at a time, in registers."""
        height, width, channels = self.source.shape
        down = self.source.period[0]
        target = current().target
        lanes, rows = target.lanes_for(channels), count_of(height, down)
        patch_rows = max(1, min(_PATCH_PIXELS, _PATCH_VALUES // channels) // (down * width))
        at_once = min(2, LINE // lanes) if len(self.factors) < 4 else 1
        self.partials.clear(work)
        for image in loop(work.images):
            for patch in share(work.part, self.partials.bands.index, count_of(rows, patch_rows)):
                first, end = patch * patch_rows, least((patch + 1) * patch_rows, rows)
                for vector, count in pieces(target.vectors_for(channels), at_once):
                    corners = [
                        At(work, image, first * down, 0, (vector + n) * lanes, lanes) for n in range(count)
                    ]
                    self._add_up(
                        corners, loop(first, end), (least(end * down, height) - first * down) * width
                    )

    def _add_up(self, corners: list[At], rows: Iterator[Int], pixels: Int) -> None:
        # Several running sums for each channel, so that an addition need not wait for the one before.
        strands = max(1, 8 // (len(self.factors) * len(corners)))
        zero = constant(0, corners[0].lanes)
        sums = [[[Variable(zero) for _ in range(strands)] for _ in self.factors] for _ in corners]
        for y, x, length in _runs(self.source, rows, strands):
            for column, (corner, terms) in product(range(length), zip(corners, sums, strict=True)):
                for term, value in zip(terms, self._terms(corner.moved(y, x + column), corner), strict=True):
                    term[column % strands].add(value)
        for corner, terms in zip(corners, sums, strict=True):
            totals = [sum((each.get() for each in term[1:]), term[0].get()).to("double") for term in terms]
            for number, total in enumerate(self._finished(totals, corner, pixels)):
                self.partials.add(corner, number, total)

    def _terms(self, at: At, corner: At) -> list[Vector]:
        value = self.source.value(at)
        return [value * factor.value(at) if factor else value for factor in self.factors]

    def _finished(self, totals: list[Vector], corner: At, pixels: Int) -> list[Vector]:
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

    def _finished(self, totals: list[Vector], corner: At, pixels: Int) -> list[Vector]:
        count, shift = whole(pixels).to("double"), self.source.value(corner).to("double")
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
        for term in loop(self.partials.terms):
            for channel in self.partials.vectors():
                (self.target.pointer + self.partials.place(term, channel)).store(
                    self.partials.total(work, term, channel)
                )
