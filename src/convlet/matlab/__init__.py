"""MATLAB scripts: reading their layers and options, and writing them as Python. Nothing in them is run."""

from convlet.matlab.python import to_python
from convlet.matlab.reading import read_matlab_script
from convlet.matlab.script import MatlabScript

__all__ = ["MatlabScript", "read_matlab_script", "to_python"]
