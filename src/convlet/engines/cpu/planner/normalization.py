"""Plans the normalization layers, forward and backward."""

from convlet.engines.cpu.jit.functions import exp, log
from convlet.engines.cpu.jit.vectors import Vector, where
from convlet.engines.cpu.kernels import batch_norm
from convlet.engines.cpu.kernels.base import Buffer
from convlet.engines.cpu.kernels.batch_norm import BatchStatistics, Gain, NormalizationGradients
from convlet.engines.cpu.kernels.expressions import ChannelWindow, PerChannel, formula, times
from convlet.engines.cpu.kernels.tensor import Expression
from convlet.engines.cpu.planner.builder import Builder, Flow, Mode
from convlet.engines.cpu.planner.pooling import max_pooling
from convlet.graph import Node
from convlet.layers import BatchNormalization, CrossChannelNormalization, Layer


def uses_batch_statistics(layer: Layer, mode: Mode) -> bool:
    return isinstance(layer, BatchNormalization) and mode is not Mode.PREDICT and not layer.keep_statistics


def batch_normalization(builder: Builder, node: Node, source: Expression, pool: Node | None = None) -> Flow:
    """A max `pool` that follows is taken first, which is the same, since each channel only rises or falls.

    It then needs no statistics and finds its input in cache, and most other passes shrink with it.
    """
    assert isinstance(node.layer, BatchNormalization)
    epsilon, channels = node.layer.epsilon, builder.target.padded(node.shape.channels)
    pixels, measured = node.shape.height * node.shape.width, uses_batch_statistics(node.layer, builder.mode)
    scale, offset = builder.parameter(node, "scale"), builder.parameter(node, "offset")
    if measured:
        source = builder.stored(source)
        mean, variance, gain = Buffer(channels), Buffer(channels), Buffer(channels)
        running = builder.weights.running_moments(node)
        builder.run(BatchStatistics(mean, variance, running, builder.moments(source), pixels), together=True)
        builder.run(Gain(gain, scale.values, variance, epsilon, channels), together=True)
    else:
        mean, variance = (
            builder.parameter(node, role).values for role in ("trained_mean", "trained_variance")
        )
        gain = builder.derive(
            scale, "gain", channels, lambda into: Gain(into, scale.values, variance, epsilon, channels)
        )
    picked = _extremes(builder, node, pool, source) if pool else Flow(source, lambda gradient: [gradient])

    def per_channel(*buffers: Buffer) -> list[Expression]:
        return [PerChannel(node.shape, buffer) for buffer in buffers]

    def backward(gradient: Expression) -> list[Expression]:
        slope, shift = Buffer(channels), Buffer(channels)
        if measured or scale.learns or offset.learns:
            gradient = builder.bounded(gradient)
            sums = builder.sums(gradient, None, formula(batch_norm.centred, picked.value, *per_channel(mean)))
            outputs = offset.gradient, scale.gradient, slope, shift
            builder.run(NormalizationGradients(*outputs, sums, variance, epsilon, pixels), together=True)
        (gradient,) = picked.backward(gradient)
        if not measured:
            return [formula(times, gradient, *per_channel(gain))]
        deviation = formula(batch_norm.centred, source, *per_channel(mean))
        return [formula(batch_norm.input_gradient, gradient, deviation, *per_channel(gain, slope, shift))]

    return Flow(
        formula(batch_norm.normalized, picked.value, *per_channel(mean, gain, offset.values)), backward
    )


def _signed(x: Vector, scale: Vector) -> Vector:
    return x * where(scale < 0, -1.0, 1.0)


def _extremes(builder: Builder, node: Node, pool: Node, source: Expression) -> Flow:
    """Each pool's largest value, or its smallest where the scale is negative."""
    scale = builder.per_channel(node, "scale")
    largest = max_pooling(builder, pool, formula(_signed, source, scale))
    return Flow(formula(_signed, builder.stored(largest.value), scale), largest.backward)


def _base(squares: Vector, k: float, weight: float) -> Vector:
    return squares * weight + k


def _over_power(x: Vector, base: Vector, power: float) -> Vector:
    return x * exp(log(base) * -power)


def _less_neighbours(direct: Vector, x: Vector, neighbours: Vector, weight: float) -> Vector:
    return direct - x * neighbours * weight


def cross_channel_normalization(builder: Builder, node: Node, source: Expression) -> Flow:
    layer = node.layer
    assert isinstance(layer, CrossChannelNormalization)
    x, weight, distances = builder.stored(source), layer.alpha / layer.window_channel_size, layer.neighbours
    squares = ChannelWindow(node.shape, builder.stored(formula(times, x, x)), distances)
    base = builder.stored(formula(_base, squares, layer.k, weight))

    def backward(gradient: Expression) -> list[Expression]:
        gradient = builder.stored(gradient)
        pull = builder.stored(formula(_over_power, formula(times, gradient, x), base, layer.beta + 1))
        neighbours = ChannelWindow(node.shape, pull, range(-distances[-1], 1 - distances[0]))
        direct = formula(_over_power, gradient, base, layer.beta)
        return [formula(_less_neighbours, direct, x, neighbours, 2 * layer.beta * weight)]

    return Flow(builder.stored(formula(_over_power, x, base, layer.beta)), backward)
