"""Plans convolutions and dense layers, forward and backward."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import gcd

from convlet.engines.cpu.kernels.base import Setting
from convlet.engines.cpu.kernels.expressions import Product, Zeros, formula, plus
from convlet.engines.cpu.kernels.filters import Filters, Mirror, Packing
from convlet.engines.cpu.kernels.sweeps import Totals
from convlet.engines.cpu.kernels.tensor import Expression, Tensor
from convlet.engines.cpu.kernels.windows import Spread, WindowSum, WindowTap, border_read, border_spread
from convlet.engines.cpu.planner.algorithms import Direct, choose
from convlet.engines.cpu.planner.builder import Builder, Flow
from convlet.engines.cpu.planner.weights import is_channel_wise
from convlet.graph import Node
from convlet.layers import BatchNormalization
from convlet.layers.geometry import Shape, Slide, Window
from convlet.layers.weighted import Convolution

_TAPS_AT_ONCE = 10  # each needs a register for its sum


def convolution(builder: Builder, node: Node, source: Expression) -> Flow:
    assert isinstance(node.layer, Convolution)
    window = node.layer.window(source.shape)
    plan = _channel_wise if is_channel_wise(node) else _filtered
    return _with_bias(builder, node, plan(builder, node, source, window))


def fully_connected(builder: Builder, node: Node, source: Expression) -> Flow:
    flow = _with_bias(
        builder, node, _filtered(builder, node, builder.flattened(source), Window(Slide(1), Slide(1)))
    )

    def backward(gradient: Expression) -> list[Expression]:
        return [builder.stored(flat).reshaped(source.shape) for flat in flow.backward(gradient)]

    return Flow(flow.value, backward)


def _with_bias(builder: Builder, node: Node, flow: Flow) -> Flow:
    value = flow.value
    if f"{node.name}.bias" in node.parameters:
        value = formula(plus, value, builder.per_channel(node, "bias"))
    return Flow(builder.stored(value) if node.name in builder.learning else value, flow.backward)


def _bias_gradient(builder: Builder, node: Node, gradient: Tensor) -> None:
    readers = [reader.layer for reader in builder.weights.graph.readers[node.name]]
    # Batch normalization cancels a bias. Its gradient stays exactly zero, or Adam would amplify the noise.
    cancelled = all(
        isinstance(reader, BatchNormalization) and not reader.keep_statistics for reader in readers
    )
    bias = builder.weights.learning.get(f"{node.name}.bias")
    if bias and not cancelled:
        builder.run(Totals(bias.gradient, builder.sums(gradient, None)), together=True)


def _channel_wise(builder: Builder, node: Node, source: Expression, window: Window) -> Flow:
    weights, border = builder.parameter(node, "weights"), border_read(window, source.shape, node.shape)
    builder.note("channel-wise")

    def backward(gradient: Expression) -> list[Expression]:
        gradient = builder.stored(gradient, border_spread(window, source.shape, node.shape))
        _bias_gradient(builder, node, gradient)
        if weights.learns:
            bordered = builder.stored(source, border)
            taps = [WindowTap(node.shape, bordered, window, tap) for tap in range(window.taps)]
            for first in range(0, window.taps, _TAPS_AT_ONCE):
                sums = builder.sums(gradient, *taps[first : first + _TAPS_AT_ONCE])
                builder.run(Totals(weights.gradient.shifted(first * sums.channels), sums), together=True)
        return [Spread(source.shape, gradient, window, weights.values)]

    return Flow(WindowSum(node.shape, builder.stored(source, border), window, weights.values), backward)


def _filtered(builder: Builder, node: Node, source: Expression, window: Window) -> Flow:
    """Each group of channels is a convolution of its own, between views of the whole tensors."""
    weights = builder.parameter(node, "weights")
    channels, filters, groups = weights.packing.channels, weights.packing.filters, range(weights.groups)
    shapes = source.shape._replace(channels=channels), node.shape._replace(channels=filters)
    algorithm = choose(builder, *shapes, window)

    def bordered_groups() -> list[Tensor]:
        whole = builder.stored(source, algorithm.source_border)
        return [whole.channels(group * channels, channels) for group in groups]

    def forward(target: Tensor, finish: Expression) -> None:
        for group, bordered in enumerate(bordered_groups()):
            derive = partial(lambda group, name, *rest: builder.derive(weights, (group, name), *rest), group)
            view = target.channels(group * filters, filters)
            algorithm.convolve(
                builder, bordered, weights.filters(weights.values, group), derive, view, finish
            )

    def backward(gradient: Expression) -> list[Expression]:
        phases = list(_phases(builder, algorithm)) if node.inputs[0] in builder.learning else []
        border = algorithm.gradient_border
        for phase in phases:
            border = border.joined(phase.algorithm.source_border) if phase.algorithm else border
        gradient = builder.stored(gradient, border, padded=True)
        _bias_gradient(builder, node, gradient)
        shares = [
            builder.stored(gradient.channels(group * filters, filters), border, padded=True)
            for group in groups
        ]
        for group, bordered in enumerate(bordered_groups() if weights.learns else []):
            algorithm.weight_gradient(
                builder, bordered, shares[group], weights.filters(weights.gradient, group)
            )
        result = builder.tensor(source.shape, tight=len(groups) > 1)
        for group in groups:
            for phase in phases:
                phase.plan(builder, node, group, shares[group], result.channels(group * channels, channels))
        return [result]

    if len(groups) == 1:
        return Flow(builder.postponed(node.shape, forward), backward)
    result = builder.tensor(node.shape, tight=True)
    forward(result, Product(shapes[1]))
    return Flow(result, backward)


@dataclass(frozen=True)
class _Phase:
    """The source pixels that lie alike between strides, and so meet the same taps.

    Their gradient is a convolution of stride 1 with just those taps, mirrored.
    """

    rows: range
    columns: range
    row_taps: range
    column_taps: range
    algorithm: Direct | None  # None where no tap meets them

    def plan(self, builder: Builder, node: Node, group: int, gradient: Tensor, result: Tensor) -> None:
        target, weights = result.pixels(self.rows, self.columns), builder.parameter(node, "weights")
        if not self.algorithm:
            builder.store(target, Zeros(target.shape))
            return
        taps, key = (self.row_taps, self.column_taps), (group, self.rows.start, self.columns.start)
        packing = Packing.of(
            builder.target, len(taps[0]), len(taps[1]), gradient.shape.channels, target.shape.channels
        )
        picks = Setting(taps[0][-1]), Setting(taps[1][-1]), taps[0].step, taps[1].step
        original = weights.filters(weights.values, group)
        buffer = builder.derive(
            weights, key, packing.size, lambda into: Mirror(Filters(packing, into), original, *picks)
        )
        derive = partial(lambda name, *rest: builder.derive(weights, (key, name), *rest))
        self.algorithm.convolve(
            builder, gradient, Filters(packing, buffer), derive, target, Product(target.shape)
        )


def _phases(builder: Builder, forward: Direct) -> Iterator[_Phase]:
    down, across = (
        list(_phases_along(slide, forward.source[axis])) for axis, slide in enumerate(forward.window)
    )
    for rows, row_taps, row_slide in down:
        for columns, column_taps, column_slide in across:
            shape, window = (
                Shape(len(rows), len(columns), forward.source.channels),
                Window(row_slide, column_slide),
            )
            algorithm = choose(builder, forward.result, shape, window) if window.taps else None
            yield _Phase(rows, columns, row_taps, column_taps, algorithm)


def _phases_along(slide: Slide, size: int) -> Iterator[tuple[range, range, Slide]]:
    """For each phase: its places, its taps, and the slide over the gradient that applies them last first."""
    common = gcd(slide.stride, slide.dilation)
    for phase in range(min(slide.stride, size)):
        meeting = [
            tap
            for tap in range(slide.taps)
            if (phase + slide.before - tap * slide.dilation) % slide.stride == 0
        ]
        taps = range(meeting[0], slide.taps, slide.stride // common) if meeting else range(0)
        before = (taps[-1] * slide.dilation - phase - slide.before) // slide.stride if taps else 0
        yield range(phase, size, slide.stride), taps, Slide(len(taps), 1, slide.dilation // common, before)
