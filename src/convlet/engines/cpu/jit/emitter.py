"""Collects the LLVM IR of one function, as text.

A pure instruction is written once, in the outermost loop that has its operands. Kernels can
therefore say what they mean where they use it, and LLVM needs hardly any optimization passes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from convlet.engines.cpu.jit.target import Target

LARGEST_FRAME = 2**17  # bytes of stack that a function may take: see `machine.commit_stack`


class Operand(NamedTuple):
    text: str
    depth: int = 0  # how many loops and conditions enclose its definition


@dataclass
class _Scope:
    floor: int  # pure instructions rise no higher: a condition may be what makes a load safe
    lines: list[str] = field(default_factory=list)
    known: dict[str, Operand] = field(default_factory=dict)


class Function:
    """`void name(ptr frame)`, while it is being written."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.ranges: dict[Operand, tuple[float, float]] = {}  # of integers, where known
        self._numbers = count()
        self._scopes = [_Scope(floor=0)]
        self._stack: list[str] = []
        self._declarations: dict[str, None] = {}

    def fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def pure(self, instruction: str, *operands: Operand) -> Operand:
        """A value that depends on its operands alone."""
        for scope in self._scopes:
            if instruction in scope.known:
                return scope.known[instruction]
        depth = max([self._scopes[-1].floor, *(operand.depth for operand in operands)])
        scope, result = self._scopes[depth], Operand(self.fresh(), depth)
        scope.lines.append(f"{result.text} = {instruction}")
        scope.known[instruction] = result
        return result

    def here(self, instruction: str) -> Operand:
        """A value that must be computed at this point, such as a load from memory that changes."""
        result = Operand(self.fresh(), len(self._scopes) - 1)
        self.write(f"{result.text} = {instruction}")
        return result

    def write(self, *lines: str) -> None:
        self._scopes[-1].lines.extend(lines)

    def reserve(self, kind: str) -> Operand:
        """Room on the stack."""
        result = Operand(self.fresh())
        self._stack.append(f"{result.text} = alloca {kind}")
        return result

    def declare(self, signature: str) -> None:
        self._declarations[f"declare {signature}"] = None

    @contextmanager
    def nested(self, *, conditional: bool) -> Iterator[None]:
        self._scopes.append(_Scope(len(self._scopes) if conditional else self._scopes[-1].floor))
        try:
            yield
        finally:
            inner = self._scopes.pop()
            self.write(*inner.lines)

    def text(self, name: str) -> str:
        (body,) = self._scopes
        # no-builtins: a loop that clears memory must not become a call to memset.
        attributes = f'nounwind "no-builtins" "min-legal-vector-width"="{32 * self.target.lanes}"'
        attributes += f' "stack-probe-size"="{LARGEST_FRAME}"'
        opening = f"define void @{name}(ptr %frame) {attributes} {{"
        return "\n".join([*self._declarations, opening, *self._stack, *body.lines, "ret void", "}"])


_current: ContextVar[Function] = ContextVar("function")
current = _current.get


@contextmanager
def writing(target: Target) -> Iterator[Function]:
    """Inside this block, the vector language writes to a new function."""
    token = _current.set(Function(target))
    try:
        yield current()
    finally:
        _current.reset(token)
