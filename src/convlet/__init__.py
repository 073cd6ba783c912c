"""Train and run convolutional image networks, fast, on an ordinary CPU."""

from convlet import architectures, datasets, filters
from convlet.analysis.evaluation import Evaluation, RegressionEvaluation
from convlet.analysis.results import Result
from convlet.data import ImageDatastore
from convlet.errors import (
    ConvletError,
    DataError,
    EngineError,
    LayerError,
    ModelFileError,
    OptionError,
    TrainingError,
)
from convlet.history import History
from convlet.layers import *  # noqa: F403
from convlet.layers import __all__ as _layer_names
from convlet.network import Network, analyze_network, load, train_network
from convlet.teaching import feature_maps
from convlet.training.options import TrainingOptions
from convlet.training.progress import TrainingInfo

__all__ = [
    "ConvletError",
    "DataError",
    "EngineError",
    "Evaluation",
    "History",
    "ImageDatastore",
    "LayerError",
    "ModelFileError",
    "Network",
    "OptionError",
    "RegressionEvaluation",
    "Result",
    "TrainingError",
    "TrainingInfo",
    "TrainingOptions",
    "analyze_network",
    "architectures",
    "datasets",
    "feature_maps",
    "filters",
    "load",
    "train_network",
]
__all__ += _layer_names
