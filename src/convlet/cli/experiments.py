"""The commands that check data, choose a threshold, and weigh networks against each other."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import convlet as cl
from convlet.cli import sources
from convlet.cli.flags import Flags, given_flags
from convlet.cli.output import Csv, Json, print_json, print_results
from convlet.cli.results import LabelledData, ModelPath, Threads, held_out_part
from convlet.cli.training import Output, fitted_size
from convlet.data import as_datastore
from convlet.data.wording import printable
from convlet.experiments import Start
from convlet.formats import pretrained
from convlet.formats.native import check_writable
from convlet.training.progress import say


def check(data: Path, /, *, json: Json = False) -> int:
    """Decode every image, and report classes, sizes, depths, unreadable files, duplicates and conflicts.

    Parameters
    ----------
    data
        A folder, a zip or a CSV table.
    """
    findings = as_datastore(data, regression=None).check()
    if json:
        print_json(findings.figures())
    else:
        print(findings)
    return 0 if findings.ok else 1


def cross_validate(
    data: LabelledData,
    /,
    *,
    network: Annotated[
        list[str] | None, Parameter(help=f"{sources.HELP} Repeat it to compare several.")
    ] = None,
    folds: int = 5,
    input_size: sources.Size | None = None,
    json: Json = False,
    csv: Csv = False,
    flags: Annotated[Flags | None, Parameter(name="*")] = None,
) -> None:
    """Score every image with networks that were trained without it, or the rest of its group.

    Parameters
    ----------
    folds
        The number of parts, each of which is held out once. --seed decides them.
    input_size
        HEIGHT WIDTH CHANNELS, for a built-in network.
    """
    given, images = given_flags(flags), as_datastore(data, regression=None)
    if "train" in images.parts:
        say("Using the train part alone.")
        images = images.parts["train"]
    starts: dict[str, Start] = {} if network else {"automatic": None}
    options = {name: cl.TrainingOptions(**given) for name in starts}
    for name in network or ():
        if name.lower() in pretrained.NAMES:
            if input_size:
                raise cl.OptionError(f"The input size of {name} is chosen here. Leave --input-size out.")
            starts[name], options[name] = name, cl.TrainingOptions(**given)
        else:
            source = sources.open_source(name, input_size, partial(fitted_size, images))
            starts[name], options[name] = source.layers, source.options.replace(**given)
    print_results(cl.cross_validate(images, starts, options, folds, seed=given.get("seed", 0)), json, csv)


def compare(
    old: ModelPath,
    new: ModelPath,
    data: LabelledData,
    /,
    *,
    json: Json = False,
    csv: Csv = False,
    threads: Threads = None,
) -> None:
    """Print the difference between two models on the same images, and the answers that changed."""
    first, second = (cl.load(path, threads=threads) for path in (old, new))
    print_results(cl.compare(first, second, held_out_part(data, second, "test", "validation")), json, csv)


def threshold(
    model: ModelPath,
    data: LabelledData,
    /,
    *,
    positive: str,
    recall: float,
    output: Annotated[Path, Output],
    json: Json = False,
    threads: Threads = None,
) -> None:
    """Save a model that finds a given share of one class, with the fewest false rejects.

    Parameters
    ----------
    positive
        The class that must not be missed.
    recall
        The share of it to find, such as 0.95.
    """
    check_writable(output)
    net = cl.load(model, threads=threads)
    net = net.with_threshold(held_out_part(data, net, "validation"), positive=positive, recall=recall)
    net.save(output)
    assert net.threshold is not None
    if json:
        print_json({"model": str(output), **asdict(net.threshold)})
    else:
        print(net.threshold, printable(f"Saved {output}."), sep="\n")
