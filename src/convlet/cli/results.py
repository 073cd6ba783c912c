"""The commands that use a network."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import convlet as cl
from convlet.analysis.tables import aligned, listed
from convlet.cli import sources
from convlet.cli.output import Csv, Json, print_csv, print_json
from convlet.data.wording import printable
from convlet.training.progress import say

ModelPath = Annotated[Path, Parameter(help="A saved model.")]
Threads = Annotated[int | None, Parameter(help="The most threads to use; by default, one for each core.")]


def classify(
    model: ModelPath, files: list[Path], /, *, json: Json = False, csv: Csv = False, threads: Threads = None
) -> int:
    """Print the label of each image, or for regression its responses.

    Parameters
    ----------
    files
        Image files, folders or zips.
    """
    net = cl.load(model, threads=threads)
    rows = net.results(files)
    responses = range(1, net.model.graph.output.shape.size + 1)
    columns = [f"response {n}" for n in responses] if net.classes is None else ["label", "confidence"]
    if json:
        print_json(
            [{**row._asdict(), "scores": None if row.scores is None else row.scores.tolist()} for row in rows]
        )
    elif csv:
        print_csv(
            [
                ["path", *columns, "status"],
                *([row.path, *_answer(row, len(columns)), row.status] for row in rows),
            ]
        )
    elif lines := [
        [row.path, *map(_rounded, _answer(row, len(columns)))] for row in rows if row.status == "ok"
    ]:
        print(aligned(lines, left=1 if net.classes is None else 2))
    failures = [row for row in rows if row.status != "ok"]
    for row in failures:
        say(f"convlet: Cannot use {row.path}: {row.reason}")
    return 1 if failures else 0


def _answer(row: cl.Result, width: int) -> list[Any]:
    if row.scores is None:
        return [None] * width
    return list(row.scores) if row.label is None else [row.label, row.scores.max()]


def _rounded(value: Any) -> Any:
    return f"{value:#.4g}" if isinstance(value, np.floating) else value


def evaluate(
    model: ModelPath, data: Path, /, *, json: Json = False, csv: Csv = False, threads: Threads = None
) -> None:
    """Print how well a model does on labelled images.

    Parameters
    ----------
    data
        A folder or zip with a subfolder of images for each class, or a CSV table of files and labels.
    """
    evaluation = cl.load(model, threads=threads).evaluate(data)
    if json:
        print_json(evaluation.figures())
    elif csv:
        print_csv(evaluation.table())
    else:
        print(evaluation)


def export(
    model: ModelPath,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    pixels: Literal["uint8", "uint16", "float32"] | None = None,
    any_size: bool = True,
) -> None:
    """Write a model as an ONNX file that takes raw pixels, once ONNX Runtime has given the same scores.

    Parameters
    ----------
    output
        Where to write it, such as model.onnx.
    pixels
        The input's type. By default uint8, unless the network learned from floats far above 1.
    any_size
        Whether the file crops, resizes and converts colours.
    """
    cl.load(model).export_onnx(output, pixels=pixels, any_size=any_size)
    print(printable(f"Saved {output}. ONNX Runtime gives the same scores as Convlet."))


def summary(
    network: Annotated[str, Parameter(help=sources.HELP)],
    /,
    *,
    input_size: sources.Size | None = None,
    outputs: int = 10,
    json: Json = False,
) -> None:
    """Print a network's layers, with their sizes, learnables, arithmetic and memory.

    Parameters
    ----------
    input_size
        HEIGHT WIDTH CHANNELS, for a built-in or pretrained network.
    outputs
        The number of classes, where the layers leave that to the data.
    """
    layers, options, _ = sources.open_source(network, input_size)
    sizes = cl.analyze_network(
        layers, outputs=outputs, mini_batch_size=options.mini_batch_size, verbose=not json
    )
    classes = layers.classes if isinstance(layers, cl.Network) else None
    if json:
        print_json({**asdict(sizes), "classes": None if classes is None else classes.tolist()})
    elif classes is not None:
        print(f"Classes: {listed(classes)}")
