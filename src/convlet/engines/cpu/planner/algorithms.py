"""Chooses how to compute a convolution, from its shapes and the vector width alone."""

import functools
from itertools import product

from convlet.engines.cpu.jit.target import Target
from convlet.engines.cpu.kernels.transforms import MOST_POINTS, Transform
from convlet.engines.cpu.planner.builder import Builder, Mode
from convlet.engines.cpu.planner.direct import Direct
from convlet.engines.cpu.planner.winograd import Winograd
from convlet.layers.geometry import Shape, Slide, Window
from convlet.rounding import count_of


def choose(builder: Builder, source: Shape, result: Shape, window: Window) -> Direct:
    # Transformed filters serve a whole batch. But a score must not depend on the size of its batch.
    images = builder.batch if builder.mode is Mode.LEARN else 4
    return _quickest(builder.target, images, Direct(source, result, window))


@functools.lru_cache(4096)
def _quickest(target: Target, images: int, direct: Direct) -> Direct:
    window = direct.window
    if window.taps == 1 or direct.source.channels == 1:
        return direct  # nothing would share the cost of the transforms
    if any(slide.dilation > 1 or slide.stride > slide.taps for slide in window):
        return direct
    pairs = product(_transforms(window.down), _transforms(window.across))
    candidates = [direct, *(Winograd(direct.source, direct.result, window, *pair) for pair in pairs)]
    return min(candidates, key=lambda candidate: candidate.cycles(target, images))


def _transforms(slide: Slide) -> list[Transform]:
    taps = count_of(slide.taps, slide.stride)
    return [Transform(outputs, taps) for outputs in (range(2, MOST_POINTS + 2 - taps) if taps > 1 else [1])]
