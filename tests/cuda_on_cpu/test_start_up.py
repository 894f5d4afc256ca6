"""What the program checks and says when it opens emulated GPUs."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from driver import only_error, rows
from emulator import machine

DOCTOR = ["doctor", "--precision", "fp32"]
NO_STEP = ["--precision", "fp32", "--max-steps", 0, "--out", "run"]


def test_a_gpu_that_fails_the_self_test_never_trains(gpu, small, per_rank):
    per_rank('[ "$rank" = 0 ] || export CUDA_ON_CPU_SKIPPED_KERNEL=conv_stem_weight_gradient')
    result = gpu(*small, "--out", "run", ranks=2, env=machine(), status=1, timeout=60)
    assert re.search("rank 1 on .* stem convolution failed its self-test", only_error(result))
    assert not rows("run")


@pytest.mark.parametrize("sees_one_gpu", [False, True])
def test_each_rank_gets_its_own_gpu(gpu, per_rank, sees_one_gpu):
    if sees_one_gpu:
        per_rank("export CUDA_ON_CPU_GPUS=1 CUDA_ON_CPU_FIRST_GPU=$rank")
    result = gpu(*DOCTOR, ranks=2, env=machine())
    assert result.stderr.count("cannot see each other's GPUs") == sees_one_gpu
    assert ("--gpu-bind=none" in result.stderr) == sees_one_gpu
    output = result.stdout
    assert re.findall(r"^(\d) .* emulated GPU (\d)", output, re.MULTILINE) == [
        ("0", "0"),
        ("1", "1"),
    ]
    assert "Self-test: every GPU agrees" in output
    assert "Collectives: every kind of message gave the known answer" in output
    assert "All-reduce: correct" in output


def test_an_nccl_failure_between_hidden_gpus_names_the_launch(gpu, per_rank):
    per_rank("export CUDA_ON_CPU_GPUS=1 CUDA_ON_CPU_FIRST_GPU=$rank")
    result = gpu(*DOCTOR, ranks=2, env=machine(messages_before_failure=0), status=2, timeout=60)
    assert re.search("error: .*NCCL failed.* cannot see each other's GPUs", result.stderr)


def test_an_nccl_failure_at_start_up_does_not_pass_for_a_lost_rank(gpu, small):
    env = machine(messages_before_failure=0) | {"TRAINER_OUTCOME_FILE": "outcome"}
    assert "NCCL failed" in gpu(*small, *NO_STEP, ranks=2, env=env, status=1, timeout=60).stderr
    assert Path("outcome").read_text() == "not-connected\n"


@pytest.mark.parametrize(
    ("ranks", "settings", "options", "message"),
    [
        (3, {"gpus": 2}, [], "has 3 ranks but 2 GPUs"),
        (2, {"gpus": 1}, [], "has 2 ranks but 1 GPU "),
        (2, {"gpus": 0}, [], "no GPU is visible"),
        (2, {"capability": 70}, [], "older than Turing"),
        (2, {"capability": 75}, ["--precision", "bf16"], "has no bf16"),
    ],
)
def test_launch_mistakes_get_one_message(gpu, small, ranks, settings, options, message):
    assert message in gpu.refuses(
        *small, *options, ranks=ranks, env=machine(**settings), timeout=60
    )


def test_overlapping_sets_of_gpus_are_refused(gpu, small, per_rank):
    per_rank("export CUDA_ON_CPU_GPUS=2 CUDA_ON_CPU_FIRST_GPU=$((1 - rank))")
    assert "would share one of its 3 GPUs" in gpu.refuses(*small, ranks=2, timeout=60)


def test_ranks_may_share_a_gpu_for_a_trial(gpu):
    env = machine(gpus=1) | {"SIMCLR_SHARE_GPU": "1"}
    output = gpu(*DOCTOR, ranks=2, env=env).stdout
    assert output.count("emulated GPU 0") == 2


def test_communicators_block_whatever_the_environment_says(gpu, small):
    # The stand-in refuses any other kind.
    gpu(*small, *NO_STEP, ranks=2, env=machine() | {"NCCL_COMM_BLOCKING": "0"})


def test_only_several_ranks_need_nccl(gpu, small):
    env = machine(no_nccl=1)
    gpu(*small, *NO_STEP, "--max-steps", 1, env=env)
    assert len(rows("run")) == 1
    assert "NCCL cannot be used. One rank" in gpu.refuses(*small, ranks=2, env=env, timeout=60)


def test_a_driver_that_is_too_old_stops_the_job(gpu, small):
    options = [*small, *NO_STEP, "--device", "auto"]
    old = machine(driver_version=11080)
    message = gpu.refuses(*options, env=old)
    assert "driver supports CUDA 11" in message and "--device cpu" in message
    gpu(*options, "--device", "cpu", env=old)
    without_gpus = [{"CUDA_VISIBLE_DEVICES": ""}, {"SLURM_JOB_ID": "7"}, machine(driver_version=0)]
    without_gpus += [machine(driver_version=11080, gpus=0)]  # a login node with old libraries
    for env in without_gpus:
        assert "Using the CPU" in gpu(*options, env=old | env).stdout


def test_free_memory_is_read_after_nccl_has_its_buffers(gpu):
    output = gpu(*DOCTOR, ranks=2, env=machine(memory_megabytes=256, nccl_megabytes=20)).stdout
    free = [float(size) for size in re.findall(r"([\d.]+) MB +emulated GPU", output)]
    # For all-reduces, all-gathers and broadcasts. The back end's scratch memory is small here.
    assert free == pytest.approx([(256 - 3 * 20) * 2**20 / 1e6] * 2, abs=5)


@pytest.mark.parametrize(
    ("ranks", "env", "warning"),
    [
        (None, {}, "1 core for 1 GPU, .* a node with more cores"),
        (2, {}, "1 core for 2 GPUs, .* mpirun --bind-to none"),
        (2, {"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "2"}, "1 core for 2 .*--cpus-per-gpu=8"),
    ],
)
def test_too_few_cores_for_the_gpus_get_one_warning(gpu, small, per_rank, ranks, env, warning):
    per_rank(f"taskset --cpu-list --pid {min(os.sched_getaffinity(0))} $$ >/dev/null")
    result = gpu(*small, *NO_STEP, ranks=ranks, env=machine() | env)
    assert len(re.findall(f"warning: the ranks on .* have {warning}", result.stderr)) == 1


def test_two_cores_feed_one_gpu(gpu, small):
    core_of = subprocess.check_output(["lscpu", "--parse=CPU,CORE"], text=True)
    core_of = dict(re.findall(r"^(\d+),(\d+)$", core_of, re.MULTILINE))
    has_one_core = len({core_of[str(cpu)] for cpu in os.sched_getaffinity(0)}) == 1
    assert ("too few" in gpu(*small, *NO_STEP, env=machine()).stderr) == has_one_core
