"""SIGTERM and SIGHUP end Python without unwinding, which would leave copies of images behind."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

# With the process that made each, because a forked child inherits the handler.
temporary: dict[Path, int] = {}


def remove_and_end(number: int, _frame: object) -> None:
    for path, owner in list(temporary.items()):
        if owner == os.getpid():
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                path.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextlib.contextmanager
def removed_if_terminated(path: Path) -> Iterator[None]:
    """Python still dies of the signal. A handler of the user's own stays in place."""
    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if may_handle and signal.getsignal(number) == signal.SIG_DFL
    ]
    temporary[path] = os.getpid()
    try:
        for number in numbers:
            signal.signal(number, remove_and_end)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        del temporary[path]
