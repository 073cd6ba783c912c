"""Convolution straight from its definition. A dense layer is the case of one pixel and one tap."""

from collections.abc import Iterator
from dataclasses import dataclass

from convlet.engines.cpu.jit.indices import Condition, Int, ceiling, least, less, loop, split, when
from convlet.engines.cpu.jit.pointers import Pointer
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import constant
from convlet.engines.cpu.kernels.base import Buffer, Kernel, Setting, count_of
from convlet.engines.cpu.kernels.filters import Filters, Packing
from convlet.engines.cpu.kernels.multiply import Tile, multiply, store_rows, turns
from convlet.engines.cpu.kernels.tensor import At, Expression, Tensor
from convlet.layers.geometry import Window


@dataclass(frozen=True)
class Patches:
    """What each output pixel sees of a tensor: its taps times their channels, in the filters' order."""

    source: Tensor
    window: Window

    @property
    def joined(self) -> bool:
        """Whether a row of taps is one unbroken stretch of memory."""
        return self.source.pixel_size * self.window.across.dilation == self.source.shape.channels

    @property
    def line_length(self) -> int:
        return self.source.shape.channels * (self.window.across.taps if self.joined else 1)

    @property
    def lines(self) -> int:
        return self.window.down.taps * (1 if self.joined else self.window.across.taps)

    def corner(self, image: Int, y: Int, x: Int) -> Pointer:
        down, across = self.window
        return self.source.pointer(image, y * down.stride - down.before, x * across.stride - across.before)

    def line_offset(self, row: Int, column: Int) -> Int:
        down, across = self.window
        return row * down.dilation * self.source.row_size + column * across.dilation * self.source.pixel_size

    def steps(self, packing: Packing) -> Iterator[tuple[Int, Int]]:
        for row in loop(packing.height):
            for column in loop(self.lines // packing.height):
                for step in turns(self.line_length):
                    yield (
                        self.line_offset(row, column) + step,
                        packing.offset(0, packing.row(row, column, step)),
                    )


@dataclass(frozen=True)
class DirectConvolution(Kernel):
    """target = finish(patches x filters). A tile's rows are output pixels, and may span images.

    A part is some tiles by some panels: each panel stays in cache while the tiles pass.
    """

    target: Tensor
    finish: Expression
    patches: Patches
    filters: Filters
    tile: Tile
    tiles_per_part: Setting
    panels_per_part: Setting

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.target.buffer,)

    def parts(self, images: int) -> int:
        tiles = count_of(images * self.target.shape.height * self.target.shape.width, self.tile.rows)
        across = count_of(self.filters.packing.panel_count, self.panels_per_part.value)
        return count_of(tiles, self.tiles_per_part.value) * across

    def emit(self, work: Work) -> None:
        packing, height = self.filters.packing, self.target.shape.height
        tiles, panels, lines = self.tiles_per_part.index, self.panels_per_part.index, work.images * height
        down, across = split(work.part, ceiling(packing.panel_count, panels))
        self.target.fill_border(work)
        for panel, vectors in packing.panels(across * panels, panels):
            weights = self.filters.buffer.pointer + packing.offset(panel)
            for tile in loop(down * tiles, least((down + 1) * tiles, self.tile.count_for(lines))):
                pixels = [(*split(line, height), x) for line, x in self.tile.places(tile, lines)]
                corners = [self.patches.corner(*pixel) for pixel in pixels]
                results = multiply(corners, weights, vectors, packing.lanes, self.patches.steps(packing))
                for pixel, row in zip(pixels, results, strict=True):
                    for vector, product in enumerate(row):
                        channel = panel * packing.panel_width + vector * packing.lanes
                        at = At(work, *pixel, channel, packing.lanes, product)
                        self.target.store(at, self.finish.value(at))


@dataclass(frozen=True)
class DirectWeightGradient(Kernel):
    """target[band] += patches transposed x gradient. A tile's rows are rows of the filters.

    Pixels pass in blocks that fit in cache: `block_images` whole images, or `block_rows` rows of one.
    A part is one band of each image's blocks, for some tiles by some panels.
    """

    target: Filters
    patches: Patches
    gradient: Tensor
    tile: Tile
    block_images: int
    block_rows: int
    bands: Setting
    tiles_per_part: Setting
    panels_per_part: Setting

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.target.buffer,)

    @property
    def _tiles(self) -> int:
        return count_of(self.target.packing.rows, self.tile.rows)

    def parts(self, images: int) -> int:
        across = count_of(self.target.packing.panel_count, self.panels_per_part.value)
        return self.bands.value * count_of(self._tiles, self.tiles_per_part.value) * across

    def emit(self, work: Work) -> None:
        packing, tiles, panels = self.target.packing, self.tiles_per_part.index, self.panels_per_part.index
        rest, band = split(work.part, self.bands.index)
        down, across = split(rest, ceiling(packing.panel_count, panels))
        blocks = count_of(self.gradient.shape.height, self.block_rows)
        first_block, end_block = (each * blocks // self.bands.index for each in (band, band + 1))
        sums = self.target.buffer.pointer + band * packing.size
        for stack in loop(ceiling(work.images, self.block_images)):
            for block in loop(first_block, end_block):
                begun = less(0, work.earlier + stack + block - first_block)
                for panel, vectors in packing.panels(across * panels, panels):
                    gradient = self.gradient.pointer(0, channel=panel * packing.panel_width)
                    for tile in loop(down * tiles, least((down + 1) * tiles, self._tiles)):
                        places = self.tile.places(tile, self.patches.lines)
                        cells = [
                            sums + packing.offset(panel, line * self.tile.length + step)
                            for line, step in places
                        ]
                        rows, steps = (
                            [self._first_pixel(*place) for place in places],
                            self._steps(work, stack, block),
                        )
                        store_rows(
                            cells, multiply(rows, gradient, vectors, packing.lanes, steps, (begun, cells))
                        )
                        clear_rest(packing, cells, vectors)
        clear_tail(packing, sums, less(rest, 1))

    def _first_pixel(self, line: Int, step: Int) -> Pointer:
        row, column = split(line, self.patches.lines // self.target.packing.height)
        return self.patches.corner(0, 0, 0) + (self.patches.line_offset(row, column) + step)

    def _steps(self, work: Work, stack: Int, block: Int) -> Iterator[tuple[Int, Int]]:
        (height, width, _), first_image = self.gradient.shape, stack * self.block_images
        first_row = block * self.block_rows if self.block_rows < height else 0
        source, gradient = self.patches.corner(0, 0, 0).offset, self.gradient.pointer(0).offset
        for image in loop(
            first_image,
            least(first_image + self.block_images, work.images) if self.block_images > 1 else first_image + 1,
        ):
            for y in loop(first_row, least(first_row + self.block_rows, height)):
                for x in loop(width):
                    yield (
                        self.patches.corner(image, y, x).offset - source,
                        self.gradient.pointer(image, y, x).offset - gradient,
                    )


def clear_rest(packing: Packing, cells: list[Pointer], vectors: int) -> None:
    """Zero what a narrow panel leaves of these rows, since later kernels read flat arrays."""
    for cell in cells:
        for vector in range(vectors, packing.panel_vectors):
            (cell + vector * packing.lanes).store(constant(0, packing.lanes))


def clear_tail(packing: Packing, start: Pointer, condition: Condition) -> None:
    """Zero what rounds the array up to a whole cache line."""
    end = packing.panel_count * packing.rows * packing.panel_width
    for _ in when(end < packing.size and condition):
        (start + end).store(constant(0, packing.size - end))
