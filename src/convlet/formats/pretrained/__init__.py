"""Well-known networks, with or without their ImageNet weights."""

from convlet.formats.pretrained.architectures import NAMES, architecture
from convlet.formats.pretrained.weights import pretrained_model

__all__ = ["NAMES", "architecture", "pretrained_model"]
