"""Turns Ctrl-C and SIGTERM into a request to stop, so that the work so far is kept."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

INTERRUPTED, TERMINATED = "Interrupted", "Terminated"
_REASONS = {signal.SIGINT: INTERRUPTED, signal.SIGTERM: TERMINATED}


@contextmanager
def stop_requests() -> Iterator[list[str]]:
    """Yield a list that gets a stop reason at the first signal. A second signal acts as usual."""
    requests: list[str] = []
    # Only the main thread can take signals. One that is ignored, or handled outside Python, stays so.
    is_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in _REASONS if is_main}
    usual = {number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(number: int, frame: FrameType | None) -> None:
        restore()
        requests.append(_REASONS[signal.Signals(number)])

    try:
        for number in usual:
            signal.signal(number, request)
        yield requests
    finally:
        restore()
