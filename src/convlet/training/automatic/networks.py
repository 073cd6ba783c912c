"""The layers that the automatic recipe trains."""

import numpy as np

from convlet.layers import (
    BatchNormalization,
    Convolution2d,
    DepthConcatenation,
    Dropout,
    FullyConnected,
    GlobalAveragePooling2d,
    GlobalMaxPooling2d,
    ImageInput,
    Layer,
    MaxPooling2d,
    Regression,
    ReLU,
    Softmax,
)
from convlet.layers.initializers import Floats
from convlet.training.automatic.sizing import SMALL, Size

_WIDEST = 128
_LAST_MAP = 4 * 4  # a small image is pooled down to this many places, each with weights of its own
_LAST_LARGE_MAP = 16 * 16
_FULL_DETAIL = 256 * 256  # pixels; in a larger image, the first filters take strides


def fresh_body(size: Size) -> list[Layer]:
    """Convolutions that double in number as pools halve the map. No pool drops an odd row or column."""
    height, width, channels = size
    is_small, filters = height * width <= SMALL, 16 if channels == 1 or height * width > SMALL else 32
    layers: list[Layer] = [ImageInput(size)]
    stride = 2 if height * width > _FULL_DETAIL else 1
    while len(layers) == 1 or height * width > (_LAST_MAP if is_small else _LAST_LARGE_MAP):
        layers += [
            Convolution2d(3, filters, stride=stride, padding="same"),
            BatchNormalization(),
            ReLU(),
            MaxPooling2d(2, stride=2, padding="same"),
        ]
        height, width = -(-height // (2 * stride)), -(-width // (2 * stride))
        filters, stride = min(2 * filters, _WIDEST), 1
    if not is_small:
        layers += [Convolution2d(3, filters, padding="same"), BatchNormalization(), ReLU(name="features")]
        layers += _pooled("features")
    return [*layers, FullyConnected(_WIDEST), BatchNormalization(), ReLU()]


def head_body(features: str) -> list[Layer]:
    """What follows a frozen network. Standardized features let one learning rate suit any data."""
    standardize = BatchNormalization(scale_learn_rate_factor=0, offset_learn_rate_factor=0)
    return [*_pooled(features), standardize, Dropout(0.5)]


def ending(outputs: int, responses: Floats | None, initializer: str = "glorot") -> list[Layer]:
    """A regression learns standardized responses, and a fixed layer brings them back to the user's units."""
    dense = FullyConnected(outputs, weights_initializer=initializer)
    if responses is None:
        return [dense, Softmax()]
    spread, mean = responses.std(axis=0, dtype=np.float64), responses.mean(axis=0, dtype=np.float64)
    return [dense, BatchNormalization(scale=spread, offset=mean, name="units").frozen(), Regression()]


def _pooled(features: str) -> list[Layer]:
    """The mean tells what a picture is mostly of; the maximum keeps a small defect in a large frame."""
    return [
        GlobalAveragePooling2d(name="mean"),
        GlobalMaxPooling2d(name="maximum", inputs=(features,)),
        DepthConcatenation(name="pooled", inputs=("mean", "maximum")),
    ]
