"""`trainer tune`, and runs that follow its table. Emulated times say nothing about a GPU."""

import re
import signal
from pathlib import Path

import h5py
import pytest
from driver import (
    assert_close,
    assert_same_run,
    checkpoints,
    children,
    only_error,
    tensors,
    wait_until,
)
from emulator import machine

HEADER = "simclr-tuning 1\ngpu emulated\narchitecture sm_90\nmultiprocessors 1\nprecision bf16\n"
# The stem of `job` on one rank, whose weight gradient has ten tiles.
STEM = "wgrad 10 4 4 4 8 3 1 stem 5\n"


@pytest.fixture
def job(tiny):
    return [*tiny, "--image-size", 4, "--batch-size", 5]


def table_rows(path):
    lines = [line.partition("#")[0].split() for line in Path(path).read_text().splitlines()]
    return [words for words in lines if len(words) == 10]


def write_table(path, rows):
    Path(path).write_text(f"{HEADER}{rows}end\n")


def kept_table(run):
    with h5py.File(checkpoints(run)[-1]) as file:
        return file.attrs.get("tuning")


def test_a_tuned_run_on_two_ranks_survives_bad_kernels_and_resumes_exactly(trainer, gpu, job):
    # Only the 128x64 tiles are left, and the default of most weight gradients hangs.
    env = machine(skipped_kernel="k256x64", faulting_kernel="k128x128", hanging_kernel="k64x128")
    env |= machine(built_for_90a=0)
    limits = ["--kernel-timeout", "5s", "--tune-time", "1h"]
    tuned = gpu("tune", *job, "--ranks", 2, *limits, "--out", "tables/t", env=env)
    assert sorted(
        re.findall(r"the (\w+ kernel \w+) is left out, because it (\w+)", tuned.stderr)
    ) == [
        ("dgrad kernel mma_128x128", "failed"),
        ("dgrad kernel mma_256x64", "gave"),
        ("forward kernel mma_128x128", "failed"),
        ("forward kernel mma_256x64", "gave"),
        ("wgrad kernel mma_128x128", "failed"),
        ("wgrad kernel mma_64x128", "exceeded"),
    ]
    assert "planted illegal address" in tuned.stderr and re.search(r"\[1/\d+, ", tuned.stdout)
    rows = table_rows("tables/t")
    assert {row[8] for row in rows} - {"persistent_1x1", "window"} == {"stem", "mma_128x64"}
    assert {row[1] for row in rows} == {"6", "4"}, "the ranks have three images and two"
    assert [path.name for path in Path("tables").iterdir()] == ["t"]

    two = {"ranks": 2, "env": machine()}
    options = [*job, "--tuning", "tables/t"]
    whole = gpu(*options, "--max-steps", 3, "--out", "whole", **two)
    assert re.search(r"Tuning: (\d+) of \1 convolutions", whole.stdout)
    assert "tuning" not in whole.stderr and "checksum" not in whole.stderr
    gpu(*options, "--max-steps", 1, "--out", "parts", **two)
    Path("tables/t").unlink()
    resumed = gpu("--config", "parts/config.toml", "--max-steps", 3, **two)
    assert "goes on with the table in its checkpoint" in resumed.stderr
    assert_same_run("parts", "whole")

    on_cpu = trainer(*job, "--max-steps", 4, "--out", "parts")
    assert "runs on the CPU, so it uses the default kernels" in on_cpu.stderr
    assert kept_table("parts") == kept_table("whole") is not None


def test_tune_chooses_the_kernels_of_a_vit(gpu, job):
    vit = [*job, "--arch", "vit_tiny", "--width", 32, "--heads", 2, "--depth", 1]
    gpu("tune", *vit, "--tune-time", "1h", "--out", "table", env=machine())
    assert {"linear", "dlinear", "wgrad"} <= {row[0] for row in table_rows("table")}
    tuned = gpu(*vit, "--tuning", "table", "--max-steps", 1, "--out", "run", env=machine())
    assert re.search(r"Tuning: (\d+) of \1 ", tuned.stdout) and "tuning" not in tuned.stderr


