"""What a MATLAB script asks for, in Convlet's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from convlet.data import ImageDatastore, as_datastore
from convlet.errors import OptionError
from convlet.graph import Graph
from convlet.layers import Layer
from convlet.training.options import TrainingOptions
from convlet.training.progress import say


class Cut(NamedTuple):
    """The images of split_each_label(*parts, randomize=randomize)[part]."""

    parts: tuple[float, ...]
    randomize: bool
    part: int


@dataclass(frozen=True)
class MatlabScript:
    """The data is the user's to give, so the options that need validation data wait in `validation`.

    `changes` are the statements that alter images or labels, to be applied to that data, and `ignored`
    those that have no bearing on training. Both are given as "line 5: XTrain=1-XTrain".
    """

    layers: list[Layer]
    options: TrainingOptions
    validation: Mapping[str, Any] | None  # None if the script does not validate
    training_cuts: tuple[Cut, ...]  # the way from all the images to those that train
    validation_cuts: tuple[Cut, ...]  # empty if the validation images come from elsewhere
    changes: list[str]
    ignored: list[str]

    @property
    def split(self) -> tuple[float, ...] | None:
        """The arguments of the script's first splitEachLabel, for `split_each_label(*script.split)`."""
        return self.training_cuts[0].parts if self.training_cuts else None

    def prepare(
        self, data: Any, validation_data: Any = None, *, seed: int = 0
    ) -> tuple[ImageDatastore, TrainingOptions]:
        """The images that the script would train on, and its options with their validation data."""
        outline = Graph.build(self.layers, outputs=1)
        images = as_datastore(data, outline.input, regression=outline.task == "regression")
        splits: dict[tuple[Any, ...], tuple[ImageDatastore, ...]] = {}

        def follow(cuts: tuple[Cut, ...]) -> ImageDatastore:
            chosen = images
            for depth, (parts, randomize, part) in enumerate(cuts):
                key = (cuts[:depth], parts, randomize)
                if key not in splits:
                    splits[key] = chosen.split_each_label(*parts, seed=seed, randomize=randomize)
                chosen = splits[key][part] if part < len(splits[key]) else chosen[:0]
            return chosen

        training = follow(self.training_cuts)
        if self.training_cuts:
            say(f"The script's split leaves {len(training):,} of {len(images):,} images to train on.")
        if validation_data is None and self.validation_cuts:
            validation_data = follow(self.validation_cuts)
        if validation_data is not None:
            return training, self.options.replace(validation_data=validation_data, **self.validation or {})
        if self.steered_by_validation:
            raise OptionError(
                "The script stops, or chooses its network, by validation images that are no split of the "
                "training images. Give them as validation_data (--validation-data)."
            )
        return training, self.options

    @property
    def steered_by_validation(self) -> bool:
        return bool({"validation_patience", "output_network"} & set(self.validation or ()))
