"""Convolution by Winograd's method, for stride 1: far fewer multiplications, in all three passes.

Images are cut into tiles, which are transformed to `points` values for each channel. At each point
the convolution is then one matrix product over channels. With small filters, one kernel takes a
block of tiles through all three steps in cache. With large ones, each step is a kernel over the
whole batch, so that the transformed filters are read only once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from convlet.engines.cpu.jit.emitter import current
from convlet.engines.cpu.jit.indices import Condition, Int, ceiling, least, less, loop, pieces, split, when
from convlet.engines.cpu.jit.pointers import Pointer
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import Vector
from convlet.engines.cpu.kernels.base import LINE, Buffer, Kernel, Setting, count_of
from convlet.engines.cpu.kernels.filters import Filters, Packing
from convlet.engines.cpu.kernels.multiply import multiply, store_rows, turns
from convlet.engines.cpu.kernels.tensor import At, Expression, Tensor
from convlet.engines.cpu.kernels.transforms import Matrix, Transform, from_points, to_points
from convlet.layers.geometry import Shape

SCRATCH_SIZE = 8 * 8 * 16  # one tile of the widest vectors


@dataclass(frozen=True)
class Tiling:
    """How the `result` of a convolution is cut into tiles."""

    result: Shape
    down: Transform
    across: Transform
    scratch: Buffer  # holds a tile between its two one-dimensional transforms

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def columns(self) -> int:
        return count_of(self.result.width, self.across.outputs)

    @property
    def tiles(self) -> int:
        """In one image."""
        return count_of(self.result.height, self.down.outputs) * self.columns

    def corners(self, work: Work, tile: Int, channels: int) -> Iterator[At]:
        """A tile's first output pixel, for each vector of these channels."""
        image, place = split(tile, self.tiles)
        row, column = split(place, self.columns)
        lanes = current().target.lanes_for(channels)
        for vector in loop(count_of(channels, lanes)):
            yield At(
                work, image, row * self.down.outputs, column * self.across.outputs, vector * lanes, lanes
            )

    def both_axes(
        self,
        apply: Callable[[Matrix, Sequence[Vector]], list[Vector]],
        matrices: tuple[Matrix, Matrix],
        read: Callable[[Int, Int], Vector],
        rows: "Int | None" = None,
    ) -> Iterator[tuple[Int, int, Vector]]:
        """Transform a tile down its columns, then along its rows. Gives (row, column, value)."""
        height, width = (matrix.shape[apply is to_points] for matrix in matrices)
        for column in loop(width):
            halfway = apply(matrices[0], [read(row, column) for row in range(height)])
            lanes = halfway[0].lanes
            for number, value in enumerate(halfway):
                (self.scratch.pointer + (number * width + column) * lanes).store(value)
        for row in loop(len(halfway) if rows is None else rows):
            values = [
                (self.scratch.pointer + (row * width + each) * lanes).load(lanes) for each in range(width)
            ]
            for number, value in enumerate(apply(matrices[1], values)):
                yield row, number, value


@dataclass(frozen=True)
class Spectrum:
    """Transformed tiles: [point][tile][channels]. Both strides avoid powers of two, which thrash a cache."""

    buffer: Buffer
    tile_size: int
    point_size: int | Setting

    def pointer(self, point: Int, tile: Int, channel: Int = 0) -> Pointer:
        point_size = self.point_size if isinstance(self.point_size, int) else self.point_size.index
        return self.buffer.pointer + (point * point_size + tile * self.tile_size + channel)


@dataclass(frozen=True)
class FilterSpectrum:
    """Transformed filters: for each point, a `packing` of one tap."""

    packing: Packing
    buffer: Buffer

    @staticmethod
    def point_size(packing: Packing) -> int:
        return packing.size + LINE

    def pointer(self, point: Int, panel: Int, channel: Int = 0) -> Pointer:
        return self.buffer.pointer + (
            point * self.point_size(self.packing) + self.packing.offset(panel, channel)
        )


