"""The record of a training run."""

from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import NDArray

from convlet.layers.initializers import Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class History:
    """Each array has a value for every iteration; validation arrays hold NaN between validations.

    Accuracy is 0..1. A figure that does not apply, such as a classifier's RMSE, is None.
    The `final_` figures are those of the network that training returned.
    """

    training_loss: Floats
    training_accuracy: Floats | None = None
    training_rmse: Floats | None = None
    validation_loss: Floats | None = None
    validation_accuracy: Floats | None = None
    validation_rmse: Floats | None = None
    base_learn_rate: Floats

    iterations_per_epoch: int
    output_network_iteration: int
    stop_reason: str
    final_validation_loss: float | None = None
    final_validation_accuracy: float | None = None
    final_validation_rmse: float | None = None
    elapsed_seconds: float = field(compare=False)

    def __len__(self) -> int:
        return len(self.training_loss)

    @property
    def iteration(self) -> NDArray[np.int64]:
        """1, 2, 3 and so on: the axis to plot the arrays against."""
        return np.arange(1, len(self) + 1)

    @property
    def epoch(self) -> NDArray[np.int64]:
        return (self.iteration - 1) // self.iterations_per_epoch + 1

    @property
    def columns(self) -> dict[str, Floats]:
        """The arrays that apply, by name; `pandas.DataFrame` takes this as it is."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def outcome(self) -> dict[str, int | float | str]:
        """The single figures that apply, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float | str)}

    def __eq__(self, other: object) -> bool:
        """Whether two runs went the same way, however long they took."""
        return isinstance(other, History) and all(
            _same(getattr(self, item.name), getattr(other, item.name))
            for item in fields(self)
            if item.compare
        )

    def __repr__(self) -> str:
        return f"<History of {len(self):,} iterations: {self.stop_reason}>"


def _same(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    return type(first) is type(second) and first == second
