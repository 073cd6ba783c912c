"""Plans convolutions and dense layers, forward and backward."""

from dataclasses import dataclass
from functools import cached_property

from convlet.engines.cpu.kernels.expressions import Product, formula, plus
from convlet.engines.cpu.kernels.sums import Totals
from convlet.engines.cpu.kernels.tensor import Expression, Tensor
from convlet.engines.cpu.kernels.windows import Spread, WindowSum, border_read, border_spread
from convlet.engines.cpu.planner.algorithms import choose
from convlet.engines.cpu.planner.builder import Builder, Flow
from convlet.engines.cpu.planner.direct import SECOND_CACHE, Direct
from convlet.engines.cpu.planner.phases import phases_of
from convlet.engines.cpu.planner.weights import Packed, is_channel_wise
from convlet.graph import Node
from convlet.layers.geometry import Slide, Window
from convlet.layers.weighted import Convolution
from convlet.rounding import count_of

_DENSE_INPUTS_AT_ONCE = 1024
_MOST_DENSE_SHARES = 32


def convolution(builder: Builder, node: Node, source: Expression) -> Flow:
    assert isinstance(node.layer, Convolution)
    window = node.layer.window(source.shape)
    if is_channel_wise(node):
        return _channel_wise(builder, node, source, window)
    filtering = _Filtering(builder, node, source, window)
    return Flow(_biased(builder, node, filtering.value()), filtering.backward)


def fully_connected(builder: Builder, node: Node, source: Expression) -> Flow:
    filtering = _Filtering(builder, node, builder.flattened(source), Window(Slide(1), Slide(1)))
    shares = min(source.shape.size // _DENSE_INPUTS_AT_ONCE, _MOST_DENSE_SHARES)
    long = shares > 1 and filtering.weights.size > SECOND_CACHE

    def backward(gradient: Expression) -> list[Expression]:
        return [builder.stored(flat).reshaped(source.shape) for flat in filtering.backward(gradient)]

    return Flow(
        _biased(builder, node, _in_shares(filtering, shares) if long else filtering.value()), backward
    )


def _in_shares(dense: "_Filtering", shares: int) -> Expression:
    """Long sums are cut up, so that each share's inputs fit in cache, and so that all cores have work."""
    builder, inputs, shape = dense.builder, dense.source.shape.channels, dense.node.shape
    source = builder.stored(dense.source)
    sums = builder.tensor(shape._replace(height=shares))
    length = inputs // shares
    for share in range(shares):
        first = share * length
        part = source.channels(first, length if share < shares - 1 else inputs - first)
        filters = dense.weights.filters(0).from_row(first)
        target = sums.pixels(range(share, share + 1), range(1))
        Direct(part.shape, shape, dense.window).convolve(builder, part, filters, target, Product(shape))
    return builder.stored(WindowSum(shape, sums, Window(Slide(shares), Slide(1))))


def _biased(builder: Builder, node: Node, value: Expression) -> Expression:
    if f"{node.name}.bias" in node.parameters:
        value = formula(plus, value, builder.per_channel(node, "bias"))
    return builder.stored(value) if node.name in builder.learning else value


def _bias_gradient(builder: Builder, node: Node, gradient: Tensor) -> None:
    readers = builder.weights.graph.readers[node.name]
    # Batch normalization cancels a bias. Its gradient stays exactly zero, or Adam would amplify the noise.
    cancelled = all(each.measures_statistics for each in readers)
    bias = builder.weights.learning.get(f"{node.name}.bias")
    if bias and not (readers and cancelled):
        builder.run(Totals(bias.gradient, builder.sums(gradient, None)), together=True)


def _channel_wise(builder: Builder, node: Node, source: Expression, window: Window) -> Flow:
    weights = builder.parameter(node, "weights")
    border = border_read(window, source.shape, node.shape)
    builder.note("channel-wise")

    def backward(gradient: Expression) -> list[Expression]:
        gradient = builder.stored(gradient, border_spread(window, source.shape, node.shape))
        _bias_gradient(builder, node, gradient)
        spread = Spread(source.shape, gradient, window, weights.values)
        if weights.learns:
            builder.run(Totals(weights.gradient, builder.tap_sums(source, spread)), together=True)
        return [spread]

    value = WindowSum(node.shape, builder.stored(source, border), window, weights.values)
    return Flow(_biased(builder, node, value), backward)


@dataclass(frozen=True)
class _Filtering:
    """Each group of channels is a convolution of its own, between views of the whole tensors."""

    builder: Builder
    node: Node
    source: Expression
    window: Window

    @cached_property
    def weights(self) -> Packed:
        return self.builder.parameter(self.node, "weights")

    @cached_property
    def algorithm(self) -> Direct:
        source = self.source.shape._replace(channels=self.weights.packing.channels)
        result = self.node.shape._replace(channels=self.weights.packing.filters)
        return choose(self.builder, source, result, self.window)

    def value(self) -> Expression:
        if self.weights.groups == 1:
            return self.builder.postponed(self.node.shape, self._forward)
        result = self.builder.tensor(self.node.shape, tight=True)
        self._forward(result, Product(self.algorithm.result))
        return result

    def backward(self, gradient: Expression) -> list[Expression]:
        builder, weights = self.builder, self.weights
        phases = phases_of(builder, self.algorithm) if self.node.inputs[0] in builder.learning else []
        border = self.algorithm.gradient_border
        for phase in phases:
            border = border.joined(phase.border)
        gradient = builder.stored(gradient, border, padded=True)
        _bias_gradient(builder, self.node, gradient)
        gradients = [builder.stored(each, border, padded=True) for each in self._groups(gradient)]
        result = builder.tensor(self.source.shape, tight=weights.groups > 1)
        for group, target in enumerate(self._groups(result)):
            for phase in phases:
                phase.plan(builder, gradients[group], weights.filters(group), target)
        # Last, because this may go on to change the weights.
        for group, source in enumerate(self._sources() if weights.learns else []):
            self.algorithm.weight_gradient(builder, source, gradients[group], weights, group)
        return [result]

    def _forward(self, target: Tensor, finish: Expression) -> None:
        for group, (source, view) in enumerate(zip(self._sources(), self._groups(target), strict=True)):
            self.algorithm.convolve(self.builder, source, self.weights.filters(group), view, finish)

    def _sources(self) -> list[Tensor]:
        return self._groups(self.builder.stored(self.source, self.algorithm.source_border))

    def _groups(self, tensor: Tensor) -> list[Tensor]:
        size = count_of(tensor.shape.channels, self.weights.groups)
        return [tensor.channels(first, size) for first in range(0, tensor.shape.channels, size)]
