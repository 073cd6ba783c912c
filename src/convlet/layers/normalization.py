"""Layers that rescale activations by their own statistics."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from convlet.checks import LEAST_DIVISOR
from convlet.layers.base import Layer, Parameter
from convlet.layers.geometry import Shape


@dataclass(frozen=True, repr=False, kw_only=True)
class BatchNormalization(Layer):
    """scale * (x - mean) / sqrt(variance + epsilon) + offset, for each channel.

    Training uses each batch's own mean and variance, unless `keep_statistics` holds the trained ones.
    """

    epsilon: float = 1e-5
    scale: Any = field(default=None, compare=False)
    offset: Any = field(default=None, compare=False)
    trained_mean: Any = field(default=None, compare=False)
    trained_variance: Any = field(default=None, compare=False)
    keep_statistics: bool = False
    scale_learn_rate_factor: float = 1.0
    offset_learn_rate_factor: float = 1.0
    scale_l2_factor: float = 1.0
    offset_l2_factor: float = 1.0

    stem = "batchnorm"

    def _check(self) -> None:
        self._check_number("epsilon", least=LEAST_DIVISOR)
        self._check_flag("keep_statistics")
        self._check_initial("scale", "offset", "trained_mean", "trained_variance")
        if isinstance(self.trained_variance, np.ndarray) and (self.trained_variance < 0).any():
            raise self._refusal("trained_variance", "0 or more")

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        def parameter(role: str, default: str, *factors: float) -> Parameter:
            initial = default if getattr(self, role) is None else getattr(self, role)
            return Parameter(role, (shape.channels,), initial, bool(factors), *factors)  # type: ignore[arg-type]

        return (
            parameter("scale", "ones", self.scale_learn_rate_factor, self.scale_l2_factor),
            parameter("offset", "zeros", self.offset_learn_rate_factor, self.offset_l2_factor),
            parameter("trained_mean", "zeros"),
            parameter("trained_variance", "ones"),
        )

    def frozen(self) -> Self:
        return replace(super().frozen(), keep_statistics=True)


@dataclass(frozen=True, repr=False)
class CrossChannelNormalization(Layer):
    """x / (k + alpha * mean square) ** beta, over a window of channels. An even window leans forward."""

    window_channel_size: int
    _: KW_ONLY
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 2.0

    stem = "crossnorm"

    def _check(self) -> None:
        self._check_whole("window_channel_size")
        if self.window_channel_size > 16:
            raise self._refusal("window_channel_size", "16 or less")
        self._check_number("alpha", least=0)
        self._check_number("beta", above=0)
        self._check_number("k", least=LEAST_DIVISOR)

    @property
    def neighbours(self) -> range:
        """The channels in the window, relative to the one being normalized."""
        return range(-((self.window_channel_size - 1) // 2), self.window_channel_size // 2 + 1)
