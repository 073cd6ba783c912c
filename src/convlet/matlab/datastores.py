"""The functions that handle data. The images are not at hand, so these record what is done to them."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convlet.matlab.toolbox import completed, named
from convlet.matlab.values import (
    Data,
    Division,
    Invocation,
    Spread,
    Unknown,
    Value,
    altered,
    joined_data,
    unknowns,
)

# Code that brings 8-bit pixels to fractions of full scale.
TO_FRACTIONS = re.compile(r"\b(im2double|im2single|mat2gray|rescale)\b|/\s*255\b")

_ABOUT_DATA = """
    analyzenetwork cvpartition dir disp exist fileparts filesep find fullfile isempty isfield isfile isfolder
    matlabroot mfilename ndims plot pwd randi randperm summary tempdir toolboxdir uigetdir uigetfile
"""


def _fact(call: Invocation) -> Unknown:
    """Something that is not images, though it may be measured from them."""
    first = next(iter(unknowns(call.arguments)), None)
    own = f"line {call.node.line} calls {call.name}, which Convlet does not run"
    return Unknown(first.reason if first else own)


def _read(call: Invocation) -> Unknown:
    data = Data(call.node, is_8_bit=call.name.lower() in ("imagedatastore", "imread"))
    if any(isinstance(word, str) and word.lower() == "readfcn" for word in call.arguments):
        data = replace(data, changes=(call.statement,))
    return Unknown(f"it comes from the data that line {call.node.line} reads", data=data)


def _data(call: Invocation, *values: Value) -> Unknown:
    first = next(iter(unknowns(values)), _fact(call))
    return Unknown(first.reason, data=joined_data(values) or Data(call.node))


def _split(call: Invocation) -> Spread:
    datastore, *rest = call.arguments
    words = [
        completed(it, ["randomized", "include", "exclude"]) if isinstance(it, str) else None for it in rest
    ]
    parts = tuple(rest[: next((position for position, word in enumerate(words) if word), None)])
    source = _data(call, datastore)
    data = altered(source.data, call.statement) if {"include", "exclude"} & set(words) else source.data
    assert data is not None
    data = replace(data, is_8_bit=True)  # only a datastore of files can be split
    divisions = (Division(call.statement, parts, "randomized" in words, part) for part in range(call.outputs))
    return Spread(replace(source, data=replace(data, divisions=(*data.divisions, it))) for it in divisions)


def _augmented(call: Invocation) -> Unknown:
    """Resizing and colour conversion need no record: a network does both to any file."""
    sources = call.arguments[1 : 2 + len(call.arguments) % 2]
    known = ["dataaugmentation", "colorpreprocessing", "outputsizemode", "dispatchinbackground"]
    options = named(call, ["size", "images", "labels"][: 1 + len(sources)], known)
    source = _data(call, *sources)
    data = source.data
    if str(options.given("outputsizemode") or "resize").lower() != "resize":
        data = altered(data, call.statement)
    assert data is not None
    augmenter = options.given("dataaugmentation")
    augmenter = None if isinstance(augmenter, str) else augmenter
    return replace(source, data=replace(data, augmenter=augmenter, honoured=(*data.honoured, call.statement)))


def _classes(call: Invocation) -> Value:
    table = call.name.lower() == "counteachlabel"
    if len(call.arguments) == 1 and isinstance(call.arguments[0], np.ndarray):
        return np.unique(call.arguments[0])[:, None] if call.name.lower() == "categories" else _fact(call)
    return replace(_fact(call), role="class table" if table else "classes")


def _count(call: Invocation) -> Unknown:
    """numel(categories(labels)), height(countEachLabel(images)) and their like."""
    subject, *axis = call.arguments
    name = call.name.lower()
    rows = name == "height" or (name == "size" and len(axis) == 1 and np.array_equal(axis[0], [[1]]))
    role = subject.role if isinstance(subject, Unknown) else None
    counts = (role == "classes" and (rows or name in ("numel", "length"))) or (role == "class table" and rows)
    return replace(_fact(call), role="class count" if counts else None)


def _categorical(call: Invocation) -> Value:
    subject = call.arguments[0]
    return subject if len(call.arguments) == 1 else _data(call, subject)


DATA: dict[str, Callable[[Invocation], Value]] = {
    **dict.fromkeys(_ABOUT_DATA.split(), _fact),
    **dict.fromkeys(["imagedatastore", "imread", "load"], _read),
    **dict.fromkeys(["augmentedimagedatastore", "augmentedimagesource"], _augmented),
    **dict.fromkeys(["categories", "countcats", "counteachlabel", "unique"], _classes),
    **dict.fromkeys(["height", "length", "numel", "size"], _count),
    "spliteachlabel": _split,
    "categorical": _categorical,
}
