"""The per-channel arithmetic of batch normalization. Every buffer is [padded channels]."""

from collections.abc import Iterator
from dataclasses import dataclass

from convlet.engines.cpu.jit.emitter import current
from convlet.engines.cpu.jit.functions import maximum, sqrt
from convlet.engines.cpu.jit.indices import Int, pieces
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import Vector, whole
from convlet.engines.cpu.kernels.base import Buffer, Kernel
from convlet.engines.cpu.kernels.sweeps import Partials


def normalized(x: Vector, mean: Vector, gain: Vector, offset: Vector) -> Vector:
    return (x - mean) * gain + offset


def centred(x: Vector, mean: Vector) -> Vector:
    return x - mean


def input_gradient(gradient: Vector, deviation: Vector, gain: Vector, slope: Vector, shift: Vector) -> Vector:
    """The output's gradient, less the parts that would move the batch's mean and variance."""
    return (gradient + (deviation * slope + shift)) * gain


def _vectors(channels: int) -> Iterator[tuple[Int, int]]:
    return pieces(channels, current().target.lanes)


@dataclass(frozen=True)
class BatchStatistics(Kernel):
    """The batch's mean and variance. Their sums also go to `running`, [2][channels] in float64."""

    mean: Buffer
    variance: Buffer
    running: Buffer
    moments: Partials
    pixels: int

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.mean, self.variance, self.running

    def emit(self, work: Work) -> None:
        count = whole(work.batch).to("double") * self.pixels
        for channel, lanes in _vectors(self.moments.channels):
            sums = [self.moments.total(work, term, channel, lanes) for term in range(2)]
            mean = sums[0] / count
            (self.mean.pointer + channel).store(mean)
            (self.variance.pointer + channel).store(maximum(sums[1] / count - mean * mean, 0.0))
            for term, total in enumerate(sums):
                cell = self.running.pointer + (term * self.moments.channels + channel)
                cell.store(cell.load(lanes) + total)


@dataclass(frozen=True)
class Gain(Kernel):
    """scale / sqrt(variance + epsilon)."""

    gain: Buffer
    scale: Buffer
    variance: Buffer
    epsilon: float
    channels: int

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.gain,)

    def emit(self, work: Work) -> None:
        for channel, lanes in _vectors(self.channels):
            scale, variance = ((each.pointer + channel).load(lanes) for each in (self.scale, self.variance))
            (self.gain.pointer + channel).store(scale / sqrt(variance + self.epsilon))


@dataclass(frozen=True)
class NormalizationGradients(Kernel):
    """From the sums of g and of g * (x - mean): the learnables' gradients, and `input_gradient`'s terms."""

    offset_gradient: Buffer
    scale_gradient: Buffer
    slope: Buffer
    shift: Buffer
    sums: Partials
    variance: Buffer
    epsilon: float
    pixels: int

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.offset_gradient, self.scale_gradient, self.slope, self.shift

    def emit(self, work: Work) -> None:
        count = whole(work.batch).to("double") * self.pixels
        for channel, lanes in _vectors(self.sums.channels):
            plain, weighted = (self.sums.total(work, term, channel, lanes) for term in range(2))
            variance = (self.variance.pointer + channel).load(lanes).to("double") + self.epsilon
            (self.offset_gradient.pointer + channel).store(plain)
            (self.scale_gradient.pointer + channel).store(weighted / sqrt(variance))
            (self.slope.pointer + channel).store(-weighted / (variance * count))
            (self.shift.pointer + channel).store(-plain / count)
