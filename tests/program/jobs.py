"""Jobs that are interfered with while they run."""

import contextlib
import os
import time
from pathlib import Path

from driver import checkpoints, children, finish, wait_until

# A step takes a few milliseconds. With the 47 test images an epoch has 11.
SMALL = ["--width", 8, "--image-size", 8, "--batch-size", 4, "--proj-dim", 8, "--log-every", 1]
SMALL += ["--threads", 1]
ENDLESS = ["--epochs", 100000]

# Generous for a loaded machine, and far below the default --stall-timeout.
PROMPTLY = 60


def logged_steps(run):
    log = Path(run, "metrics.jsonl")
    return log.read_bytes().count(b"\n") if log.exists() else 0


def wait_for(job, condition):
    wait_until(lambda: job.poll() is not None or condition(), interval=0.003)
    assert job.poll() is None, job.communicate()


def wait_for_step(job, run, step):
    wait_for(job, lambda: logged_steps(run) >= step)


def saved_steps(run):
    return [int(path.stem.removeprefix("step-")) for path in checkpoints(run)]


def rank_processes(job):
    """The process of each rank of a job under mpirun, by its number."""
    found = {}
    for pid in children(job.pid):
        for word in Path(f"/proc/{pid}/environ").read_text().split("\0"):
            if word.startswith(("OMPI_COMM_WORLD_RANK=", "PMI_RANK=")):
                found[int(word.partition("=")[2])] = pid
    return found


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def ends_promptly(job, status):
    return finish(job, status, PROMPTLY)


def files_in(folder):
    """Every file's content, by its path."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextlib.contextmanager
def promptly():
    start = time.monotonic()
    yield
    assert time.monotonic() - start < PROMPTLY


def host():
    return os.uname().nodename.partition(".")[0]