@dataclass(frozen=True)
class Analysis:
    """Fills a spectrum from a bordered tensor: a convolution's input, or else its output's gradient."""

    tiling: Tiling
    spectrum: Spectrum
    source: Tensor
    padding: tuple[int, int] | None = None  # an input's, at the top and the left

    def emit(self, work: Work, tile: Int, slot: Int) -> None:
        tiling, (top, left) = self.tiling, self.padding or (0, 0)
        down, across = (
            each.of_inputs if self.padding else each.of_gradient for each in (tiling.down, tiling.across)
        )
        for at in tiling.corners(work, tile, self.source.shape.channels):

            def read(row: Int, column: Int, at: At = at) -> Vector:
                return self.source.value(at.moved(at.y + row - top, at.x + column - left))

            for row, column, value in tiling.both_axes(to_points, (down, across), read):
                self.spectrum.pointer(row * tiling.across.points + column, slot, at.channel).store(value)


@dataclass(frozen=True)
class Synthesis:
    """target = finish(the pixels of a spectrum)."""

    tiling: Tiling
    spectrum: Spectrum
    target: Tensor
    finish: Expression

    def emit(self, work: Work, tile: Int, slot: Int) -> None:
        tiling, (height, width, channels) = self.tiling, self.target.shape
        down, across = tiling.down, tiling.across
        for corner in tiling.corners(work, tile, channels):

            def read(row: Int, column: Int, at: At = corner) -> Vector:
                return self.spectrum.pointer(row * across.points + column, slot, at.channel).load(at.lanes)

            rows = least(down.outputs, height - corner.y)
            for row, column, value in tiling.both_axes(
                from_points, (down.of_gradient, across.of_gradient), read, rows
            ):
                at = corner._replace(y=corner.y + row, x=corner.x + column, product=value)
                for _ in when(less(at.x, width)):
                    self.target.store(at, self.finish.value(at))


@dataclass(frozen=True)
class Mixing:
    """outputs = inputs x filters, at one point. Spectra have room for tiles up to a multiple of `rows`."""

    outputs: Spectrum
    inputs: Spectrum
    filters: FilterSpectrum
    rows: int

    def emit(self, point: Int, first: Int, count: Int, panels: Iterator[tuple[Int, int]]) -> None:
        packing = self.filters.packing
        for panel, vectors in panels:
            for block in loop(ceiling(count, self.rows)):
                tiles = [first + block * self.rows + row for row in range(self.rows)]
                steps = ((channel, packing.offset(0, channel)) for channel in turns(packing.channels))
                rows = [self.inputs.pointer(point, tile) for tile in tiles]
                results = multiply(rows, self.filters.pointer(point, panel), vectors, packing.lanes, steps)
                store_rows(
                    [self.outputs.pointer(point, tile, panel * packing.panel_width) for tile in tiles],
                    results,
                )


@dataclass(frozen=True)
class Correlation:
    """sums += inputs transposed x gradient, at one point: the spectrum of the filters' gradient."""

    sums: FilterSpectrum
    inputs: Spectrum
    gradient: Spectrum
    rows: int

    def emit(
        self,
        point: Int,
        first: Int,
        count: Int,
        panels: Iterator[tuple[Int, int]],
        begun: Condition,
        start: Int = 0,
    ) -> None:
        packing = self.sums.packing
        for panel, vectors in panels:
            gradient = self.gradient.pointer(point, first, panel * packing.panel_width)
            for channel, length in pieces(packing.channels, self.rows):
                cells = [self.sums.pointer(point, panel, channel + row) + start for row in range(length)]
                rows = [self.inputs.pointer(point, first, channel + row) for row in range(length)]
                steps = (
                    (tile * self.inputs.tile_size, tile * self.gradient.tile_size) for tile in loop(count)
                )
                store_rows(cells, multiply(rows, gradient, vectors, packing.lanes, steps, (begun, cells)))


@dataclass(frozen=True)
class WinogradConvolution(Kernel):
    """Each part takes one block of tiles through all three steps."""

    analysis: Analysis
    mixing: Mixing
    synthesis: Synthesis
    block: int

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.synthesis.target.buffer,)

    def parts(self, images: int) -> int:
        return count_of(images * self.analysis.tiling.tiles, self.block)

    def emit(self, work: Work) -> None:
        tiling, first = self.analysis.tiling, work.part * self.block
        count = least(self.block, work.images * tiling.tiles - first)
        self.synthesis.target.fill_border(work)
        for _ in when(less(0, count)):
            for slot in loop(count):
                self.analysis.emit(work, first + slot, slot)
            for point in loop(tiling.points):
                self.mixing.emit(point, 0, count, self.mixing.filters.packing.panels())
            for slot in loop(count):
                self.synthesis.emit(work, first + slot, slot)


