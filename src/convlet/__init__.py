"""Train and run convolutional image networks, fast, on an ordinary CPU."""

from convlet.errors import *  # noqa: F403
from convlet.layers import *  # noqa: F403
