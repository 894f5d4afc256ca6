"""The whole program on pretended GPUs and a stand-in for NCCL, against its CPU back end."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from driver import (
    ONE_RAW_STEP,
    assert_close,
    assert_rounded_to_bf16,
    assert_same_run,
    children,
    finish,
    gradients,
    losses,
    only_error,
    relative_error,
    require,
    rows,
    tensors,
    wait_until,
)
from emulator import EMULATED, machine


@pytest.fixture
def per_rank(gpu, tmp_path):
    """Runs a line of shell before each rank, which has its number in $rank."""

    def before_each_rank(line):
        gpu.program = tmp_path / "start-rank"
        script = f'#!/bin/sh\nrank=$OMPI_COMM_WORLD_RANK\n{line}\nexec "{EMULATED}" "$@"\n'
        gpu.program.write_text(script)
        gpu.program.chmod(0o755)

    return before_each_rank


@pytest.fixture
def small(tiny):
    """Buckets that cut through tensors, and views with a blur."""
    return [*tiny, "--image-size", 8, "--blur-prob", 0.5, "--bucket-mb", 0.2]


def assert_same_step(run, other):
    assert losses(run) == pytest.approx(losses(other), abs=1e-4)
    assert_close(gradients(run), gradients(other), 1e-4)
    assert_close(tensors(run), tensors(other), 1e-4)


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (2, []),
        (3, ["--head", "linear-relu"]),  # three does not divide the batch
        (2, ["--sync-bn", "rank", "--recompute"]),
        (2, ["--micro-batch", 6, "--head", "linear"]),
    ],
)
def test_fp32_step_agrees_with_the_cpu(trainer, gpu, small, ranks, options):
    options = [*small, *ONE_RAW_STEP, *options]
    trainer(*options, "--out", "cpu", ranks=ranks)
    gpu(*options, "--precision", "fp32", "--out", "gpu", ranks=ranks, env=machine())
    assert_same_step("gpu", "cpu")


@pytest.mark.parametrize(("capability", "name"), [(90, "bf16"), (75, "fp16")])
def test_tensor_cores_err_no_more_than_pytorchs_autocast(trainer, gpu, small, capability, name):
    # A fresh network magnifies rounding so much that only a peer can say what is reasonable.
    require("torch", "safetensors")
    import torch
    from pytorch import peer

    options = [*small, "--batch-size", 16, "--head", "linear", "--temperature", 1]
    start = peer.starting_point(trainer, options)
    dtype = torch.bfloat16 if name == "bf16" else torch.float16
    with torch.autocast("cpu", dtype):
        autocast = peer.step(*start, 1, torch.float32)
    trainer(*options, *ONE_RAW_STEP, "--out", "cpu")
    job = {"ranks": 2, "env": machine(capability=capability)}
    assert name in gpu(*options, *ONE_RAW_STEP, "--out", "gpu", **job).stdout

    def error_of(named):
        flat = [np.concatenate([each[key].ravel() for key in want]) for each in (named, want)]
        return relative_error(*flat)

    want = gradients("cpu")
    assert error_of(gradients("gpu")) <= 1.5 * error_of(autocast["gradients"]) < 0.75
    assert losses("gpu") == pytest.approx(losses("cpu"), rel=torch.finfo(dtype).eps / 2)


def test_gradients_travel_as_bf16_even_between_t4s(gpu, small):
    for wire in ("fp32", "bf16"):
        options = [*small, *ONE_RAW_STEP, "--precision", "fp32", "--wire", wire]
        gpu(*options, "--out", wire, ranks=2, env=machine(capability=75))
    assert_rounded_to_bf16(gradients("bf16"), gradients("fp32"))


def test_batch_norm_within_nodes_agrees_with_the_cpu(gpu, small):
    options = [*small, *ONE_RAW_STEP, "--sync-bn", "node"]
    two_nodes = {"ranks": 4, "env": machine(ranks_per_node=2)}
    gpu(*options, "--device", "cpu", "--out", "cpu", **two_nodes)
    gpu(*options, "--precision", "fp32", "--out", "gpu", **two_nodes)
    assert_same_step("gpu", "cpu")
    gpu(*small, *ONE_RAW_STEP, "--device", "cpu", "--out", "world")
    assert abs(losses("world")[0] - losses("gpu")[0]) > 1e-3


def test_graphs_replay_what_eager_steps_do(trainer, gpu, small):
    # Steps 3 and 4 are captured and 5 and 6 replayed, each with its own images and learning rate.
    options = [*small, "--optimizer", "sgd", "--lr", 1e-4, "--epochs", 2, "--max-steps", 6]
    for name, more in (("graph", []), ("eager", ["--eager"])):
        env = machine(record=name + ".txt")
        gpu(*options, *more, "--precision", "fp32", "--out", name, ranks=2, env=env)
    assert_same_run("graph", "eager")
    assert Path("graph.txt").read_text() == "4 graph launches\n" * 2
    assert Path("eager.txt").read_text() == "0 graph launches\n" * 2
    trainer(*options, "--out", "cpu")
    assert losses("graph") == pytest.approx(losses("cpu"), abs=1e-3)


def test_a_run_moves_between_cpu_and_gpu(trainer, gpu, small):
    options = [*small, "--optimizer", "sgd", "--lr", 1e-4]
    trainer(*options, "--max-steps", 3, "--out", "cpu")
    trainer(*options, "--max-steps", 1, "--out", "moved")
    gpu(*options, "--max-steps", 2, "--precision", "fp32", "--out", "moved", env=machine())
    trainer(*options, "--max-steps", 3, "--precision", "fp32", "--out", "moved")
    assert losses("moved") == pytest.approx(losses("cpu"), abs=1e-4)
    assert_close(gradients("moved"), gradients("cpu"), 1e-3)


def test_ranks_share_a_loss_scale_that_checkpoints_keep(gpu, small, per_rank):
    per_rank("export CUDA_ON_CPU_CAPABILITY=$((rank == 0 ? 90 : 75))")
    options = [*small, "--batch-size", 4, "--temperature", 0.05, "--stem", "imagenet"]
    job = {"ranks": 2, "env": machine()}
    assert "fp16" in gpu(*options, "--max-steps", 4, "--out", "whole", **job).stdout
    assert rows("whole")[0]["loss_scale"] == 2**13, "the first step should overflow"
    gpu(*options, "--max-steps", 2, "--out", "parts", **job)
    gpu(*options, "--max-steps", 4, "--out", "parts", **job)
    assert_same_run("parts", "whole")


def test_profile_accounts_for_every_phase(gpu, small):
    options = [*small, "--precision", "fp32", "--max-steps", 3, "--profile", "--out", "run"]
    table = gpu(*options, ranks=2, env=machine()).stdout
    shares = dict(re.findall(r"^(forward|loss|backward|update) .* ([\d.]+)%", table, re.MULTILINE))
    assert len(shares) == 4
    assert sum(map(float, shares.values())) == pytest.approx(100, abs=0.3)
    assert re.search(r"conv forward +22 ", table)  # ResNet-18's twenty, and the head's two
    assert "wait for gradients" in table


# Streams by order of creation: 0 computes, 1 uploads, 2 carries NCCL's messages.
@pytest.mark.parametrize("wait", ["0<1", "0<2", "2<0"])
def test_a_dropped_event_wait_is_caught(gpu, small, wait):
    # What is read too early has never been written, so it is NaN.
    options = [*small, *ONE_RAW_STEP, "--precision", "fp32", "--out", "run"]
    result = gpu(*options, ranks=2, env=machine(dropped_event_wait=wait), status=1)
    assert "is not finite" in only_error(result)


def test_a_gpu_that_fails_the_self_test_never_trains(gpu, small, per_rank):
    per_rank('[ "$rank" = 0 ] || export CUDA_ON_CPU_SKIPPED_KERNEL=conv_stem_weight_gradient')
    result = gpu(*small, "--out", "run", ranks=2, env=machine(), status=1, timeout=60)
    assert re.search("rank 1 on .* stem convolution failed its self-test", only_error(result))
    assert not rows("run")


@pytest.mark.parametrize("sees_one_gpu", [False, True])
def test_each_rank_gets_its_own_gpu(gpu, per_rank, sees_one_gpu):
    if sees_one_gpu:
        per_rank("export CUDA_ON_CPU_GPUS=1 CUDA_ON_CPU_FIRST_GPU=$rank")
    output = gpu("doctor", "--precision", "fp32", ranks=2, env=machine()).stdout
    assert re.findall(r"^(\d) .* emulated GPU (\d)", output, re.MULTILINE) == [
        ("0", "0"),
        ("1", "1"),
    ]
    assert "Self-test: every GPU agrees" in output
    assert "All-reduce: correct" in output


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
    output = gpu("doctor", "--precision", "fp32", ranks=2, env=env).stdout
    assert output.count("emulated GPU 0") == 2


def test_an_nccl_error_on_one_rank_ends_the_job(gpu, small, per_rank):
    per_rank('[ "$rank" = 0 ] || export CUDA_ON_CPU_MESSAGES_BEFORE_FAILURE=150')
    options = [*small, "--precision", "fp32", "--out", "run"]
    result = gpu(*options, ranks=2, env=machine(), status=1, timeout=60)
    assert re.search("rank 1 on .*: NCCL failed .* a peer has gone", only_error(result))
    assert rows("run")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_peer_ends_the_job(gpu, small, how):
    # An emulated step shows no sign of life until it ends, however busy the machine is.
    options = [*small, "--precision", "fp32", "--stall-timeout", "10s", "--epochs", 1000]
    job = gpu.start(*options, "--out", "run", ranks=2, env=machine())
    wait_until(lambda: rows("run"))
    os.kill(children(job.pid)[1], how)
    result = finish(job, status=None, timeout=60)
    if how == signal.SIGKILL:
        assert result.returncode == 128 + signal.SIGKILL
        assert re.search("rank 1 .* signal 9", result.stdout + result.stderr)
    else:
        assert result.returncode == 1
        assert re.search("stalled.* rank 1 on .* does not answer", only_error(result))


def test_the_reference_job_stays_within_its_plan(gpu):
    def gigabytes_held_and_moved(*options):
        job = ["--arch", "resnet50", "--image-size", 96, "--head", "linear-relu"]
        table = gpu(*job, "--optimizer", "adam", *options, "--dry-run").stdout
        patterns = (r"total held +([\d.]+)", r"total step .* ([\d.]+)\n")
        return [float(re.search(pattern, table)[1]) / 1000 for pattern in patterns]

    held, moved = gigabytes_held_and_moved("--batch-size", 1024)
    assert 10 < held <= 20
    assert 50 < moved <= 105
    # Of a T4's 15 GB, CUDA and the scratch memory take less than one.
    assert gigabytes_held_and_moved("--batch-size", 512, "--precision", "fp16")[0] <= 14
