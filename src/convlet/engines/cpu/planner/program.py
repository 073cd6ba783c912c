"""A plan made ready to run: kernels compiled, memory allocated, and the runtime's tables filled in."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from convlet.engines.cpu.jit import threads as teams
from convlet.engines.cpu.jit.compiler import address_of
from convlet.engines.cpu.jit.runtime import Argument, Call, Job, Task
from convlet.engines.cpu.jit.target import Target
from convlet.engines.cpu.kernels.base import Buffer, GroupSize, Setting
from convlet.engines.cpu.planner.builder import Operation
from convlet.engines.cpu.planner.memory import lay_out
from convlet.engines.cpu.planner.schedule import Stage, is_brief, schedule
from convlet.engines.cpu.planner.weights import aligned_zeros
from convlet.errors import EngineError

_IMAGES, _BATCH, _TIMED = (Job._fields.index(name) for name in ("images", "batch", "timed"))


class Program:
    """Runs operations on batches of up to `batch` images. A step allocates nothing."""

    def __init__(self, operations: Sequence[Operation], batch: int, threads: int, target: Target) -> None:
        self.batch = batch
        self._threads = 1 if is_brief(operations, batch) else threads
        stages = schedule(operations, batch, self._threads)
        self.operations = [operation for stage in stages for operation in stage.operations]
        self.memory = lay_out(stages, batch)
        self.workspace = _allocate(self.memory.bytes(self._threads))

        kernels = [operation.kernel for operation in self.operations]
        arguments = [argument for kernel in kernels for argument in kernel.arguments]
        ends = list(accumulate((len(kernel.arguments) for kernel in kernels), initial=0))
        strips = [stage.strip for stage in stages for _ in stage.operations]
        calls = [
            Call(
                address_of(kernel.description, kernel.generate, target),
                ends[n],
                ends[n + 1],
                kernel.parts(strips[n]),
            )
            for n, kernel in enumerate(kernels)
        ]
        firsts = accumulate((len(stage.operations) for stage in stages), initial=0)
        tasks = [
            list(_tasks(stage, first, calls, batch)) for stage, first in zip(stages, firsts, strict=False)
        ]
        boundaries = list(accumulate(map(len, tasks), initial=0))
        rows = (
            boundaries,
            [task for each in tasks for task in each],
            calls,
            list(map(self._argument, arguments)),
        )
        self._tables = [np.array(table, np.int64) for table in rows]
        job = Job(0, *(table.ctypes.data for table in self._tables), len(stages), 0, 0, 0)  # type: ignore[call-arg]
        self._job = (ctypes.c_int64 * len(job))(*job)
        self._bases = self._tables[3].reshape(-1).data
        self._cells: dict[Buffer | Setting, list[int]] = {}
        for row, argument in enumerate(arguments):
            self._cells.setdefault(argument, []).append(row * len(Argument._fields))

    def bind(self, argument: Buffer | Setting, value: int) -> None:
        """Give a port the address of the caller's array, or a setting a new value."""
        for cell in self._cells.get(argument, ()):
            self._bases[cell] = value

    def run(self, images: int, batch: int) -> None:
        assert 0 < batch <= self.batch
        self._job[_IMAGES], self._job[_BATCH] = images, batch
        teams.run(self._job, self._threads)

    def start_timing(self) -> None:
        self._job[_TIMED], self._tables[2][:, -1] = 1, 0

    def stop_timing(self) -> list[int]:
        """The clock ticks that all threads together have spent in each operation."""
        self._job[_TIMED] = 0
        return list(self._tables[2][:, -1].tolist())

    def _argument(self, argument: Buffer | Setting) -> Argument:
        if isinstance(argument, Setting):
            return Argument(
                self.memory.groups[argument.of] if isinstance(argument, GroupSize) else argument.value
            )
        size, offset = argument.size * argument.item_bytes, argument.offset * argument.item_bytes
        if argument.array is not None:
            return Argument(argument.array.ctypes.data + offset)
        if argument.per in ("job", "row"):
            return Argument(0, per_image=size, per_earlier_image=size)
        shared, private, start = self.memory.shared, self.memory.private, self.workspace.ctypes.data + offset
        if argument.root in private.offsets:
            return Argument(start + shared.bytes + private.offsets[argument.root], per_thread=private.bytes)
        moves = {"per_image": size * (argument.per == "image"), "per_group": size * (argument.per == "group")}
        return Argument(start + shared.offsets[argument.root], **moves)


def _tasks(stage: Stage, first_call: int, calls: list[Call], batch: int) -> Iterator[Task]:
    end_call = first_call + len(stage.operations)
    for group, first in enumerate(range(0, batch, stage.group)):
        images = (first, first + stage.group, stage.strip, group)
        if stage.chained:
            yield Task(first_call, end_call, *images, part=-1)
        else:
            for call in range(first_call, end_call):
                yield from (Task(call, call + 1, *images, part) for part in range(calls[call].parts))


def _allocate(size: int) -> "np.typing.NDArray[np.uint8]":
    # Where memory is promised and not there, the system would end the process at its first use.
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else size
    try:
        if size <= installed:
            return aligned_zeros(size, np.uint8)
    except MemoryError:
        pass
    raise EngineError(
        f"This network needs {size / 2**30:,.1f} GB of working memory, which is more than there is. "
        "Use a smaller mini_batch_size, smaller images or fewer filters."
    )
