"""Engines run a model: predictions, gradients and updates."""

from convlet.engines.interface import Engine, Recipe
from convlet.model import Model


def open_engine(model: Model, recipe: Recipe | None = None, threads: int | None = None) -> Engine:
    """An engine for this model. By default it uses every core that the process may."""
    from convlet.engines.cpu.engine import CpuEngine  # LLVM loads on first use

    return CpuEngine(model, recipe or Recipe(), threads)
