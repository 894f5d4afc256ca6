"""An interrupted call saves, leaves no process behind, and resumes exactly."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import simclr_trainer as st
from driver import (
    assert_same_run,
    checkpoints,
    children,
    pictures,
    rows,
    wait_until,
)
from python_package import TINY, use_mpich

IMAGES = pictures(40, 16)
OPTIONS = {"ranks": 2, "threads": 1, "epochs": 100_000, "warmup_epochs": 1, **TINY}
TRAIN = f"st.train(images, out='a', **{OPTIONS})"


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Cell:
    """A Python in a process group of its own, as a notebook's kernel is."""

    def __init__(self, call):
        np.save("images.npy", IMAGES)
        text = f"import numpy, simclr_trainer as st\nimages = numpy.load('images.npy')\n{call}"
        with open("log", "w") as log:
            self.python = subprocess.Popen(
                [sys.executable, "-c", text],
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.ranks, self.launchers = [], []

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.python.poll() is not None, explain=self.output)
        assert self.python.poll() is None, self.output()
        self.ranks = children(self.python.pid)
        pid = self.python.pid
        self.launchers = list(
            map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        )

    def output(self):
        return Path("log").read_text()

    def left(self):
        return [pid for pid in self.launchers + self.ranks if is_running(pid)]

    def ends_interrupted(self):
        assert self.python.wait(60) == -signal.SIGINT, self.output()
        assert self.output().endswith("KeyboardInterrupt\n") and self.launchers
        wait_until(lambda: not self.left(), timeout=2)


@pytest.fixture
def start():
    cells = []
    yield lambda call: cells.append(Cell(call)) or cells[-1]
    for cell in cells:
        cell.python.kill()
        for pid in cell.left():
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "send, number, mpi",
    [
        (os.kill, signal.SIGINT, "built"),
        (os.killpg, signal.SIGINT, "built"),
        (os.killpg, signal.SIGKILL, "built"),
        (os.killpg, signal.SIGINT, "mpich"),
        (os.killpg, signal.SIGKILL, "mpich"),
    ],
)
def test_the_run_is_saved_and_the_same_call_resumes_it(start, monkeypatch, send, number, mpi):
    if mpi == "mpich":
        use_mpich(monkeypatch)
    cell = start(TRAIN)
    cell.wait_for(lambda: len(rows("a")) >= 3)
    assert len(cell.ranks) == 2
    # Held, so that the signal comes twice before the job can end.
    os.kill(cell.ranks[0], signal.SIGSTOP)
    send(cell.python.pid, number)
    time.sleep(0.2)
    send(cell.python.pid, number)
    time.sleep(0.2)
    os.kill(cell.ranks[0], signal.SIGCONT)
    if number == signal.SIGINT:
        cell.ends_interrupted()
        assert "Stopped by a signal" in cell.output()
    wait_until(lambda: not cell.left(), timeout=60)

    saved = rows("a")[-1]["step"]
    assert [path.name for path in checkpoints("a")] == [f"step-{saved:09}.h5"]
    for out in ("a", "unbroken"):
        st.train(IMAGES, out=out, max_steps=saved + 2, **OPTIONS)
    assert_same_run("a", "unbroken")


def test_the_run_is_saved_when_the_interrupt_also_ends_the_reader_of_the_output(start):
    tee = "import os, subprocess\ntee = subprocess.Popen('cat', stdin=subprocess.PIPE)\n"
    tee += "for stream in (1, 2): os.dup2(tee.stdin.fileno(), stream)\n"
    cell = start(tee + TRAIN)
    cell.wait_for(lambda: rows("a"))
    reader, rank, _ = cell.ranks
    # Held, so that the job cannot save before Python has found the pipe closed.
    os.kill(rank, signal.SIGSTOP)
    os.kill(reader, signal.SIGINT)
    wait_until(lambda: not is_running(reader))
    cell.python.send_signal(signal.SIGINT)
    time.sleep(1.5)
    os.kill(rank, signal.SIGCONT)
    assert cell.python.wait(60) == -signal.SIGINT
    assert [path.name for path in checkpoints("a")] == [f"step-{rows('a')[-1]['step']:09}.h5"]


def test_a_second_interrupt_ends_a_job_that_cannot_save(start):
    cell = start(TRAIN)
    cell.wait_for(lambda: rows("a"))
    os.kill(cell.ranks[0], signal.SIGSTOP)
    cell.python.send_signal(signal.SIGINT)
    cell.wait_for(lambda: "Interrupt again" in cell.output())
    time.sleep(1.2)
    # mpirun wakes the rank before it ends it, so whether there is a checkpoint is a matter of luck.
    cell.python.send_signal(signal.SIGINT)
    cell.ends_interrupted()


def test_an_interrupt_during_the_launch_ends_the_job(start):
    cell = start(TRAIN)
    cell.wait_for(lambda: children(cell.python.pid))
    time.sleep(0.05)
    cell.python.send_signal(signal.SIGINT)
    cell.ends_interrupted()


def test_a_command_with_nothing_to_save_is_ended(start, run):
    many = "images.repeat(200, 0), ranks=2, image_size=512, device='cpu', out='f.npy'"
    cell = start(f"st.embed({str(run.path)!r}, {many})")
    cell.wait_for(lambda: "Encoder:" in cell.output())
    cell.python.send_signal(signal.SIGINT)
    cell.ends_interrupted()
    assert "Saving" not in cell.output() and not Path("f.npy").exists()


def test_a_terminated_python_leaves_no_copy_of_the_images(start, run, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("scratch"))
    cell = start(f"st.embed({str(run.path)!r}, images.repeat(200, 0), image_size=512)")
    cell.wait_for(lambda: "Encoder:" in cell.output())
    assert list(Path("scratch").glob(".simclr-*/images-*"))
    cell.python.terminate()
    assert cell.python.wait(60) == -signal.SIGTERM
    assert not list(Path("scratch").glob(".simclr-*"))
