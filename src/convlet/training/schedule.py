"""Which images and which learning rate each iteration gets. Both depend on its number alone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from convlet.engines.interface import Indices
from convlet.training.options import TrainingOptions

_BASE_ORDER, _EPOCH_ORDER, _STATISTICS_ORDER = range(1, 4)  # separate streams of random numbers
_WARM_SHARE = 0.3  # of the run, for which one-cycle climbs
_WARM_START = 0.04  # of the rate, from which it climbs


@dataclass(eq=False)
class Schedule:
    """The plan of a run over `count` images. Epochs and iterations count from 1."""

    options: TrainingOptions
    count: int

    def __post_init__(self) -> None:
        self.batch_size = min(self.options.mini_batch_size, self.count)
        self.iterations_per_epoch = self.count // self.batch_size
        epochs, iterations = self.options.max_epochs, self.options.max_iterations
        self.iterations = min(filter(None, [epochs and epochs * self.iterations_per_epoch, iterations]))
        self._latest: tuple[int, Indices] | None = None

    def epoch_of(self, iteration: int) -> int:
        return (iteration - 1) // self.iterations_per_epoch + 1

    def batches(self, first: int, steps: int) -> Indices:
        """The images of `steps` iterations from `first`, a row for each."""
        parts = []
        for epoch in range(self.epoch_of(first), self.epoch_of(first + steps - 1) + 1):
            if self._latest is None or self._latest[0] != epoch:
                self._latest = epoch, self._epoch_batches(epoch)
            start = first - 1 - (epoch - 1) * self.iterations_per_epoch
            parts.append(self._latest[1][max(start, 0) : start + steps])
        return np.concatenate(parts)

    def rates(self, first: int, steps: int) -> NDArray[np.float64]:
        shares = [self._rate_share(iteration) for iteration in range(first, first + steps)]
        return np.array([self.options.initial_learn_rate * share for share in shares])

    @cached_property
    def statistics_order(self) -> Indices:
        """Every image once, mixed whatever `shuffle` is. Batch-norm statistics use the first of them."""
        return self._random(_STATISTICS_ORDER).permutation(self.count)

    @cached_property
    def _base_order(self) -> Indices:
        if self.options.shuffle == "never":
            return np.arange(self.count)
        return self._random(_BASE_ORDER).permutation(self.count)

    def _epoch_batches(self, epoch: int) -> Indices:
        # Epochs go round one ring of images, so each starts with what the one before left over.
        # Shuffling only what follows those keeps an epoch independent of the earlier ones.
        used = self.iterations_per_epoch * self.batch_size
        order = np.roll(self._base_order, -((epoch - 1) * used % self.count))[:used]
        if self.options.shuffle == "every-epoch" and epoch > 1:
            self._random(_EPOCH_ORDER, epoch).shuffle(order[self.count - used :])
        return order.reshape(-1, self.batch_size)

    def _random(self, *stream: int) -> "np.random.Generator":
        return np.random.default_rng([*stream, self.options.seed])

    def _rate_share(self, iteration: int) -> float:
        options, done = self.options, (iteration - 1) / self.iterations
        match options.learn_rate_schedule:
            case "piecewise":
                assert options.learn_rate_drop_factor is not None and options.learn_rate_drop_period
                drops = (self.epoch_of(iteration) - 1) // options.learn_rate_drop_period
                return options.learn_rate_drop_factor**drops
            case "cosine":
                return _falling(done)
            case "one-cycle" if done < _WARM_SHARE:
                return _WARM_START + (1 - _WARM_START) * done / _WARM_SHARE
            case "one-cycle":
                return _falling((done - _WARM_SHARE) / (1 - _WARM_SHARE))
        return 1.0


def _falling(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2
