"""Orders operations into stages, with as few barriers as their needs allow.

Operations on single images form chains, which a thread runs from end to end on a strip of images
while they are in its cache. Operations on the whole batch gather between the chains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convlet.engines.cpu.kernels.base import Kernel, count_of, round_up
from convlet.engines.cpu.planner.builder import Operation

_MOST_GROUPS = 64
_WORTH_SHARING = 60_000  # cycles; less than this is done before other threads could start


@dataclass(frozen=True)
class Stage:
    """A `chained` stage has a task for each group of images. Others have one for each part of each, too."""

    operations: Sequence[Operation]
    group: int
    strip: int
    chained: bool


def schedule(operations: Sequence[Operation], batch: int, threads: int) -> list[Stage]:
    stages: list[Stage] = []
    before: list[Operation] = []
    chain: list[Operation] = []
    after: list[Operation] = []
    for operation in operations:
        if operation.together:
            (after if _needs(operation, chain + after) else before).append(operation)
            continue
        if _needs(operation, after):
            stages += [*_gathered(before, batch), *_chained(chain, batch, threads)]
            before, chain, after = after, [], []
        chain.append(operation)
    return [*stages, *_gathered(before, batch), *_chained(chain, batch, threads), *_gathered(after, batch)]


def is_brief(operations: Sequence[Operation], images: int) -> bool:
    """Whether one thread should do all this alone."""

    def cycles(operation: Operation) -> float:
        values = sum(buffer.size for buffer in operation.kernel.buffers if buffer.per == "image")
        return operation.multiplications / 16 + values / 8

    return images * sum(map(cycles, operations)) < _WORTH_SHARING


def _needs(operation: Operation, earlier: list[Operation]) -> bool:
    return any(_follows(operation.kernel, each.kernel) for each in earlier)


def _follows(later: Kernel, earlier: Kernel) -> bool:
    return not (later.reads.isdisjoint(earlier.writes) and later.writes.isdisjoint(earlier.reads))


def _gathered(operations: list[Operation], batch: int) -> Iterator[Stage]:
    """Each operation goes in the first stage after those that it needs."""
    levels: list[list[Operation]] = []
    for operation in operations:
        level = max((number + 1 for number, each in enumerate(levels) if _needs(operation, each)), default=0)
        if level == len(levels):
            levels.append([])
        levels[level].append(operation)
    return (Stage(level, batch, batch, chained=False) for level in levels)


def _chained(chain: list[Operation], batch: int, threads: int) -> Iterator[Stage]:
    """Threads decide only whether the chain holds. Groups and strips, and so every sum, stay the same."""
    if not chain:
        return
    strip = max(operation.strip for operation in chain)
    group = round_up(max(batch // _MOST_GROUPS, *(operation.group for operation in chain)), strip)
    busy_share = batch / (round_up(count_of(batch, group), threads) * group)
    if busy_share > 0.8 or threads == 1 or is_brief(chain, batch):
        yield Stage(chain, group, strip, chained=True)
    else:
        yield from (Stage([operation], group, strip, chained=False) for operation in chain)
