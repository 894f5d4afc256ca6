"""The whole program on emulated GPUs and a stand-in for NCCL, against its CPU back end."""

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
from emulator import machine, require_emulator
from slow_input import input_warnings, slow_reads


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
    autocast = peer.step(*start, 1, dtype)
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
    small = [*small, "--batch-size", 20]
    options = [*small, *ONE_RAW_STEP, "--sync-bn", "node"]
    # The third node's lone rank sends no sums, and must still send its buckets in the same order.
    nodes = {"ranks": 5, "env": machine(ranks_per_node=2)}
    gpu(*options, "--device", "cpu", "--out", "cpu", **nodes)
    gpu(*options, "--precision", "fp32", "--out", "gpu", **nodes)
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
    # The check of the collectives launches a graph twice.
    assert Path("graph.txt").read_text() == f"{2 + 4} graph launches\n" * 2
    assert Path("eager.txt").read_text() == "0 graph launches\n" * 2
    trainer(*options, "--out", "cpu")
    assert losses("graph") == pytest.approx(losses("cpu"), abs=1e-3)


def test_overlapping_changes_no_bit_and_is_the_default_on_several_gpus(gpu, tiny):
    # With buckets this small, many are queued between a norm's message and the wait for it.
    options = [
        *tiny,
        "--arch",
        "resnet50",
        "--stem",
        "imagenet",
        "--batch-size",
        4,
        "--bucket-mb",
        0.05,
    ]
    options += ["--max-steps", 2, "--profile"]
    for how in ("auto", "off"):
        table = gpu(*options, "--overlap-bn", how, "--out", how, ranks=2, env=machine()).stdout
        assert ("wait for norm sums" in table) == (how == "auto")
    assert_same_run("auto", "off")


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
    assert re.search(r"conv forward +21 ", table)  # ResNet-18's twenty, and the hidden layer
    assert re.search(r"matrix product +1 ", table)
    assert "wait for gradients" in table


# Streams by order of creation: 0 computes, 1 uploads, 2 carries NCCL's messages.
@pytest.mark.parametrize(
    ("wait", "message"),
    [("0<1", "is not finite"), ("0<2", "failed its check"), ("2<0", "is not finite")],
)
def test_a_dropped_event_wait_is_caught(gpu, small, wait, message):
    # What is read too early has never been written, so it is NaN.
    options = [*small, *ONE_RAW_STEP, "--precision", "fp32", "--out", "run"]
    result = gpu(*options, ranks=2, env=machine(dropped_event_wait=wait), status=1)
    assert message in only_error(result)


@pytest.fixture
def warming_up(small):
    """Seven steps, in which each pinned buffer is used again, and with other values.

    The gradients are so large that at a higher rate one ReLU that flips would part the runs.
    """
    options = ["--stem", "imagenet", "--batch-size", 6, "--optimizer", "sgd", "--lr", 2e-6]
    return [*small, *options, "--warmup-epochs", 1, "--max-steps", 7, "--precision", "fp32"]


def test_two_steps_in_flight_agree_with_the_cpu(trainer, gpu, warming_up):
    trainer(*warming_up, "--out", "cpu")
    gpu(*warming_up, "--out", "gpu", env=machine())
    assert len({row["lr"] for row in rows("gpu")}) == 7
    assert losses("gpu") == pytest.approx(losses("cpu"), abs=1e-3)
    trainer(*warming_up, "--max-steps", 0, "--out", "start")
    start, *ends = (tensors(run)["conv1.weight"] for run in ("start", "gpu", "cpu"))
    assert relative_error(*(end - start for end in ends)) < 0.05, "a step took another's rate"


@pytest.mark.parametrize(
    ("size", "message"),
    [
        pytest.param(64, "changed 64 bytes of pinned memory while their upload", id="scalars"),
        pytest.param(16, "is not finite", id="loss"),
    ],
)
def test_steps_that_share_a_pinned_buffer_are_caught(gpu, warming_up, size, message):
    result = gpu(*warming_up, "--out", "run", env=machine(shared_pinned_bytes=size), status=1)
    assert message in only_error(result)


def test_a_gpu_that_waits_for_input_says_so(gpu, warming_up):
    require_emulator()  # prebuilt programs come without the library that slows reads
    options = [*warming_up, "--batch-size", 2, "--max-steps", 4, "--reader-threads", 1]
    result = gpu(*options, env=machine() | slow_reads(sleep_ms=1000))
    (warning,) = input_warnings(result.stderr)
    assert "storage is too slow" in warning


def test_an_nccl_error_on_one_rank_ends_the_job(gpu, small, per_rank):
    per_rank('[ "$rank" = 0 ] || export CUDA_ON_CPU_MESSAGES_BEFORE_FAILURE=200')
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
    assert 10 < held <= 16.4
    assert 50 < moved <= 80
    # Of a T4's 15 GB, CUDA and the scratch memory take less than one.
    assert gigabytes_held_and_moved("--batch-size", 512, "--precision", "fp16")[0] <= 14