@dataclass(frozen=True)
class WinogradWeightGradient(Kernel):
    """Each part adds a band of every image's tiles, block by block, to sums of its own."""

    inputs: Analysis
    gradient: Analysis
    correlation: Correlation
    block: int
    bands: Setting

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.correlation.sums.buffer,)

    def parts(self, images: int) -> int:
        return self.bands.value

    def emit(self, work: Work) -> None:
        tiling, packing = self.inputs.tiling, self.correlation.sums.packing
        begin, end = (
            part * tiling.tiles // self.bands.index * work.images for part in (work.part, work.part + 1)
        )
        start = work.part * tiling.points * FilterSpectrum.point_size(packing)
        for block in loop(ceiling(end - begin, self.block)):
            first = begin + block * self.block
            count = least(self.block, end - first)
            for analysis in (self.inputs, self.gradient):
                for slot in loop(count):
                    analysis.emit(work, first + slot, slot)
            for point in loop(tiling.points):
                self.correlation.emit(point, 0, count, packing.panels(), less(0, work.earlier + block), start)


@dataclass(frozen=True)
class BatchTransform(Kernel):
    """The first or last step alone, on a spectrum of the whole batch. A part is a row of tiles."""

    step: Analysis | Synthesis

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.step.target.buffer if isinstance(self.step, Synthesis) else self.step.spectrum.buffer,)

    def parts(self, images: int) -> int:
        return self.step.tiling.tiles // self.step.tiling.columns

    def emit(self, work: Work) -> None:
        tiling = self.step.tiling
        if isinstance(self.step, Synthesis):
            self.step.target.fill_border(work)
        for image in loop(work.images):
            for column in loop(tiling.columns):
                tile = image * tiling.tiles + work.part * tiling.columns + column
                self.step.emit(work, tile, work.first * tiling.tiles + tile)


@dataclass(frozen=True)
class BatchProduct(Kernel):
    """The middle step alone, for the whole batch. A part is some panels at one point."""

    step: Mixing | Correlation
    tiling: Tiling
    block: int  # tiles that stay in cache while the panels pass
    panels_per_part: int

    @property
    def _packing(self) -> Packing:
        return (self.step.filters if isinstance(self.step, Mixing) else self.step.sums).packing

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return ((self.step.outputs if isinstance(self.step, Mixing) else self.step.sums).buffer,)

    def parts(self, images: int) -> int:
        return self.tiling.points * count_of(self._packing.panel_count, self.panels_per_part)

    def emit(self, work: Work) -> None:
        point, across = split(work.part, self.parts(1) // self.tiling.points)
        tiles = work.images * self.tiling.tiles
        for block in loop(ceiling(tiles, self.block)):
            first, panels = (
                block * self.block,
                self._packing.panels(across * self.panels_per_part, self.panels_per_part),
            )
            count = least(self.block, tiles - first)
            if isinstance(self.step, Mixing):
                self.step.emit(point, first, count, panels)
            else:
                self.step.emit(point, first, count, panels, less(0, block))


@dataclass(frozen=True)
class FilterTransform(Kernel):
    """Filters to their spectrum or, `backward`, a gradient's spectrum to taps. A part is one panel."""

    tiling: Tiling
    spectrum: FilterSpectrum
    filters: Filters
    backward: bool = False

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return ((self.filters if self.backward else self.spectrum).buffer,)

    def parts(self, images: int) -> int:
        return self.filters.packing.panel_count

    def emit(self, work: Work) -> None:
        packing = self.filters.packing
        for panel, vectors in packing.panels(work.part, 1):
            for channel in loop(packing.channels):
                for vector in loop(vectors):
                    self._transform(panel, channel, vector * packing.lanes)

    def _transform(self, panel: Int, channel: Int, column: Int) -> None:
        packing, tiling = self.filters.packing, self.tiling

        def tap(y: Int, x: Int) -> Pointer:
            return self.filters.buffer.pointer + (packing.offset(panel, packing.row(y, x, channel)) + column)

        def point(y: Int, x: Int) -> Pointer:
            return self.spectrum.pointer(y * tiling.across.points + x, panel, channel) + column

        apply, source, target = (from_points, point, tap) if self.backward else (to_points, tap, point)
        matrices = (tiling.down.of_filter, tiling.across.of_filter)
        for y, x, value in tiling.both_axes(apply, matrices, lambda y, x: source(y, x).load(packing.lanes)):
            target(y, x).store(value)
