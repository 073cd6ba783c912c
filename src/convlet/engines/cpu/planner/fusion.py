"""Joins sweeps over the same pixels, so that what they share is read from memory once."""

from collections.abc import Sequence

from convlet.engines.cpu.kernels.base import Kernel, buffers_in
from convlet.engines.cpu.kernels.sums import Sums
from convlet.engines.cpu.kernels.sweeps import Sweep

FURTHEST = 8  # kernels to look back
_MOST_DUTIES = 4
_MOST_COST = 160


def partner(earlier: Sequence[Kernel], sweep: Sweep) -> tuple[int, Sweep] | None:
    """A kernel that can take on a new sweep's one duty: its index, which is negative, and what it becomes."""
    (duty,) = sweep.duties
    for place, kernel in enumerate(reversed(earlier), start=1):
        if isinstance(kernel, Sweep) and _would_gain(kernel, sweep) and _keeps_step(kernel, sweep):
            # Partial sums have a slot for each band, and all sums over one shape have as many.
            bands = sweep.bands if isinstance(duty, Sums) else kernel.bands
            return -place, Sweep(sweep.shape, (*kernel.duties, duty), bands)
        if kernel.writes & sweep.reads:
            break
    return None


def _would_gain(first: Sweep, second: Sweep) -> bool:
    shared = (first.reads | first.writes) & second.reads
    has_room = len(first.duties) < _MOST_DUTIES and first.cost + second.cost <= _MOST_COST
    return first.shape == second.shape and has_room and any(buffer.per == "image" for buffer in shared)


def _keeps_step(first: Sweep, second: Sweep) -> bool:
    """Whether all that the second reads of the first's results lies at the pixel in hand."""
    return first.writes.isdisjoint(buffers_in(tuple(set(second.leaves) - set(first.targets))))
