"""What users hold and call: a trained network, and the functions that make, load and describe one."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convlet.analysis.evaluation import Evaluation, RegressionEvaluation, as_responses
from convlet.analysis.results import Result, result_rows
from convlet.analysis.summary import NetworkSummary
from convlet.checks import is_whole
from convlet.data import ImageDatastore, as_datastore, check_pixel_range, stream_samples
from convlet.engines import open_engine
from convlet.engines.interface import Engine
from convlet.errors import LayerError, OptionError, TrainingError
from convlet.formats import native
from convlet.graph import Graph
from convlet.history import History
from convlet.layers import Layer
from convlet.layers.initializers import Floats
from convlet.model import Model
from convlet.training.checkpoints import check_unclaimed
from convlet.training.job import labelled, prepare
from convlet.training.loop import Run
from convlet.training.options import TrainingOptions


class Network:
    """A trained network. It never changes, so threads can share it, and it can be pickled.

    Its methods take a datastore, a folder, a file, a list of files, a Pillow image, an array or (X, y),
    and give one row for each image. Images are read in batches, so only the results grow with their number.
    """

    def __init__(self, model: Model, history: History | None = None, threads: int | None = None) -> None:
        if threads is not None:
            threads = _whole("threads", threads)
        self._model, self._history, self._threads = model, history, threads
        self._input, self._output_size = model.graph.input, model.graph.output.shape.size
        self._is_regression = model.graph.task == "regression"

    @property
    def model(self) -> Model:
        """The plain record that engines and file formats take."""
        return self._model

    @property
    def history(self) -> History | None:
        """How training went; None for a network that was trained elsewhere."""
        return self._history

    @property
    def layers(self) -> list[Layer]:
        """The layers, named and sized, without their weights."""
        return self._model.graph.layers

    @property
    def classes(self) -> NDArray[Any] | None:
        """The label of each column of scores; None for regression."""
        return None if self._model.classes is None else _read_only(self._model.classes)

    @property
    def weights(self) -> dict[str, Floats]:
        """Every array, statistics included, under keys such as "conv_1.weights". They are read-only."""
        return {key: _read_only(self._model.weights[key]) for key in self._model.graph.parameters}

    def predict(self, data: Any) -> Floats:
        """N x K scores, in the order of `classes`, or N x R responses for regression."""
        if self._is_ready(data):
            return self._engine.predict(data.reshape(1, *self._input.input_size)).reshape(1, -1)
        return self._outputs(self._datastore(data)).reshape(-1, self._output_size)

    def classify(self, data: Any) -> NDArray[Any]:
        """The label with the highest score for each image."""
        labels: NDArray[Any] = self._needed_classes.take(self.predict(data).argmax(axis=1))
        return labels

    def results(self, data: Any) -> list[Result]:
        """A row for each image, in which a file that cannot be read gets a status and stops nothing."""
        datastore = self._datastore(data)
        unreadable: dict[int, str] = {}
        scores = self._outputs(datastore, None, unreadable).reshape(-1, self._output_size)
        return result_rows(datastore.files, scores, self._model.classes, unreadable)

    def activations(self, data: Any, layer: str) -> Floats:
        """N x H x W x C outputs of the layer with this name."""
        return self._outputs(self._datastore(data), layer)

    def evaluate(self, data: Any) -> Evaluation | RegressionEvaluation:
        """Predictions for labelled images beside their labels, and the figures that follow."""
        datastore = labelled(data, self._model.graph, "Evaluation")
        labels = datastore.require_labels()
        if self._is_regression:
            responses = as_responses(labels, self._output_size)
            return RegressionEvaluation(responses, self.predict(datastore), datastore.files)
        return Evaluation(self._needed_classes, labels, self.predict(datastore), datastore.files)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with all that `load` needs. A failure spares the old file."""
        native.write(_path(path), native.Contents(self._model, self._history))

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._model, self._history, self._threads)  # an engine belongs to its process

    def __repr__(self) -> str:
        graph = self._model.graph
        outputs = f"{self._output_size} {'outputs' if self._model.classes is None else 'classes'}"
        return f"<Network of {len(graph.nodes)} layers: {graph.input.shape} images to {outputs}>"

    @cached_property
    def _engine(self) -> Engine:
        return open_engine(self._model, threads=self._threads)

    @cached_property
    def _needed_classes(self) -> NDArray[Any]:
        if self.classes is None:
            raise LayerError("This network has no classes. Use predict for its outputs.")
        return self.classes

    @cached_property
    def _ready_shapes(self) -> set[tuple[int, ...]]:
        if self._input.crop is not None or self._model.brightest > 1:
            return set()
        size = self._input.input_size
        shapes = {size, size[:2]} if size[2] == 1 else {size}
        return shapes | {(1, *shape) for shape in shapes}

    def _is_ready(self, data: Any) -> bool:
        """Whether this is one image that needs no preparation and that no check could refuse."""
        if type(data) is not np.ndarray or data.shape not in self._ready_shapes or not data.flags.carray:
            return False
        if data.dtype == np.float32:  # on a small image argmax is quicker than max; a NaN fails both tests
            return bool(data.item(data.argmin()) >= 0 and data.item(data.argmax()) <= 1)
        return bool(data.dtype == np.uint8)

    def _datastore(self, data: Any) -> ImageDatastore:
        return as_datastore(data, self._input, regression=self._is_regression)

    def _outputs(
        self, datastore: ImageDatastore, layer: str | None = None, unreadable: dict[int, str] | None = None
    ) -> Floats:
        """Given a dict for the reasons, an image that cannot be read is entered there and is no error."""
        graph, keep_going = self._model.graph, unreadable is not None
        shape = graph.output.shape if layer is None else graph.node(layer).shape
        outputs, done = np.empty((len(datastore), *shape), np.float32), 0
        for samples in stream_samples(datastore, self._input, threads=self._threads, keep_going=keep_going):
            check_pixel_range(samples, self._model.brightest)
            start, done = done, done + len(samples.images)
            outputs[start:done] = self._engine.predict(samples.images, layer)
            if unreadable is not None:
                unreadable.update({start + index: reason for index, reason in samples.unreadable.items()})
        return outputs


