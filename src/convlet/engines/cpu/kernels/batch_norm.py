"""The per-channel arithmetic of batch normalization. Every buffer is [padded channels]."""

from dataclasses import dataclass

from convlet.engines.cpu.jit.functions import maximum, sqrt
from convlet.engines.cpu.jit.indices import loop
from convlet.engines.cpu.jit.runtime import Work
from convlet.engines.cpu.jit.vectors import Vector, whole
from convlet.engines.cpu.kernels.base import Buffer, Kernel, Setting
from convlet.engines.cpu.kernels.sums import Partials


def normalized(x: Vector, mean: Vector, gain: Vector, offset: Vector) -> Vector:
    return (x - mean) * gain + offset


def centred(x: Vector, mean: Vector) -> Vector:
    return x - mean


def input_gradient(gradient: Vector, deviation: Vector, gain: Vector, slope: Vector, shift: Vector) -> Vector:
    """The output's gradient, less the parts that would move the batch's mean and variance."""
    return (gradient + (deviation * slope + shift)) * gain


@dataclass(frozen=True)
class Statistics:
    """What a layer normalizes with. `gain` is scale / sqrt(variance + epsilon)."""

    mean: Buffer
    variance: Buffer
    gain: Buffer
    scale: Buffer
    epsilon: float


@dataclass(frozen=True)
class Gain(Kernel):
    """From a given variance."""

    statistics: Statistics
    vectors: Setting
    lanes: int

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.statistics.gain,)

    def emit(self, work: Work) -> None:
        own = self.statistics
        for vector in loop(self.vectors.index):
            at = vector * self.lanes
            scale, variance = ((each.pointer + at).load(self.lanes) for each in (own.scale, own.variance))
            (own.gain.pointer + at).store(scale / sqrt(variance + own.epsilon))


@dataclass(frozen=True)
class BatchStatistics(Gain):
    """From the batch's moments, whose sums are also added to `running`, [2][channels] in float64."""

    moments: Partials
    pixels: Setting
    running: Buffer

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.statistics.mean, self.statistics.variance, self.statistics.gain, self.running

    def emit(self, work: Work) -> None:
        count = _count(work, self.pixels)
        for channel in self.moments.vectors():
            sums = [self.moments.total(work, term, channel) for term in range(2)]
            mean = sums[0] / count
            (self.statistics.mean.pointer + channel).store(mean)
            (self.statistics.variance.pointer + channel).store(maximum(sums[1] / count - mean * mean, 0.0))
            for term, total in enumerate(sums):
                cell = self.running.pointer + self.moments.place(term, channel)
                cell.store(cell.load(self.lanes) + total)
        super().emit(work)


@dataclass(frozen=True)
class NormalizationGradients(Kernel):
    """From the sums of g and of g * (x - mean): the learnables' gradients, and `input_gradient`'s terms."""

    offset_gradient: Buffer
    scale_gradient: Buffer
    slope: Buffer
    shift: Buffer
    sums: Partials
    pixels: Setting
    statistics: Statistics

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.offset_gradient, self.scale_gradient, self.slope, self.shift

    def emit(self, work: Work) -> None:
        count = _count(work, self.pixels)
        for channel in self.sums.vectors():
            plain, weighted = (self.sums.total(work, term, channel) for term in range(2))
            variance = (self.statistics.variance.pointer + channel).load(plain.lanes).to("double")
            variance += self.statistics.epsilon
            (self.offset_gradient.pointer + channel).store(plain)
            (self.scale_gradient.pointer + channel).store(weighted / sqrt(variance))
            (self.slope.pointer + channel).store(-weighted / (variance * count))
            (self.shift.pointer + channel).store(-plain / count)


def _count(work: Work, pixels: Setting) -> Vector:
    return whole(work.batch).to("double") * whole(pixels.index).to("double")
