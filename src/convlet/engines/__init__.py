"""Engines run a model: predictions, gradients and updates."""

from convlet.engines.interface import Engine, Recipe
from convlet.graph import Graph
from convlet.model import Model

__all__ = ["Engine", "Recipe", "memory_needed", "open_engine"]


def open_engine(model: Model, recipe: Recipe | None = None, threads: int | None = None) -> Engine:
    """An engine for this model. By default it uses every core that the process may."""
    from convlet.engines.cpu.engine import CpuEngine  # LLVM loads on first use

    return CpuEngine(model, recipe or Recipe(), threads)


def describe_hardware(threads: int | None) -> str:
    from convlet.engines.cpu.jit.target import usable_cores

    threads = threads or usable_cores()
    return f"CPU, {threads} thread{'s' * (threads > 1)}"


def memory_needed(graph: Graph, batch_size: int) -> int:
    """The bytes that training on the CPU plans for, apart from the images."""
    from convlet.engines.cpu import engine

    return engine.memory_needed(graph, batch_size)