def train_network(
    data: Any, layers: Sequence[Layer] | Network, options: TrainingOptions | None = None
) -> Network:
    """Train a list of layers from fresh weights, or a Network further, on labelled images.

    Ctrl-C ends training early and returns the network as it stands. If the loss stops being finite,
    a TrainingError carries the last good network.
    """
    options = TrainingOptions() if options is None else options
    if not isinstance(options, TrainingOptions):
        raise OptionError(f'options must be like TrainingOptions("sgdm", max_epochs=4), not {options!r:.60}.')
    check_unclaimed(options)
    outcome = Run(prepare(data, layers.model if isinstance(layers, Network) else layers, options)).train()
    network = Network(outcome.model, outcome.history, options.threads)
    if outcome.failure:
        error = TrainingError(outcome.failure)
        error.network = network
        error.add_note("That snapshot is this error's .network.")
        raise error
    return network


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Network:
    """Open a saved network or a checkpoint. Nothing in the file is run as code."""
    contents = native.read(_path(path))
    return Network(contents.model, contents.history, threads)


def analyze_network(
    layers: Sequence[Layer] | Network,
    *,
    outputs: int | None = None,
    mini_batch_size: int = 128,
    verbose: bool = True,
) -> NetworkSummary:
    """Check the layers, then print and return their sizes, learnables, arithmetic and memory.

    `outputs` stands in for the number of classes, for a `FullyConnected()` with no size.
    """
    graph = layers.model.graph if isinstance(layers, Network) else Graph.build(layers, outputs)
    summary = NetworkSummary.of(graph, _whole("mini_batch_size", mini_batch_size))
    if verbose:
        print(summary)
    return summary


def _whole(name: str, value: Any) -> int:
    if not is_whole(value, 1):
        raise OptionError(f"{name} must be a whole number, 1 or more, but is {value!r:.60}.")
    return int(value)


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise OptionError(f'A model needs a path, such as "digits.safetensors", not {path!r:.60}.')
    return Path(path)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view
