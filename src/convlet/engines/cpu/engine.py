"""The `Engine` interface on generated kernels. Everything that reaches them is checked here first."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from convlet.engines.cpu.jit.target import host, usable_cores
from convlet.engines.cpu.kernels.base import count_of
from convlet.engines.cpu.planner import plans
from convlet.engines.cpu.planner.builder import Mode
from convlet.engines.cpu.planner.memory import lay_out
from convlet.engines.cpu.planner.normalization import uses_batch_statistics
from convlet.engines.cpu.planner.program import Program, Workspace
from convlet.engines.cpu.planner.schedule import schedule
from convlet.engines.cpu.planner.weights import Weights, contents
from convlet.engines.interface import Images, Indices, Recipe, Steps, Targets
from convlet.errors import DataError, LayerError, OptionError
from convlet.graph import Graph
from convlet.layers.geometry import dimensions
from convlet.layers.initializers import Floats
from convlet.model import Model

_PIXEL_KINDS = {np.dtype(np.uint8): "i8", np.dtype(np.uint16): "i16", np.dtype(np.float32): "float"}
_BATCH_VALUES = 2**25  # in the largest layer, for a batch that the engine sizes itself
_MOST_THREADS = 256
_MOST_ROUTINES = 32


class Timing(NamedTuple):
    share: float
    algorithm: str
    passes: int  # forward, and for the weights' and the input's gradients


class _Routine:
    """A plan with its programs. `version` is that of the weights which it was last prepared for."""

    def __init__(self, plan: plans.Plan, threads: int, workspace: Workspace) -> None:
        self.plan, self.version = plan, -1
        builder = plan.builder
        self.program = Program(builder.operations, builder.batch, threads, builder.target, workspace)
        self._preparation = Program(builder.preparations, 1, threads, builder.target, workspace)

    def run(self, version: int, count: int, batch: int, **arrays: NDArray[Any]) -> None:
        if self.version != version:
            self._preparation.run(1, 1)
            self.version = version
        for name, array in arrays.items():
            self.program.bind(self.plan.ports[name], array.ctypes.data)
        self.program.run(count, batch)


class CpuEngine:
    def __init__(self, model: Model, recipe: Recipe, threads: int | None) -> None:
        self._graph, self._recipe = model.graph, recipe
        self._threads = min(threads or usable_cores(), _MOST_THREADS)
        self._weights = Weights(model.graph, recipe, host())
        self._routines: dict[tuple[Any, ...], _Routine] = {}
        self._workspace, self._lock = Workspace(), threading.RLock()
        self._loaded = self._changed = 0  # count changes to the frozen weights, and to any
        self._input_shape, self._output_shape = model.graph.input.shape, model.graph.output.shape
        self._measured = [
            node for node in model.graph.nodes if uses_batch_statistics(node.layer, Mode.MEASURE)
        ]
        largest = max(node.shape.size for node in model.graph.nodes)
        self._own_batch = max(1, min(128, _BATCH_VALUES // largest))
        self.set_weights(model.weights)

    def prepare(self, batch_size: int, pixel_type: DTypeLike) -> None:
        kind = _PIXEL_KINDS[np.dtype(pixel_type)]
        with self._lock:
            self._routine(plans.training, batch_size, kind, True)
            self._routine(plans.prediction, self._own_batch, kind, None)
            if self._measured:
                self._routine(plans.measurement, self._own_batch, kind)

    def predict(self, images: Images, layer: str | None = None) -> Floats:
        images, kind = self._checked_images(images)
        count, shape = len(images), self._graph.node(layer).shape if layer else self._output_shape
        output = np.empty((count, *shape), np.float32)
        # A few sizes of plan serve every count. They give the same numbers, bit for bit.
        batch = min(1 if count < 3 else 16 if count <= 48 else 128, self._own_batch)
        with self._lock:
            routine = self._routine(plans.prediction, batch, kind, layer)
            routine.run(self._changed, count, batch, images=images, output=output)
        return output

    def train(
        self,
        images: Images,
        targets: Targets,
        batches: Indices,
        rates: NDArray[np.float64],
        first_iteration: int,
    ) -> Steps:
        steps = zip(rates.tolist(), range(first_iteration, first_iteration + len(batches)), strict=True)
        with np.errstate(over="ignore"):
            corrected = np.array([self._recipe.solver.corrected_rate(*step) for step in steps], np.float32)
        broken = np.zeros_like(corrected)
        with self._lock:
            self._changed += 1
            loss, accuracy = self._learn(
                images, targets, batches, first_iteration, rates=corrected, broken=broken
            ).T
        return Steps(loss, accuracy, np.isfinite(loss + broken))

    def gradients(
        self, images: Images, targets: Targets, iteration: int = 1
    ) -> tuple[float, dict[str, Floats]]:
        with self._lock:
            ((loss, _),) = self._learn(images, targets, np.arange(len(images))[None], iteration)
            return loss, {key: packed.read(packed.gradient) for key, packed in self._weights.learning.items()}

    def measure_statistics(self, images: Images, sample: Indices) -> None:
        (images, kind), order = self._checked_images(images), _checked_order(sample, len(images))
        if not self._measured or not len(order):
            return
        even_batch = count_of(len(order), count_of(len(order), self._own_batch))
        with self._lock:
            for node in self._measured:
                contents(self._weights.running_moments(node))[:] = 0
            routine = self._routine(plans.measurement, self._own_batch, kind)
            routine.run(self._changed, len(order), even_batch, images=images, order=order)
            for node in self._measured:
                self._weights.adopt_moments(node, len(order))
            self._changed += 1

    def get_weights(self) -> dict[str, Floats]:
        with self._lock:
            return self._weights.read()

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        with self._lock:
            self._weights.write(weights)
            self._loaded, self._changed = self._loaded + 1, self._changed + 1

    def get_solver_state(self) -> dict[str, Floats]:
        with self._lock:
            return {key: packed.read(memory) for key, (packed, memory) in self._weights.memories().items()}

    def set_solver_state(self, state: Mapping[str, Floats]) -> None:
        with self._lock:
            for key, (packed, memory) in self._weights.memories().items():
                packed.write(memory, state[key])

    @contextmanager
    def timing_last_call(self) -> Iterator[dict[str, Timing]]:
        """Repeat the last call inside this block. Afterwards, the dict has a Timing for each layer."""
        timings: dict[str, Timing] = {}
        with self._lock:
            routine = next(reversed(self._routines.values()))
            builder, ticks = routine.plan.builder, Counter[str]()
            routine.program.start_timing()
            yield timings
            for operation, count in zip(
                routine.program.operations, routine.program.stop_timing(), strict=True
            ):
                ticks[operation.layer] += count
        for node in self._graph.nodes:
            learns = builder.mode is Mode.LEARN and f"{node.name}.weights" in self._weights.learning
            passes = 1 + learns + bool(builder.learning.intersection(node.inputs))
            algorithm = ", ".join(builder.algorithms.get(node.name, ()))
            timings[node.name] = Timing(ticks[node.name] / ticks.total(), algorithm, passes)

    def _learn(
        self, images: Images, targets: Targets, batches: Indices, iteration: int, **arrays: Floats
    ) -> NDArray[np.float64]:
        """The mean loss and accuracy of each batch. Given the update's `arrays`, the weights change too."""
        (images, kind), (steps, batch) = self._checked_images(images), batches.shape
        order = _checked_order(batches, min(len(images), len(targets)))
        targets, results = self._checked_targets(targets, order), np.empty((steps, batch, 2), np.float32)
        routine = self._routine(plans.training, batch, kind, bool(arrays))
        if augmenter := self._recipe.augmenter:
            first = (iteration - 1) * batch
            arrays["changes"] = augmenter.draw(self._recipe.seed, first, order.size, *self._input_shape[:2])
        routine.program.bind(routine.plan.builder.first_iteration, iteration)
        routine.run(
            self._loaded,
            order.size,
            batch,
            images=images,
            targets=targets,
            order=order,
            results=results,
            **arrays,
        )
        with np.errstate(invalid="ignore"):
            return np.asarray(results.mean(axis=1, dtype=np.float64))

    def _routine(self, *key: Any) -> _Routine:
        """For a function of `plans` and its arguments. The least recently used are dropped."""
        routine = self._routines.pop(key, None)
        if routine is None:
            routine = _Routine(key[0](self._weights, *key[1:]), self._threads, self._workspace)
        self._routines[key] = routine
        if len(self._routines) > _MOST_ROUTINES:
            del self._routines[next(iter(self._routines))]
        return routine

    def _checked_images(self, images: Images) -> tuple[Images, str]:
        kind = _PIXEL_KINDS.get(images.dtype)
        if kind is None or images.shape[1:] != self._input_shape:
            raise DataError(
                f"The engine takes N x {self._input_shape} images of uint8, uint16 or float32, "
                f"not {dimensions(images.shape)} of {images.dtype}."
            )
        return np.ascontiguousarray(images), kind

    def _checked_targets(self, targets: Targets, order: Indices) -> NDArray[Any]:
        """The targets of these images in turn, as the loss kernels read them."""
        outputs, chosen = self._output_shape.size, targets[order]
        if self._graph.task is None:
            raise LayerError("A network that is to learn must end in Softmax() or Regression().")
        if self._graph.task == "regression":
            if chosen.size != len(order) * outputs:
                raise DataError(f"The network has {outputs} outputs, so each image needs as many responses.")
            rows = np.zeros((len(order), self._weights.target.padded(outputs)), np.float32)
            rows[:, :outputs] = chosen.reshape(-1, outputs)
            return rows
        if chosen.ndim != 1 or chosen.min() < 0 or chosen.max() >= outputs:
            raise DataError(
                f"The network has {outputs} outputs, so class numbers must lie in 0..{outputs - 1}."
            )
        if len(self._recipe.class_weights or range(outputs)) != outputs:
            raise OptionError(f"The network has {outputs} classes, so it needs as many class weights.")
        return chosen.astype(np.int64)


def _checked_order(indices: Indices, count: int) -> Indices:
    order = np.ascontiguousarray(indices, np.int64).reshape(-1)
    if order.size and not 0 <= order.min() <= order.max() < count:
        raise DataError(
            f"There are {count} images, but numbers {order.min()} to {order.max()} were asked for."
        )
    return order


def memory_needed(graph: Graph, batch: int) -> int:
    """The bytes of a training step with sgdm: weights, gradients, velocities and workspace."""
    weights, threads = Weights(graph, Recipe(), host()), usable_cores()
    plan = (plans.training if graph.task else plans.prediction)(weights, batch, "i8")
    workspace = lay_out(schedule(plan.builder.operations, batch, threads), batch).bytes(threads)
    return workspace + sum(
        4 * packed.size * (3 if packed.learns else 1) for packed in weights.packed.values()
    )
