"""A failure on one rank ends the job, promptly, with a message and the right status."""

import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from driver import (
    Trainer,
    checkpoints,
    losses,
    only_error,
    pictures,
    rows,
    skip_under_address_sanitizer,
    tensors,
    unavailable,
    wait_until,
)
from jobs import (
    ENDLESS,
    SMALL,
    ends_promptly,
    files_in,
    host,
    is_running,
    logged_steps,
    promptly,
    rank_processes,
    saved_steps,
    wait_for,
    wait_for_step,
)


@pytest.fixture
def options(images):
    return ["--data", images, *SMALL, *ENDLESS, "--out", "run"]


def test_a_dead_rank_ends_the_others(trainer, options):
    job = trainer.start(*options, ranks=2, env={"TRAINER_OUTCOME_FILE": "outcome"})
    wait_for_step(job, "run", 1)
    ranks = rank_processes(job)
    os.kill(ranks[1], signal.SIGKILL)
    result = ends_promptly(job, 128 + signal.SIGKILL)
    assert re.search(rf"rank 1 with PID \d+ on node {host()}", result.stdout + result.stderr)
    wait_until(lambda: not is_running(ranks[0]))
    assert not Path("outcome").exists()  # which has the batch script retry


@pytest.mark.parametrize(("ranks", "stalled"), [(2, 0), (3, 2)])
def test_a_stalled_rank_is_named(trainer, options, ranks, stalled):
    job = trainer.start(*options, "--stall-timeout", "3s", ranks=ranks)
    wait_for_step(job, "run", 1)
    processes = rank_processes(job)
    os.kill(processes[stalled], signal.SIGSTOP)
    message = only_error(ends_promptly(job, 1))
    assert message.endswith(f"(--stall-timeout): rank {stalled} on {host()} does not answer")
    wait_until(lambda: not any(map(is_running, processes.values())))


def test_a_stall_while_starting(trainer, options):
    Path("run").mkdir()
    os.mkfifo("run/.lock-1")  # reading it hangs, as on a file server that has gone
    job = trainer.start(*options, "--start-timeout", "2s", ranks=2)
    errors = ends_promptly(job, 1).stderr
    assert f"no progress for 2 s (while starting): rank 0 on {host()}" in errors


