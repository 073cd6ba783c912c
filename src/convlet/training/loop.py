"""The one training loop. The engine takes many steps in a call; Python acts only when something is due."""

import math
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from convlet.history import History
from convlet.layers.initializers import Floats
from convlet.model import Model
from convlet.surgery import weights_for
from convlet.training.checkpoints import Checkpoint, RunFolder
from convlet.training.job import Job
from convlet.training.progress import Display, TrainingInfo, say
from convlet.training.record import Record
from convlet.training.signals import TERMINATED, stop_requests
from convlet.training.trust import calibrated, first_trust
from convlet.training.validation import validation_figures

if TYPE_CHECKING:
    from convlet.view.live import LivePlot

CALL_SECONDS = 0.08  # the longest that Ctrl-C should wait for the engine
CHECKPOINT_SECONDS = 60.0
SNAPSHOT_SHARE = 0.005  # of the run's time, spent copying weights in case it diverges
VALIDATION_SAMPLE = 512  # images that give batch-norm statistics during the run
FINAL_SAMPLE = 16_384  # and at its end
_PROBE = 64  # images that show a model to be usable; enough to run on validation's kernels, not new ones
_HURRIED_SECONDS = 10.0  # after a signal, the final sample is at most the images trained on in this time

Weights = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Outcome:
    """With a `failure`, the model is the last good snapshot."""

    model: Model
    history: History
    failure: str | None = None


class _DivergedError(Exception):
    """Its argument names what is no longer finite."""