def test_a_table_decides_the_kernels_and_the_checkpoint_keeps_deciding(gpu, job):
    def run(out, steps, *more):
        options = ["--optimizer", "sgd", "--max-steps", steps, "--out", out]
        return gpu(*job, *options, *more, env=machine())

    unusable = "forward 10 4 4 4 8 3 1 future 0\nwgrad 10 4 4 8 8 3 1 mma_128x64 999\n"
    write_table("t", STEM + unusable)
    said = run("whole", 2, "--tuning", "t")
    assert "Tuning: 1 of" in said.stdout
    assert "does not match its checksum" in said.stderr and "has no row for" in said.stderr
    assert "replace 2 rows" in said.stderr and "no forward kernel 'future'" in said.stderr

    run("parts", 1, "--tuning", "t")
    run("default", 1)
    assert kept_table("default") is None
    tuned, default = (tensors(name, "optimizer/first_moment") for name in ("parts", "default"))
    assert [name for name in tuned if (tuned[name] != default[name]).any()] == ["conv1.weight"]
    assert_close(tuned, default, 1e-5)

    write_table("t", STEM.replace("stem 5", "stem 3"))
    assert "The run keeps its own" in run("parts", 2, "--tuning", "t").stderr
    assert_same_run("parts", "whole")


def test_a_table_reaches_wgmma_only_in_a_build_for_90a(gpu, job):
    def run(out, **settings):
        options = ["--optimizer", "sgd", "--max-steps", 1, "--tuning", "t", "--out", out]
        return gpu(*job, *options, env=machine(**settings))

    tiles = {"forward": "128x128", "dgrad": "128x128", "wgrad": "128x256"}
    write_table("t", "".join(f"{name} 10 4 4 8 8 3 1 wgmma_{tiles[name]} 0\n" for name in tiles))
    assert "Tuning: 3 of" in run("wgmma").stdout
    assert "wgmma_128x128 cannot run" in run("plain", built_for_90a=0).stderr
    assert_close(*(tensors(name, "optimizer/first_moment") for name in ("wgmma", "plain")), 1e-5)


def test_the_self_test_covers_the_kernels_of_a_table(gpu, job):
    # With the shared memory of sm_86, this tile is never a default.
    env = machine(capability=86, skipped_kernel="k256x64")
    write_table("t", "forward 10 4 4 8 8 3 1 mma_256x64 0\n")
    options = [*job, "--tuning", "t", "--max-steps", 0, "--out", "run"]
    assert "but this job runs on emulated GPU 0 (sm_86" in gpu(*options, env=env).stderr

    Path("t").write_text(Path("t").read_text().replace("sm_90", "sm_86"))
    error = only_error(gpu(*options, "--max-steps", 1, env=env, status=1))
    assert "forward kernel mma_256x64 failed its self-test" in error, "only the file's table suits"


def test_tune_stops_at_its_time_limit(gpu, images):
    options = ["--tune-time", "0.001s", "--kernel-timeout", "5m", "--precision", "fp32"]
    Path("job.toml").write_text('out = "runs/a"\ntuning = "t"\nbatch-size-per-rank = 3\n')
    job = ["--data", images, "--width", 8, "--image-size", 4]
    write_table("t", STEM)
    said = gpu("tune", "--config", "job.toml", *job, *options, "--out", "t", ranks=2, env=machine())
    assert "--tune-time ran out" in said.stderr and "batch 6 on 2 ranks" in said.stdout
    assert {row[8] for row in table_rows("t")} == {"plain"}


def test_tune_fails_if_a_convolution_has_no_kernel_left(gpu, job):
    options = ["--tune-time", "0.001s", "--kernel-timeout", "5m", "--out", "t"]
    failed = gpu("tune", *job, *options, env=machine(skipped_kernel="_kernel"), status=1)
    assert "no kernel works for" in only_error(failed)
    assert table_rows("t") == []


def test_a_worker_that_hangs_ends_with_the_tuner(gpu, job):
    env = machine(hanging_kernel="conv_")
    tuner = gpu.start("tune", *job, "--kernel-timeout", "5m", "--out", "t", env=env)
    assert any(line.startswith("[1/") for line in tuner.stdout)
    (worker,) = children(tuner.pid)
    wait_until(lambda: "planted hang" in Path(f"/proc/{worker}/comm").read_text())
    tuner.send_signal(signal.SIGKILL)
    tuner.communicate(timeout=60)  # the worker has the same pipes
    assert not list(Path().glob("t*"))


def test_tune_replaces_nothing_but_a_table(gpu, job, images):
    Path("notes.txt").write_text("mine")
    Path("job.toml").write_text('out = "runs/a"\n')
    for more, cause in [
        (["--out", "notes.txt"], "is not a tuning table"),
        (["--out", images], "is an input"),
        (["--out", "notes.txt/t"], "cannot make the folder"),
        (["--config", "job.toml"], "is required on the command line"),
        (["--out", "t", "--device", "cpu"], "The CPU needs no tuning"),
    ]:
        assert cause in gpu.refuses("tune", *job, *more, env=machine())
    assert "no GPU is visible" in gpu.refuses("tune", *job, "--out", "t", env=machine(gpus=0))
    assert sorted(path.name for path in Path().iterdir()) == ["job.toml", "notes.txt"]
    assert Path("notes.txt").read_text() == "mine"