def test_a_job_that_was_suspended_as_a_whole_has_not_stalled(trainer, options):
    job = trainer.start(*options, "--stall-timeout", "3s")
    wait_for_step(job, "run", 1)
    job.send_signal(signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(4)
    job.send_signal(signal.SIGCONT)
    wait_for_step(job, "run", logged_steps("run") + 50)


def test_data_that_vanishes_under_a_job(trainer, options):
    np.save("images.npy", pictures(47, 16))
    job = trainer.start(*options, "--data", "images.npy", ranks=2)
    wait_for_step(job, "run", 1)
    os.truncate("images.npy", 128)
    assert "images.npy" in only_error(ends_promptly(job, 2))


@pytest.mark.parametrize("rate", [1e12, 1e30])
def test_divergence_stops_every_rank_and_is_never_saved(trainer, options, rate):
    options += ["--optimizer", "sgd", "--lr", rate, "--warmup-epochs", 0]
    job = trainer.start(
        *options, "--save-every", 1, "--keep", 99, ranks=2, env={"TRAINER_OUTCOME_FILE": "outcome"}
    )
    assert "training diverged" in only_error(ends_promptly(job, 1))
    assert Path("outcome").read_text() == "failed\n"
    assert losses("run") and np.isfinite(losses("run")).all()
    while checkpoints("run"):
        for group in ("model", "optimizer/first_moment"):
            assert all(np.isfinite(values).all() for values in tensors("run", group).values())
        checkpoints("run")[-1].unlink()


def test_weights_that_overflow_in_the_last_step_are_not_saved(trainer, options):
    options += ["--optimizer", "sgd", "--lr", 1e30, "--warmup-epochs", 0, "--max-steps", 1]
    job = trainer.start(*options, "--weight-decay", 1e30)
    assert "is not finite after step 1" in only_error(ends_promptly(job, 1))
    assert not list(Path("run/checkpoints").iterdir())


def test_a_loss_at_chance_gets_one_warning_and_a_falling_one_none(trainer, options):
    np.save("black.npy", np.zeros((47, 8, 8, 3), np.uint8))
    with promptly():
        result = trainer(*options, "--data", "black.npy", "--max-steps", 61)
    assert result.stderr.count("at chance, ln(2B - 1) = 1.946") == 1
    assert losses("run") == pytest.approx([np.log(7)] * 61, abs=1e-4)

    easy = ["--crop-min-scale", 1, "--jitter-prob", 0, "--gray-prob", 0, "--flip-prob", 0]
    assert "chance" not in trainer(*options, *easy, "--max-steps", 31, "--out", "easy").stderr


@pytest.fixture
def on_small_disk(trainer):
    """The trainer with a disk of 7 MB at ./disk, and where that disk is seen from outside."""
    Path("disk").mkdir()
    holder = subprocess.Popen(
        ["unshare", "--mount", "sh", "-ec", "mount -t tmpfs -o size=7m none disk; echo; read _"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    if not holder.stdout.readline():
        unavailable("a disk that can fill up needs root, and the right to make namespaces")
    wrapper = Path("inside").absolute()
    wrapper.write_text(
        f'#!/bin/sh\nexec nsenter --mount=/proc/{holder.pid}/ns/mnt env --chdir="$PWD" '
        f'"{trainer.program}" "$@"\n'
    )
    wrapper.chmod(0o755)
    inside = Trainer(wrapper)
    yield inside, Path(f"/proc/{holder.pid}/cwd/disk")
    inside.end_jobs()
    holder.communicate()


def fill(disk, leaving):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - leaving))


def test_a_full_disk_is_found_early_and_leaves_the_last_checkpoint_whole(on_small_disk, options):
    trainer, disk = on_small_disk
    options += ["--out", "disk/run"]
    for leaving, cause in ((0, "disk or quota is full"), (10**6, "of space left")):
        fill(disk, leaving)
        with promptly():
            assert cause in trainer.refuses(*options, ranks=2)
        (disk / "filler").unlink()

    # There is room for two checkpoints, and the third fills the disk.
    result = ends_promptly(trainer.start(*options, "--save-every", 2, ranks=2), 1)
    assert "--keep 3 needs" in result.stderr
    assert re.search(rf"rank 0 on {host()}.*No space left on device", only_error(result))
    assert sorted(path.name for path in (disk / "run/checkpoints").iterdir()) == [
        "step-000000002.h5",
        "step-000000004.h5",
    ]
    checkpoints(disk / "run")[0].unlink()
    result = trainer(*options, "--max-steps", 5, ranks=2)
    assert "from step 4" in result.stdout and "damaged" not in result.stderr
    assert [row["step"] for row in rows(disk / "run")] == [1, 2, 3, 4, 5]


def test_a_quota_is_found_early_or_when_it_bites(trainer, options):
    limit = (10**6, 10**6)
    with promptly():
        message = trainer.refuses(
            *options, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        )
    assert "cannot write a checkpoint" in message and not rows("run")

    job = trainer.start(*options, "--save-every", 5)
    wait_for(job, lambda: checkpoints("run"))
    resource.prlimit(job.pid, resource.RLIMIT_FSIZE, limit)
    assert "File too large" in only_error(ends_promptly(job, 1))
    last = saved_steps("run")[-1]
    assert f"from step {last}" in trainer(*options, "--max-steps", last + 1).stdout


def test_an_unwritable_folder_is_found_before_training(trainer, options):
    Path("file").touch()
    for out in ("file", "file/run", "/proc/run"):
        with promptly():
            assert "choose another --out" in trainer.refuses(*options, "--out", out)

    trainer(*options, "--max-steps", 1)
    before = files_in("run")
    # Without its capabilities, root too is bound by permissions.
    drop = "setpriv --bounding-set=-all --inh-caps=-all " if os.geteuid() == 0 else ""
    Path("plain").write_text(f'#!/bin/sh\nexec {drop}"{trainer.program}" "$@"\n')
    Path("plain").chmod(0o755)
    for folder in (Path("run"), Path("run/checkpoints")):
        folder.chmod(0o555)
        with promptly():
            assert "Permission denied" in Trainer("./plain").refuses(*options)
        folder.chmod(0o755)
    assert files_in("run") == before


def test_a_batch_that_cannot_fit_is_refused_with_one_that_does(trainer):
    skip_under_address_sanitizer("a program cannot start in a limited address space")

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (900 << 20, 900 << 20))

    options = ["--width", 8, "--image-size", 64, "--stem", "cifar", "--threads", 1, "--out", "run"]
    options += ["--max-steps", 1]
    limited = {"preexec_fn": limit_memory, "env": {"MALLOC_ARENA_MAX": "1"}}
    with promptly():
        message = trainer.refuses(*options, "--batch-size", 1024, **limited)
    assert not Path("run").exists()
    fits = int(re.search(r"--batch-size (\d+) would fit", message)[1])
    assert "would fit" in trainer.refuses(*options, "--batch-size", fits * 11 // 10 + 1, **limited)
    trainer(*options, "--batch-size", fits, **limited)
    assert saved_steps("run") == [1]
