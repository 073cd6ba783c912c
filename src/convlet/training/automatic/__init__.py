"""From labelled images alone to a network and options that suit them."""

from convlet.training.automatic.choice import HELD_OUT, Choice, choose
from convlet.training.automatic.sizing import SMALL, Size, Survey
from convlet.training.automatic.validation import given_parts

__all__ = ["HELD_OUT", "SMALL", "Choice", "Size", "Survey", "choose", "given_parts"]
