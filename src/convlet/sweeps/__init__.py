"""Many trainings that differ in their network or options, ranked on the same images."""

from convlet.sweeps.results import Sweep
from convlet.sweeps.running import sweep

__all__ = ["Sweep", "sweep"]
