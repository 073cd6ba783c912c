"""Networks that MATLAB saved. Reading them needs the `matlab` extra."""

from convlet.formats.matlab.reading import read_mat

__all__ = ["read_mat"]
