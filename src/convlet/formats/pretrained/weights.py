"""ImageNet weights for the well-known networks, from timm's safetensors files."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from convlet.errors import ModelFileError
from convlet.formats.pretrained.architectures import architecture, known_name
from convlet.graph import Graph
from convlet.layers.base import TORCH_NAMES
from convlet.layers.geometry import dimensions
from convlet.layers.initializers import Floats
from convlet.model import Model

_REPOSITORIES_AND_MEGABYTES = {
    "resnet18": ("timm/resnet18.tv_in1k", 47),
    "resnet50": ("timm/resnet50.a1_in1k", 102),
    "mobilenetv2": ("timm/mobilenetv2_100.ra_in1k", 14),
    "mobilenetv3-small": ("timm/mobilenetv3_small_100.lamb_in1k", 10),
}
_FILE = "model.safetensors"
_CLASSES = 1000
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def pretrained_model(
    name: str,
    *,
    weights: str | os.PathLike[str] | None = None,
    input_size: tuple[int, ...] = (224, 224, 3),
    report: Callable[[str], None] = print,
) -> Model:
    """A network trained on ImageNet, whose classes are numbered from 0.

    `weights` is a local file in timm's format. Without one, the file comes from the Hugging Face
    cache, or is downloaded into it once `report` has been told.
    """
    name = known_name(name)
    graph = Graph.build(architecture(name, input_size, _CLASSES))
    path = _fetch(name, report) if weights is None else Path(weights).expanduser()
    stored = _read(path)
    # The file is for colour pictures, and may have been tuned to other classes.
    classes = stored.get(f"{graph.output.inputs[0]}_bias", np.empty(0)).size or _CLASSES
    colour = Graph.build(architecture(name, (*graph.input.shape[:2], 3), classes))
    try:
        arrays = _arrange(colour, stored)
    except ModelFileError as problem:
        raise ModelFileError(
            f"{path} does not hold timm's {name} weights: {problem}. Use {_FILE} from {_page(name)}."
        ) from None
    model = Model(colour, arrays, np.arange(classes))
    if graph.input.shape.channels == 3:
        return model
    return _for_channels(model, Graph.build(architecture(name, input_size, classes)))


def _page(name: str) -> str:
    return f"https://huggingface.co/{_REPOSITORIES_AND_MEGABYTES[name][0]}"


def _fetch(name: str, report: Callable[[str], None]) -> Path:
    import huggingface_hub

    repository, megabytes = _REPOSITORIES_AND_MEGABYTES[name]
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    report(f"Downloading the {name} weights ({megabytes} MB) from {_page(name)}. They are kept for later.")
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except Exception as problem:  # the hub, its HTTP client and the disk share no base class
        raise ModelFileError(
            f"The {name} weights could not be downloaded ({type(problem).__name__}). Check the connection, "
            f"or fetch {_FILE} from {_page(name)} elsewhere and give its path as weights=."
        ) from problem


def _read(path: Path) -> dict[str, Floats]:
    try:
        stored = safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as problem:
        raise ModelFileError(
            f"{path} cannot be read as safetensors weights ({problem}). Check the path, or fetch it again."
        ) from None
    return {
        key.replace(".", "_"): array.astype(np.float32, copy=False)
        for key, array in stored.items()
        if not key.endswith("num_batches_tracked")
    }


def _arrange(graph: Graph, stored: dict[str, Floats]) -> dict[str, Floats]:
    """Move every stored array to its layer, in Convlet's layout."""
    first, *others = graph.nodes
    arrays = {f"{first.name}.mean": _MEAN.copy(), f"{first.name}.standard_deviation": _DEVIATION.copy()}
    for node in others:
        for key, parameter in node.parameters.items():
            source = f"{node.name}_{TORCH_NAMES[parameter.role]}"
            if source not in stored:
                raise ModelFileError(f"{source} is missing")
            array = stored.pop(source)
            if array.ndim == 4:  # timm writes some dense layers as 1 x 1 convolutions
                dense = len(parameter.shape) == 2 and array.shape[2:] == (1, 1)
                array = array[:, :, 0, 0] if dense else array.transpose(2, 3, 1, 0)
            if array.shape != parameter.shape:
                raise ModelFileError(
                    f"{source} is {dimensions(array.shape)}, not {dimensions(parameter.shape)}"
                )
            if not np.isfinite(array).all():
                raise ModelFileError(f"{source} holds NaN or infinity")
            arrays[key] = np.ascontiguousarray(array)
    if stored:
        raise ModelFileError(f"no layer takes its {min(stored)}")
    return arrays


def _for_channels(colour: Model, graph: Graph) -> Model:
    """The colour model behind a mixing of channels, which is folded into its first convolution.

    Channels play red, green and blue in turn. A colour is the mean of its channels, or of all if it has none.
    """
    image, convolution, norm = (node.name for node in graph.nodes[:3])
    channels = graph.input.shape.channels
    plays = np.arange(channels) % 3 == np.arange(3)[:, None]
    plays[channels:] = True
    mixing = (plays / plays.sum(axis=1, keepdims=True)).astype(np.float32)

    arrays = dict(colour.weights)
    filters, mean, deviation = arrays[f"{convolution}.weights"], _MEAN.mean(), _DEVIATION.mean()
    arrays[f"{image}.mean"] = np.full(channels, mean)
    arrays[f"{image}.standard_deviation"] = np.full(channels, deviation)
    mixed = np.einsum("hwcf,c,cn->hwnf", filters, deviation / _DEVIATION, mixing)
    arrays[f"{convolution}.weights"] = np.ascontiguousarray(mixed)
    # One mean for three leaves a constant on each filter, which the batch norm takes up.
    constant = np.einsum("hwcf,c->f", filters, (mean - _MEAN) / _DEVIATION)
    arrays[f"{norm}.trained_mean"] = arrays[f"{norm}.trained_mean"] - constant
    return Model(graph, arrays, colour.classes)
