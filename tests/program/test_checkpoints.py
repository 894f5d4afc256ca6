"""Saving, damage, what a resume accepts and refuses, and the run folder's lock."""

import shutil
import signal
import time
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import assert_close, assert_same_run, checkpoints, losses, pictures, rows, tensors
from jobs import ENDLESS, SMALL, ends_promptly, files_in, promptly, saved_steps, wait_for_step


@pytest.fixture
def options(images):
    return ["--data", images, *SMALL, "--epochs", 2, "--out", "run"]


def test_intervals_and_keeping(trainer, options):
    trainer(*options, "--save-every", 8, "--save-every-epochs", 1, "--keep", 9)
    assert saved_steps("run") == [8, 11, 16, 22]
    trainer(*options, "--out", "timed", "--save-every-minutes", 1e-9, "--max-steps", 5)
    assert saved_steps("timed") == [3, 4, 5]
    assert "save-every-minutes = 5\n" in Path("run/config.toml").read_text()


def test_a_checkpoint_written_in_the_background_is_that_of_its_step(trainer, options):
    trainer(*options, "--save-every", 1, "--max-steps", 5)
    trainer(*options, "--out", "other", "--max-steps", 3)
    assert checkpoints("run")[0].read_bytes() == checkpoints("other")[0].read_bytes()


def test_the_file_ends_in_its_checksum(trainer, options):
    trainer(*options, "--max-steps", 0)
    content = checkpoints("run")[0].read_bytes()
    assert content[-20:] == b"SIMCLR-CRC32%08x" % zlib.crc32(content[:-20])


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_a_damaged_checkpoint_is_reported_and_the_one_before_it_used(trainer, options):
    options += ["--save-every", 2, "--max-steps", 4]
    trainer(*options)
    shutil.copytree("run", "whole")
    newest = checkpoints("run")[-1]
    content = newest.read_bytes()
    for damaged in (
        b"",
        content[: len(content) // 2],
        flipped(content, len(content) // 2),
        flipped(content, content.index(b"temperature = 0.2") + 16),
        flipped(content[:-20], len(content) // 2),  # no trailer: the tensors' own checksums
        content[:-200] + bytes(200),
        content[:-20] + bytes(20),
    ):
        newest.write_bytes(damaged)
        result = trainer(*options)
        assert f"{newest} is damaged" in result.stderr and "HDF5-DIAG" not in result.stderr
        assert "from step 2" in result.stdout
        assert Path(f"{newest}.damaged").read_bytes() == damaged
        assert_same_run("run", "whole")


def test_with_no_usable_checkpoint_nothing_is_touched(trainer, options):
    trainer(*options, "--save-every", 1, "--max-steps", 2)
    with h5py.File(checkpoints("run")[-1], "r+") as file:
        file.attrs["format_version"] = 3
    before = files_in("run")
    assert "format version 3, and this program reads up to 2" in trainer.refuses(*options)
    assert files_in("run") == before

    for path in checkpoints("run"):
        path.write_bytes(b"junk")
    before = files_in("run")
    assert "No older one is left" in trainer.refuses(*options)
    assert files_in("run") == before


def test_another_recipe_or_other_images_are_refused_and_moved_ones_are_not(
    trainer, options, images
):
    trainer(*options, "--max-steps", 2)
    before = files_in("run")
    message = trainer.refuses(*options, "--lr", 0.5, "--seed", 7, "--epochs", 1, ranks=2)
    for difference in ("--lr 0.5 (was 0.001)", "--seed 7 (was 0)", "--epochs 1 (was 2)"):
        assert difference in message
    np.save("other.npy", pictures(47, 16, seed=1))
    assert "--data holds other images" in trainer.refuses(*options, "--data", "other.npy")
    assert files_in("run") == before

    shutil.copy(images, "moved.h5")
    Path("run").rename("moved")
    result = trainer(*options, "--data", "moved.h5", "--out", "moved", "--max-steps", 3)
    assert "from step 2" in result.stdout


def test_resuming_on_another_number_of_ranks(trainer, images):
    options = ["--data", images, "--width", 8, "--log-every", 1, "--optimizer", "sgd"]
    options += ["--batch-size-per-rank", 6]
    trainer(*options, "--out", "run", "--max-steps", 2, ranks=2)
    shutil.copytree("run", "two")
    trainer(*options, "--out", "two", "--max-steps", 3, ranks=2)
    result = trainer(*options, "--out", "run", "--max-steps", 3, ranks=3)
    assert "The batch stays at the 12 images" in result.stdout
    assert losses("run") == pytest.approx(losses("two"), abs=1e-4)
    assert_close(tensors("run"), tensors("two"), 1e-4)


def test_a_finished_run_says_so_and_more_epochs_extend_it(trainer, options):
    options += ["--epochs", 1, "--warmup-epochs", 0]
    trainer(*options)
    before = files_in("run")
    assert "already finished" in trainer(*options, ranks=2).stdout
    assert files_in("run") == before

    assert "the schedule is recomputed" in trainer(*options, "--epochs", 2).stdout
    assert [row["step"] for row in rows("run")] == list(range(1, 23))
    steps = np.arange(22)
    lengths = np.where(steps < 11, 11, 22)
    expected = 1e-3 * (1 + np.cos(np.pi * steps / lengths)) / 2
    assert [row["lr"] for row in rows("run")] == pytest.approx(expected, rel=1e-6)


def test_the_log_loses_what_came_after_the_checkpoint(trainer, options):
    trainer(*options, "--save-every", 2, "--max-steps", 4)
    checkpoints("run")[-1].unlink()
    with open("run/metrics.jsonl", "a") as log:
        log.write('{"step": 5, "lo')
    trainer(*options, "--max-steps", 5)
    assert [row["step"] for row in rows("run")] == [1, 2, 3, 4, 5]


def test_a_config_of_the_users_own_in_the_folder_is_kept(trainer, options):
    Path("run").mkdir()
    Path("run/config.toml").write_text("lr = 0.01  # mine\n")
    for steps in (0, 1):
        trainer(*options, "--config", "run/config.toml", "--max-steps", steps)
    assert Path("run/config.toml.original").read_text() == "lr = 0.01  # mine\n"


def test_a_second_job_is_refused_and_the_first_goes_on(trainer, options):
    first = trainer.start(*options, *ENDLESS, "--log-every", 1000)
    wait_for_step(first, "run", 1)
    with promptly():
        assert f"in use by another job (process {first.pid} " in trainer.refuses(*options, *ENDLESS)
    first.send_signal(signal.SIGUSR1)
    ends_promptly(first, 75)


def test_a_job_on_another_host_is_known_by_its_heartbeat(trainer, options):
    def beat():
        with open("run/.lock-1", "r+") as lock:
            lock.write(f"elsewhere 1 0 1 another-boot {time.monotonic_ns()}\n")

    Path("run").mkdir()
    Path("run/.lock-1").touch()
    beat()
    job = trainer.start(*options)
    with promptly():
        while job.poll() is None:
            beat()
            time.sleep(0.2)
    assert "process 1 on elsewhere" in ends_promptly(job, 2).stderr

    # That host has died.
    ends_promptly(trainer.start(*options, "--max-steps", 0), 0)
    assert not list(Path("run").glob(".lock-*"))


def test_a_job_whose_folder_was_taken_over_stops_writing(trainer, options):
    job = trainer.start(*options, *ENDLESS)
    wait_for_step(job, "run", 1)
    Path("run/.lock-2").touch()
    assert "another job has taken it over" in ends_promptly(job, 1).stderr
    assert not checkpoints("run")
