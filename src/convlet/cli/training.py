"""The commands that train."""

import signal
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import convlet as cl
from convlet.cli import sources
from convlet.cli.flags import Flags, with_flags
from convlet.cli.output import Json, print_json
from convlet.data.wording import printable
from convlet.formats.native import check_writable
from convlet.training.progress import say
from convlet.training.signals import TERMINATED

Output = Parameter(name=["--output", "-o"], help="Where to save the model, such as model.safetensors.")

_LOOKED_AT = 16  # images that decide a built-in network's input
_LARGEST_KEPT = 96 * 96  # pixels; larger pictures are shrunk to the network's usual size


def demo(*, output: Annotated[Path | None, Output] = None, json: Json = False) -> int:
    """Train a digit network on synthetic digits, offline, and print its accuracy."""
    if output:
        check_writable(output)
    say("Drawing 10,000 synthetic digits from fonts.")
    training, test = cl.datasets.digits()
    options = cl.TrainingOptions(
        "sgdm", max_epochs=8, learn_rate_schedule="one-cycle", initial_learn_rate=0.05
    )
    net = cl.train_network(training, cl.architectures.digits(), options)
    if output:
        net.save(output)
    figures = net.evaluate(test).figures()
    if json:
        print_json(figures)
    else:
        print(f"Accuracy: {figures['accuracy']:.2%} on {figures['images']:,} test digits")
    return _status(net)


def train(
    data: Path,
    /,
    *,
    network: Annotated[str, Parameter(help=sources.HELP)],
    output: Annotated[Path, Output],
    input_size: sources.Size | None = None,
    json: Json = False,
    flags: Annotated[Flags | None, Parameter(name="*")] = None,
) -> int:
    """Train a network on labelled images, and save it.

    Parameters
    ----------
    data
        A folder or zip with a subfolder of images for each class.
    input_size
        HEIGHT WIDTH CHANNELS, for a built-in network. By default, that of small images that share a size.
    """
    check_writable(output)
    images = cl.ImageDatastore(data)
    source = sources.open_source(network, input_size, partial(_fitted_size, images))
    try:
        net = cl.train_network(images, source.layers, with_flags(source.options, flags))
    except cl.TrainingError as problem:
        snapshot = output.with_suffix(".last-good.safetensors")  # beside a good model, never over it
        problem.network.save(snapshot)
        raise cl.TrainingError(f"{problem} It is saved as {snapshot}.") from None
    net.save(output)
    assert net.history is not None
    if json:
        print_json({"model": str(output), "iterations": len(net.history), **net.history.outcome})
    else:
        print(printable(f"Saved {output} after {len(net.history):,} iterations: {net.history.stop_reason}."))
    return _status(net)


def _fitted_size(images: cl.ImageDatastore, usual: sources.Size) -> sources.Size:
    """Keep the images' colours, and their size if it is small and uniform."""
    step = -(-len(images) // _LOOKED_AT)
    shapes = [images.read(position).shape for position in range(0, len(images), step)]
    (height, width), *others = {shape[:2] for shape in shapes}
    if others or height * width > _LARGEST_KEPT or min(height, width) < 8:  # three pools need eight pixels
        height, width = usual[:2]
    return height, width, max(shape[2] for shape in shapes)


def _status(net: cl.Network) -> int:
    """Ctrl-C is a way to finish, but whoever sent SIGTERM should learn that the run is incomplete."""
    return 128 + signal.SIGTERM if net.history and net.history.stop_reason == TERMINATED else 0
