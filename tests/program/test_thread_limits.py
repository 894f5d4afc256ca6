"""Threads that the system refuses end the job with a message."""

import resource

import pytest
from driver import only_error, skip_under_address_sanitizer
from jobs import PROMPTLY, SMALL

GIB = 1 << 30


def room_for(threads):
    """A thread's stack is as large as the stack's limit, and counts against the address space."""
    skip_under_address_sanitizer("the address space cannot be limited")

    def limit():
        resource.setrlimit(resource.RLIMIT_STACK, (4 * GIB, 4 * GIB))
        resource.setrlimit(resource.RLIMIT_AS, ((4 * threads + 3) * GIB,) * 2)

    return {"preexec_fn": limit, "timeout": PROMPTLY}


@pytest.mark.parametrize("ranks", [None, 2])
def test_compute_threads(trainer, images, ranks):
    options = ["--data", images, *SMALL, "--threads", 40, "--out", "run"]
    message = only_error(trainer(*options, ranks=ranks, status=1, **room_for(12)))
    assert "of 40 compute threads" in message and "--threads" in message


def test_reader_threads(trainer, images):
    readers = ["--data", images, "--reader-threads", 40]
    for command in (["pack", "--out", "packed.h5"], [*SMALL, "--batch-size", 40, "--out", "run"]):
        message = only_error(trainer(*command, *readers, status=1, **room_for(12)))
        assert "reader threads could start" in message and "--reader-threads" in message


def test_each_background_thread(trainer, images):
    """With more and more compute threads the last to start is refused, then the one before it."""
    options = ["--data", images, *SMALL, "--reader-threads", 1, "--max-steps", 2, "--save-every", 1]
    messages = []
    for threads in range(2, 10):
        more = ["--threads", threads, "--out", f"run{threads}"]
        result = trainer(*options, *more, status=None, **room_for(8))
        if result.returncode != 0:
            assert result.returncode == 1 and "--threads" in only_error(result)
            messages.append(only_error(result))
    assert sum("background thread" in message for message in messages) >= 3
