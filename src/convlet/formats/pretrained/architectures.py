"""Well-known networks as lists of layers. A layer with weights has timm's name for it, with _ for dots."""

from collections.abc import Callable, Sequence
from functools import partial

from convlet.checks import suggestion
from convlet.errors import OptionError
from convlet.layers import (
    BatchNormalization,
    ClippedReLU,
    Convolution2d,
    FullyConnected,
    GlobalAveragePooling2d,
    GroupedConvolution2d,
    HardSigmoid,
    HardSwish,
    ImageInput,
    Layer,
    MaxPooling2d,
    Multiplication,
    ReLU,
    Residual,
    Softmax,
)

Activation = Callable[..., Layer]

_RELU6 = partial(ClippedReLU, 6)


def architecture(
    name: str, input_size: tuple[int, ...] = (224, 224, 3), classes: int | None = None
) -> list[Layer]:
    """The layers of a well-known network, untrained. With no `classes`, the data gives their number."""
    body, head = _BODIES_AND_HEADS[known_name(name)]
    return [ImageInput(input_size), *body(), FullyConnected(classes, name=head), Softmax()]


def known_name(name: str) -> str:
    if not isinstance(name, str) or name.lower() not in NAMES:
        raise OptionError(f"There is no pretrained network called {name!r}. {suggestion(name, NAMES)}")
    return name.lower()


def _unit(name: str, norm: str, size: int, filters: int | None, stride: int = 1) -> list[Layer]:
    """A convolution and its batch norm. With no number of `filters`, it is channel-wise."""
    kind = (
        partial(Convolution2d, size, filters)
        if filters
        else partial(GroupedConvolution2d, size, 1, "channel-wise")
    )
    return [
        kind(stride=stride, padding=size // 2, bias=False, weights_initializer="he", name=name),
        BatchNormalization(name=norm),
    ]


def _resnet(depths: Sequence[int], bottleneck: bool) -> list[Layer]:
    layers = [*_unit("conv1", "bn1", 7, 64, stride=2), ReLU(), MaxPooling2d(3, stride=2, padding=1)]
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        for block in range(depth):
            name, stride = f"layer{stage + 1}_{block}", 2 if stage and not block else 1
            plan = [(3, width, stride), (3, width, 1)]
            if bottleneck:
                plan = [(1, width, 1), (3, width, stride), (1, 4 * width, 1)]
            branch: list[Layer] = []
            for step, settings in enumerate(plan, 1):
                branch += [*_unit(f"{name}_conv{step}", f"{name}_bn{step}", *settings), ReLU()]
            filters, shortcut = plan[-1][1], []
            if filters != channels:
                shortcut = _unit(f"{name}_downsample_0", f"{name}_downsample_1", 1, filters, stride)
            layers += [Residual(branch[:-1], shortcut), ReLU(name=name)]
            channels = filters
    return [*layers, GlobalAveragePooling2d(name="pool")]


def _squeeze_and_excite(name: str, source: str, channels: int, squeezed: int) -> list[Layer]:
    return [
        GlobalAveragePooling2d(),
        FullyConnected(squeezed, name=f"{name}_conv_reduce"),
        ReLU(),
        FullyConnected(channels, name=f"{name}_conv_expand"),
        HardSigmoid(name=f"{name}_gate"),
        Multiplication(inputs=(source, f"{name}_gate")),
    ]


# Filter size, expanded channels, squeezed channels (0 for none), output channels, activation.
_Block = tuple[int, int, int, int, Activation]


def _inverted_block(name: str, channels: int, stride: int, block: _Block) -> list[Layer]:
    size, expanded, squeezed, filters, activation = block
    norms = (f"{name}_bn{number}" for number in (1, 2, 3))
    layers: list[Layer] = []
    if expanded != channels:
        layers += [*_unit(f"{name}_conv_pw", next(norms), 1, expanded), activation()]
    projection = f"{name}_conv_pwl" if layers else f"{name}_conv_pw"
    layers += [*_unit(f"{name}_conv_dw", next(norms), size, None, stride), activation(name=f"{name}_act")]
    if squeezed:
        layers += _squeeze_and_excite(f"{name}_se", f"{name}_act", expanded, squeezed)
    layers += _unit(projection, next(norms), 1, filters)
    return [Residual(layers, name=name)] if stride == 1 and filters == channels else layers


def _mobilenet(
    channels: int, activation: Activation, stages: Sequence[tuple[int, list[_Block]]]
) -> list[Layer]:
    """A stem of `channels`, then stages: the stride of the first block, and the blocks."""
    layers = [*_unit("conv_stem", "bn1", 3, channels, stride=2), activation()]
    for stage, (stride, blocks) in enumerate(stages):
        for number, block in enumerate(blocks):
            layers += _inverted_block(f"blocks_{stage}_{number}", channels, 1 if number else stride, block)
            channels = block[3]
    return layers


def _mobilenet_v2() -> list[Layer]:
    def stage(stride: int, channels: int, filters: int, depth: int) -> tuple[int, list[_Block]]:
        return stride, [(3, 6 * width, 0, filters, _RELU6) for width in [channels] + [filters] * (depth - 1)]

    stages: list[tuple[int, list[_Block]]] = [
        (1, [(3, 32, 0, 16, _RELU6)]),
        stage(2, 16, 24, depth=2),
        stage(2, 24, 32, depth=3),
        stage(2, 32, 64, depth=4),
        stage(1, 64, 96, depth=3),
        stage(2, 96, 160, depth=3),
        stage(1, 160, 320, depth=1),
    ]
    return [
        *_mobilenet(32, _RELU6, stages),
        *_unit("conv_head", "bn2", 1, 1280),
        _RELU6(),
        GlobalAveragePooling2d(name="pool"),
    ]


def _mobilenet_v3_small() -> list[Layer]:
    stages: list[tuple[int, list[_Block]]] = [
        (2, [(3, 16, 8, 16, ReLU)]),
        (2, [(3, 72, 0, 24, ReLU), (3, 88, 0, 24, ReLU)]),
        (2, [(5, 96, 24, 40, HardSwish), (5, 240, 64, 40, HardSwish), (5, 240, 64, 40, HardSwish)]),
        (1, [(5, 120, 32, 48, HardSwish), (5, 144, 40, 48, HardSwish)]),
        (2, [(5, 288, 72, 96, HardSwish), (5, 576, 144, 96, HardSwish), (5, 576, 144, 96, HardSwish)]),
    ]
    return [
        *_mobilenet(16, HardSwish, stages),
        *_unit("blocks_5_0_conv", "blocks_5_0_bn1", 1, 576),
        HardSwish(),
        GlobalAveragePooling2d(name="pool"),
        FullyConnected(1024, name="conv_head"),
        HardSwish(),
    ]


_BODIES_AND_HEADS: dict[str, tuple[Callable[[], list[Layer]], str]] = {
    "resnet18": (partial(_resnet, (2, 2, 2, 2), bottleneck=False), "fc"),
    "resnet50": (partial(_resnet, (3, 4, 6, 3), bottleneck=True), "fc"),
    "mobilenetv2": (_mobilenet_v2, "classifier"),
    "mobilenetv3-small": (_mobilenet_v3_small, "classifier"),
}
NAMES = tuple(_BODIES_AND_HEADS)
