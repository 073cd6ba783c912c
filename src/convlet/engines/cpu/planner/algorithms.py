"""Chooses how to compute a convolution, from its shapes and the vector width, and blocks it for the cache."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from convlet.engines.cpu.jit.target import Target
from convlet.engines.cpu.kernels.base import LINE, Buffer, GroupSize, Kernel, Setting, count_of, round_up
from convlet.engines.cpu.kernels.direct import DirectConvolution, DirectWeightGradient, Patches
from convlet.engines.cpu.kernels.filters import Filters, Packing
from convlet.engines.cpu.kernels.multiply import best_tile, cycles_per_step, most_rows
from convlet.engines.cpu.kernels.tensor import Border, Expression, Tensor
from convlet.engines.cpu.kernels.transforms import MOST_POINTS, Transform
from convlet.engines.cpu.kernels.updates import AddGroups
from convlet.engines.cpu.kernels.windows import border_read
from convlet.engines.cpu.kernels.winograd import (
    SCRATCH_SIZE,
    Analysis,
    BatchProduct,
    BatchTransform,
    Correlation,
    FilterSpectrum,
    FilterTransform,
    Mixing,
    Spectrum,
    Synthesis,
    Tiling,
    WinogradConvolution,
    WinogradWeightGradient,
)
from convlet.engines.cpu.planner.builder import Builder, Mode
from convlet.layers.geometry import Shape, Window

# Sizes in floats. They are modest guesses that suit most processors, so that one plan serves all.
_FIRST_CACHE = 4096
_SECOND_CACHE = 65536
_PART_MULTIPLICATIONS = 2**19  # about ten microseconds

Derive = Callable[[str, int, Callable[[Buffer], Kernel]], Buffer]  # Builder.derive, for given filters


@dataclass(frozen=True)
class Direct:
    """The convolution of one group of channels, and the plain way to compute it."""

    source: Shape
    result: Shape
    window: Window

    @property
    def pixels(self) -> int:
        return self.result.height * self.result.width

    @property
    def multiplications(self) -> int:
        return self.result.size * self.window.taps * self.source.channels

    @property
    def source_border(self) -> Border:
        return border_read(self.window, self.source, self.result)

    @property
    def gradient_border(self) -> Border:
        return Border()

    def cycles(self, target: Target, images: int) -> float:
        steps = self.window.taps * self.source.channels
        return self.pixels * target.vectors_for(self.result.channels) * (0.53 * steps + 2)

    def convolve(
        self,
        builder: Builder,
        source: Tensor,
        filters: Filters,
        derive: Derive,
        target: Tensor,
        finish: Expression,
    ) -> None:
        packing, (height, width, _) = filters.packing, self.result
        strip = builder.images_for(48, self.pixels)
        together = strip * self.pixels < 48 and packing.size > _SECOND_CACHE
        lines = (builder.batch if together else strip) * height
        tile = best_tile(builder.target, packing.panel_vectors, lines, width, packing.rows)
        panel = packing.rows * packing.panel_width
        room = _FIRST_CACHE if 2 * panel <= _FIRST_CACHE else _SECOND_CACHE // 2
        read = self.source.channels * self.window.down.stride * self.window.across.stride
        pixels = min(max(room // read, 96), 512, lines * width)
        tiles, panels = count_of(pixels, tile.rows), count_of(_PART_MULTIPLICATIONS, pixels * panel)
        patches = Patches(source, self.window)
        kernel = DirectConvolution(target, finish, patches, filters, tile, Setting(tiles), Setting(panels))
        builder.run(kernel, together=together, strip=strip, multiplications=self.multiplications)
        builder.note("direct")

    def weight_gradient(self, builder: Builder, source: Tensor, gradient: Tensor, target: Filters) -> None:
        packing, patches, (height, width, _) = target.packing, Patches(source, self.window), self.result
        group = builder.images_for(256, self.pixels)
        together = _too_large_to_repeat(packing.size, builder.batch // group, group * self.pixels)
        images, rows = max(1, 192 // self.pixels), min(max(1, 192 // width), height)
        steps = min(images, builder.batch if together else group) * rows * width
        tile = best_tile(builder.target, packing.panel_vectors, patches.lines, patches.line_length, steps)
        bands = Setting(1) if together else builder.bands(min(self.pixels // 1024, height // rows))
        sums = target.buffer if together else Buffer(bands.value * packing.size, "group")
        blocks = (Setting(count_of(256, tile.rows)), Setting(count_of(64, packing.panel_width)))
        kernel = DirectWeightGradient(
            Filters(packing, sums), patches, gradient, tile, images, rows, bands, *blocks
        )
        builder.run(
            kernel,
            together=together,
            strip=min(images, group),
            group=group,
            multiplications=self.multiplications,
        )
        if not together:
            _add_groups(builder, target.buffer, sums, bands)


def _too_large_to_repeat(size: int, groups: int, steps: int) -> bool:
    """Whether sums of this size for each group, of `steps` products each, cost more than they save."""
    return size * groups > 2**23 or (steps < 96 and size > 4 * _FIRST_CACHE)


def _add_groups(builder: Builder, target: Buffer, sums: Buffer, bands: Setting) -> None:
    size = Setting(sums.size // bands.value)
    builder.run(AddGroups(target, sums, size, bands, GroupSize(of=sums)), together=True)


@dataclass(frozen=True)
class Winograd(Direct):
    down: Transform
    across: Transform

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def covered(self) -> Shape:
        """The result, rounded up to whole tiles."""
        height, width, channels = self.result
        return Shape(round_up(height, self.down.outputs), round_up(width, self.across.outputs), channels)

    @property
    def tiles(self) -> int:
        return self.covered.height // self.down.outputs * self.covered.width // self.across.outputs

    @property
    def multiplications(self) -> int:
        return self.tiles * self.points * self.source.channels * self.result.channels

    @property
    def source_border(self) -> Border:
        return border_read(self.window, self.source, self.covered)

    @property
    def gradient_border(self) -> Border:
        return Border(
            bottom=self.covered.height - self.result.height, right=self.covered.width - self.result.width
        )

    def cycles(self, target: Target, images: int) -> float:
        inputs, outputs = target.vectors_for(self.source.channels), target.vectors_for(self.result.channels)
        transform = 0.8 + 0.12 * (self.down.points + self.across.points)  # of one vector at one point
        tile = self.points * (outputs * (0.53 * self.source.channels + 1) + (inputs + outputs) * transform)
        return (
            self.tiles * (tile + 15 * (inputs + outputs))
            + 8 * self.points * self.source.channels * outputs / images
        )

    def convolve(
        self,
        builder: Builder,
        source: Tensor,
        filters: Filters,
        derive: Derive,
        target: Tensor,
        finish: Expression,
    ) -> None:
        tiling, (packing, size) = self._tiling(), self._spectrum_packing(builder)
        name = f"Winograd {self.down.outputs}x{self.across.outputs}"
        buffer = derive(
            name, size, lambda into: FilterTransform(tiling, FilterSpectrum(packing, into), filters)
        )
        strip = builder.images_for(24, self.tiles)
        together = size > 16 * _SECOND_CACHE or (size > _SECOND_CACHE and strip * self.tiles < 16)
        tiles = (builder.batch if together else strip) * self.tiles
        block = _even_block(
            tiles, 96 if together else self._fitting_tiles(builder, 24 if size > _SECOND_CACHE else 12)
        )
        rows = _best_rows(builder.target, packing, block)
        block = round_up(block, rows)
        inputs, outputs = self._spectra(builder, round_up(tiles, block) if together else block, together)
        analysis = Analysis(tiling, inputs, source, self.window.padding[::2])
        mixing = Mixing(outputs, inputs, FilterSpectrum(packing, buffer), rows)
        synthesis = Synthesis(tiling, outputs, target, finish)
        if together:
            builder.run(BatchTransform(analysis))
            self._batch_product(builder, mixing, tiling, packing, block)
            builder.run(BatchTransform(synthesis))
        else:
            kernel = WinogradConvolution(analysis, mixing, synthesis, block)
            builder.run(kernel, strip=strip, multiplications=self.multiplications)
        builder.note(name)

    def weight_gradient(self, builder: Builder, source: Tensor, gradient: Tensor, target: Filters) -> None:
        tiling, (packing, size) = self._tiling(), self._spectrum_packing(builder)
        strip, group = builder.images_for(32, self.tiles), builder.images_for(256, self.tiles)
        together = size > 4 * _SECOND_CACHE or _too_large_to_repeat(
            size, builder.batch // group, 4 * strip * self.tiles
        )
        tiles = (builder.batch if together else strip) * self.tiles
        block = _even_block(tiles, 128 if together else self._fitting_tiles(builder, 32))
        inputs, outputs = self._spectra(builder, tiles if together else block, together)
        analyses = (
            Analysis(tiling, inputs, source, self.window.padding[::2]),
            Analysis(tiling, outputs, gradient),
        )
        rows, total = _best_rows(builder.target, packing, packing.channels), Buffer(size)
        if together:
            for analysis in analyses:
                builder.run(BatchTransform(analysis))
            correlation = Correlation(FilterSpectrum(packing, total), inputs, outputs, rows)
            self._batch_product(builder, correlation, tiling, packing, block)
        else:
            bands = builder.bands(self.tiles // 256)
            sums = Buffer(bands.value * size, "group")
            correlation = Correlation(FilterSpectrum(packing, sums), inputs, outputs, rows)
            kernel = WinogradWeightGradient(*analyses, correlation, block, bands)
            builder.run(kernel, strip=strip, group=group, multiplications=self.multiplications)
            _add_groups(builder, total, sums, bands)
        builder.run(
            FilterTransform(tiling, FilterSpectrum(packing, total), target, backward=True), together=True
        )

    def _tiling(self) -> Tiling:
        return Tiling(self.result, self.down, self.across, Buffer(SCRATCH_SIZE, "thread"))

    def _spectrum_packing(self, builder: Builder) -> tuple[Packing, int]:
        """The filters at one point, and the size of those at all points."""
        packing = Packing.of(builder.target, 1, 1, self.source.channels, self.result.channels)
        return packing, self.points * FilterSpectrum.point_size(packing)

    def _fitting_tiles(self, builder: Builder, fewest: int) -> int:
        channels = builder.target.padded(self.source.channels) + builder.target.padded(self.result.channels)
        return min(max(_SECOND_CACHE // (self.points * channels), fewest), 64)

    def _spectra(self, builder: Builder, tiles: int, together: bool) -> list[Spectrum]:
        """Room for the transforms of this many tiles of the source, and of the result."""
        spectra = []
        for channels in (self.source.channels, self.result.channels):
            padded = builder.target.padded(channels)
            tile_size = padded if padded % 64 else padded + LINE
            point_size = (count_of(tiles * tile_size, LINE) | 1) * LINE
            buffer = Buffer(self.points * point_size, "batch" if together else "thread")
            spectra.append(Spectrum(buffer, tile_size, Setting(point_size) if together else point_size))
        return spectra

    def _batch_product(
        self, builder: Builder, step: Mixing | Correlation, tiling: Tiling, packing: Packing, block: int
    ) -> None:
        panels = max(1, _SECOND_CACHE // 2 // (packing.channels * packing.panel_width))
        builder.run(
            BatchProduct(step, tiling, block, panels), together=True, multiplications=self.multiplications
        )


def _even_block(total: int, most: int) -> int:
    return count_of(total, count_of(total, most))


def _best_rows(target: Target, packing: Packing, total: int) -> int:
    """The tile height that gets through this many rows soonest."""
    vectors = packing.panel_vectors
    choices = range(1, most_rows(target, vectors) + 1)
    return min(choices, key=lambda rows: count_of(total, rows) * (cycles_per_step(rows, vectors) + 0.1))


def choose(builder: Builder, source: Shape, result: Shape, window: Window) -> Direct:
    # Transformed filters serve a whole batch. But a score must not depend on the size of its batch.
    images = builder.batch if builder.mode is Mode.LEARN else 4
    return _quickest(builder.target, images, Direct(source, result, window))


@functools.cache
def _quickest(target: Target, images: int, direct: Direct) -> Direct:
    window = direct.window
    if window.taps == 1 or direct.source.channels == 1 or any(max(s.stride, s.dilation) > 1 for s in window):
        return direct
    transforms = (
        [Transform(outputs, slide.taps) for outputs in range(2, MOST_POINTS + 2 - slide.taps)]
        if slide.taps > 1
        else [Transform(1, 1)]
        for slide in window
    )
    candidates = [Winograd(direct.source, direct.result, window, *pair) for pair in product(*transforms)]
    return min([direct, *candidates], key=lambda candidate: candidate.cycles(target, images))
