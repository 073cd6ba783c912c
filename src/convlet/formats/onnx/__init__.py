"""ONNX files. This package needs the `onnx` extra and is slow to load, so import it on first use."""

from importlib.util import find_spec

from convlet.errors import ModelFileError

if not (find_spec("onnx") and find_spec("onnxruntime")):
    raise ModelFileError(
        "ONNX files need the onnx and onnxruntime packages. "
        'In your clone of Convlet, run: pip install ".[onnx]"'
    )

from convlet.formats.onnx.reading import read_onnx
from convlet.formats.onnx.writing import write_onnx

__all__ = ["read_onnx", "write_onnx"]
