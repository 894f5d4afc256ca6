"""A job that waits for input says so once, with the cause and the cure."""

import os
import re
import signal
from pathlib import Path

import pytest
from driver import assert_same_run, finish, unavailable, wait_until
from jobs import ENDLESS, SMALL, host, logged_steps, wait_for_step
from slow_input import input_warnings, slow_reads


@pytest.fixture
def job(images):
    return ["--data", images, *SMALL, "--stem", "imagenet"]


def test_the_rank_with_slow_storage_is_named(trainer, job):
    options = [*job, "--reader-threads", 1, "--max-steps", 10]
    assert not input_warnings(trainer(*options, "--out", "fast", ranks=2).stderr)

    Path("start-rank").write_text(
        "#!/bin/sh\n"
        '[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 1 ] || unset LD_PRELOAD\n'
        f'exec "{trainer.program}" "$@"\n'
    )
    Path("start-rank").chmod(0o755)
    trainer.program = Path("start-rank").absolute()
    result = trainer(*options, "--out", "slow", ranks=2, env=slow_reads(sleep_ms=200))
    (warning,) = input_warnings(result.stderr)
    share = re.search(rf"for (\d+)% of the time, most of all rank 1 on {host()}", warning)[1]
    assert 10 <= int(share) <= 100
    assert "storage is too slow" in warning and "TRAINER_STAGE=1" in warning
    assert_same_run("slow", "fast")


@pytest.mark.parametrize(
    ("options", "env", "cure"),
    [
        (["--reader-threads", 1], {}, "its 1 reader thread on 2 cores. Raise --reader-threads"),
        (
            [],
            {"OMP_NUM_THREADS": "1", "SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "1"},
            "its 2 reader threads on 2 cores. Ask Slurm for more cores (--cpus-per-gpu",
        ),
    ],
)
def test_slow_decoding_gets_the_cure_that_applies(trainer, job, options, env, cure):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        unavailable("this needs two cores")
    result = trainer(
        *job,
        *options,
        *("--batch-size", 20, "--max-steps", 8),
        env=env | slow_reads(spin_ms=25),
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    (warning,) = input_warnings(result.stderr)
    assert f"Decoding is too slow with {cure}" in warning


def test_a_long_job_warns_on_its_way_and_only_once(trainer, job):
    options = [*job, *ENDLESS, "--reader-threads", 1, "--out", "run"]
    running = trainer.start(*options, env=slow_reads(sleep_ms=100))
    os.set_blocking(running.stderr.fileno(), False)
    said = bytearray()

    def has_warned():
        said.extend(running.stderr.buffer.read() or b"")
        return b"waited for input" in said

    wait_until(has_warned, interval=0.1, explain=said.decode)
    wait_for_step(running, "run", logged_steps("run") + 3)
    running.send_signal(signal.SIGUSR1)
    assert len(input_warnings(said.decode() + finish(running, 75).stderr)) == 1