class Run:
    def __init__(self, job: Job) -> None:
        self._job, self._options, self._schedule = job, job.options, job.schedule
        self._folder, self._team = RunFolder(job), job.recipe.team
        checkpoint = self._folder.open()
        self._model = replace(job.model if checkpoint is None else checkpoint.model, trust=first_trust(job))
        self._engine = job.engine
        self._set_weights(self._model.weights)
        self._record = Record(job.metric, job.validation is not None, job.options.objective)
        self._display = Display(job.schedule, job.metric)
        self._has_statistics = any(node.measures_statistics for node in job.model.graph.nodes)
        self._best: Weights = {}
        self._started = self._saved_at = self._snapshot_due = time.monotonic()
        if checkpoint is not None:
            self._resume(checkpoint)
        self._saved_iteration = self._first_iteration = self._iteration
        self._snapshots: deque[tuple[int, Weights]] = deque(maxlen=2)
        self._step_seconds = math.inf
        self._validated: dict[str, float] = {}  # the latest validation, before rounding to float32
        self._validation_outputs: Floats | None = None

    def train(self) -> Outcome:
        plot, outcome = self._open_plot(), None
        try:
            outcome = self._train(plot)
            return self._team.gather(outcome)[0]  # snapshots and clocks differ from process to process
        finally:
            if plot:
                plot.close(outcome.history if outcome else None, time.monotonic() - self._started)

    def _open_plot(self) -> "LivePlot | None":
        if self._options.plots == "none" or self._team.rank:
            return None
        from convlet.view.journal import Plan
        from convlet.view.live import LivePlot

        schedule = self._schedule
        sizes = schedule.iterations, schedule.iterations_per_epoch, schedule.batch_size
        plan = Plan(*sizes, self._job.hardware, list(self._record.columns()))
        return LivePlot(self._folder.path, plan, self._record.columns, say)

    def _train(self, plot: "LivePlot | None") -> Outcome:
        with stop_requests() as requests:
            try:
                self._display.start(self._info("start"), self._job.hardware)
                reason = self._report("start")
                while not (reason := self._reason_to_end(reason or next(iter(requests), None))):
                    self._take_steps()
                    reason = self._report("iteration")
                    if plot and (request := plot.update(time.monotonic() - self._started)):
                        requests.append(request)
                    if self._team.first(not reason and self._checkpoint_is_due()):
                        self._save()
                if self._folder.in_use or reason == TERMINATED:
                    self._save(reason)
                return self._finish(reason, hurried=bool(self._team.first(requests)))
            except _DivergedError as problem:
                return self._fall_back(str(problem))
            finally:
                self._display.close()

    @property
    def _iteration(self) -> int:
        return len(self._record)

    def _weights(self) -> Weights:
        """All of them, including those of frozen layers that the engine does not run."""
        return {**self._model.weights, **self._engine.get_weights()}

    def _set_weights(self, weights: Weights) -> None:
        self._engine.set_weights(weights_for(self._job.learner, weights))

    def _resume(self, checkpoint: Checkpoint) -> None:
        self._folder.check_arrays(checkpoint, self._engine.get_solver_state(), self._record.columns())
        self._engine.set_solver_state(checkpoint.solver_state)
        self._best = checkpoint.best
        self._record.restore(checkpoint.history.columns)
        self._started -= checkpoint.history.elapsed_seconds
        if self._options.verbose:
            say(f"Resuming the run in {self._folder.path} after iteration {self._iteration:,}.")

    def _reason_to_end(self, asked: str | None) -> str | None:
        """A team acts as one: whatever depends on a signal, a callback or a clock is agreed first."""
        if reason := self._team.first(asked):
            return reason
        patience, epochs = self._options.validation_patience, self._options.max_epochs
        if patience and self._record.misses >= patience:
            return "Met validation criterion"
        if self._iteration < self._schedule.iterations:
            return None
        by_epochs = epochs and self._iteration == epochs * self._schedule.iterations_per_epoch
        return "Max epochs completed" if by_epochs else "Max iterations completed"

    def _take_steps(self) -> None:
        first, count = self._iteration + 1, min(self._team.gather(self._steps_until_due()))
        started = time.monotonic()
        batches, rates = self._schedule.batches(first, count), self._schedule.rates(first, count)
        steps = self._engine.train(*self._job.training, batches, rates, first)
        self._step_seconds = max((time.monotonic() - started) / count, 1e-5)
        if not steps.finite.all():
            good = int(steps.finite.argmin())
            before = replace(steps, loss=steps.loss[:good], accuracy=steps.accuracy[:good])
            self._record.add_steps(before, rates[:good])
            raise _DivergedError(f"At iteration {first + good:,}, the loss or a weight")
        self._record.add_steps(steps, rates)
        self._take_snapshot()
        frequency = self._options.validation_frequency
        if frequency and (self._iteration == 1 or self._iteration % frequency == 0):
            self._validate()
            if self._options.keeps_best and self._record.best_iteration == self._iteration:
                self._best = self._weights()

    def _steps_until_due(self) -> int:
        if self._options.output_fcn or not self._iteration:
            return 1
        options = self._options
        periods = (options.validation_frequency, options.verbose_frequency, self._checkpoint_period)
        return min(
            self._schedule.iterations - self._iteration,
            max(1, int(CALL_SECONDS / self._step_seconds)),
            *(period - self._iteration % period for period in periods if period),
        )

    def _take_snapshot(self) -> None:
        started = time.monotonic()
        if started >= self._snapshot_due:
            self._snapshots.append((self._iteration, self._weights()))
            self._snapshot_due = started + (time.monotonic() - started) / SNAPSHOT_SHARE

    def _measure_statistics(self, count: int = VALIDATION_SAMPLE) -> None:
        if self._has_statistics:
            sample = self._schedule.statistics_order[:count]
            self._engine.measure_statistics(self._job.training.images, sample)

    def _validate(self) -> None:
        self._measure_statistics()
        self._validated = self._validation_figures()
        self._record.add_validation(self._validated)

    def _validation_figures(self) -> dict[str, float]:
        assert self._job.validation is not None
        images = self._job.validation.images
        self._validation_outputs = self._team.divided(self._engine.predict, images).reshape(len(images), -1)
        figures = validation_figures(self._validation_outputs, self._job)
        if not math.isfinite(figures["validation_loss"]):
            raise _DivergedError(f"After iteration {self._iteration:,}, the validation loss")
        return figures

    def _usable_model(self) -> Model:
        """The engine's model as it stands. Huge weights can be finite and still overflow in use."""
        weights = self._engine.get_weights()
        outputs = self._engine.predict(self._job.training.images[:_PROBE])
        if not all(np.isfinite(array).all() for array in (outputs, *weights.values())):
            raise _DivergedError(f"After iteration {self._iteration:,}, an output or a statistic")
        return replace(self._model, weights={**self._model.weights, **weights})

    def _info(self, state: Literal["start", "iteration", "done"]) -> TrainingInfo:
        epoch, elapsed = self._schedule.epoch_of(self._iteration), time.monotonic() - self._started
        return TrainingInfo(state, epoch, self._iteration, elapsed, **self._record.latest())

    def _report(self, state: Literal["start", "iteration"]) -> str | None:
        """Tell the display and each output_fcn, and return a reason if one asks to stop."""
        info = self._info(state)
        if state == "iteration" and self._iteration < self._schedule.iterations:
            self._display.update(info)  # the last row waits for its validation
        try:
            answers = [function(info) for function in self._options.output_fcn or ()]
        except BaseException:
            if self._folder.in_use:
                self._save()
            raise
        return "Stopped by output_fcn" if any(answers) else None

    @property
    def _checkpoint_period(self) -> int:
        by_epoch = self._options.checkpoint_frequency_unit == "epoch"
        unit = self._schedule.iterations_per_epoch if by_epoch else 1
        return (self._options.checkpoint_frequency or 0) * unit

    def _checkpoint_is_due(self) -> bool:
        period = self._checkpoint_period
        is_asked_for = period > 0 and self._iteration % period == 0
        return is_asked_for or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS

    def _save(self, reason: str = "Still training") -> None:
        if self._iteration > self._saved_iteration:
            self._measure_statistics()  # so that the checkpoint also serves as a model
            history = self._history(reason, self._iteration)
            model, solver_state = self._usable_model(), self._engine.get_solver_state()
            self._folder.save(Checkpoint(model, history, solver_state, self._best))
            self._saved_iteration, self._saved_at = self._iteration, time.monotonic()

    def _finish(self, reason: str, hurried: bool) -> Outcome:
        # A closing validation comes after the last checkpoint: a longer run would not have made it.
        validates, chosen = self._job.validation is not None, self._iteration
        if validates and self._iteration and "validation_loss" not in self._record.latest():
            self._validate()
        if self._options.keeps_best and self._record.best_iteration != chosen:
            chosen, self._validated = self._record.best_iteration, {}
            self._set_weights(self._best)

        self._measure_statistics(self._hurried_sample() if hurried else FINAL_SAMPLE)
        if validates and (self._has_statistics or not self._validated):
            self._validated = self._validation_figures()
        final = {f"final_{name}": value for name, value in self._validated.items()}
        trust = calibrated(self._model.trust, self._job, self._validation_outputs)
        outcome = Outcome(replace(self._usable_model(), trust=trust), self._history(reason, chosen, **final))

        info = self._info("done")
        self._display.finish(info, outcome.history)
        for function in self._options.output_fcn or ():
            function(info)
        return outcome

    def _hurried_sample(self) -> int:
        steps = int(_HURRIED_SECONDS / max(self._team.gather(self._step_seconds)))
        return min(max(steps * self._schedule.batch_size, VALIDATION_SAMPLE), FINAL_SAMPLE)

    def _fall_back(self, culprit: str) -> Outcome:
        iteration, model = self._last_good_snapshot()
        hint = ""
        if self._job.metric == "rmse" and self._options.solver == "sgdm":
            hint = "With sgdm, larger responses need a lower rate; adam does not mind their size. "
        failure = (
            f"{culprit} became NaN or infinite. Lower initial_learn_rate (it is "
            f"{self._options.initial_learn_rate:g}) or set a gradient_threshold. "
            f"{hint}The last good snapshot is from iteration {iteration:,}."
        )
        return Outcome(model, self._history("Diverged", iteration), failure)

    def _last_good_snapshot(self) -> tuple[int, Model]:
        for iteration, weights in [*reversed(self._snapshots), (self._first_iteration, self._model.weights)]:
            self._set_weights(weights)
            self._measure_statistics()
            with suppress(_DivergedError):
                return iteration, self._usable_model()
        return self._first_iteration, self._model

    def _history(self, reason: str, iteration: int, **final: Any) -> History:
        return History(
            **self._record.columns(),
            **final,
            iterations_per_epoch=self._schedule.iterations_per_epoch,
            output_network_iteration=iteration,
            stop_reason=reason,
            elapsed_seconds=time.monotonic() - self._started,
            options=self._options.settled(),
        )
