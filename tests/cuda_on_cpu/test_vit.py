"""The ViT and the methods that have a teacher or batch statistics, on emulated GPUs."""

from driver import require

require("torch", "timm", "lightly", "safetensors")

import functools

import pytest
from driver import ONE_RAW_STEP, assert_same_run, gradients, losses, relative_error
from emulator import machine
from pytorch import method_checks, vit_checks


@pytest.fixture
def in_fp32(gpu):
    return lambda *arguments, **job: gpu(*arguments, "--precision", "fp32", env=machine(), **job)


@pytest.mark.parametrize("case", vit_checks.CASES)
def test_features_loss_and_raw_gradients(trainer, in_fp32, case):
    vit_checks.check_features_and_first_step(trainer, in_fp32, *vit_checks.CASES[case])


@pytest.mark.parametrize("objective", method_checks.METHODS)
@pytest.mark.parametrize("ranks", [None, 3])
def test_each_method_against_its_oracle(trainer, in_fp32, objective, ranks):
    method_checks.check_first_step(trainer, in_fp32, objective, "vit", ranks)


@pytest.mark.parametrize(("precision", "rounding"), [("bf16", 2**-8), ("fp16", 2**-11)])
def test_sixteen_bits_stay_near_fp32(trainer, gpu, tiny, precision, rounding):
    options = [*tiny, *method_checks.small("dino", "vit"), "--drop-path", 0.3, *ONE_RAW_STEP]
    options += ["--layer-scale", 0.5, "--freeze-prototypes-epochs", 0, "--out"]
    for run in ("single", "half"):
        trainer(*options, run, "--max-steps", 0)
        method_checks.vit_peer.perturb(run)
    trainer(*options, "single")
    gpu(*options, "half", "--precision", precision, env=machine())
    assert losses("half") == pytest.approx(losses("single"), rel=10 * rounding)
    got, want = gradients("half"), gradients("single")
    assert all(relative_error(got[name], want[name]) < 30 * rounding for name in want)


def test_graphs_give_the_bits_of_a_resumed_eager_run_as_the_encoder_thaws(gpu, tiny):
    options = [*tiny, *method_checks.small("dino", "vit"), "--drop-path", 0.3, "--image-size", 8]
    options += ["--batch-size", 6, "--epochs", 2, "--freeze-encoder-epochs", 0.7]
    job = functools.partial(gpu, *options, ranks=2, env=machine())
    job("--max-steps", 11, "--out", "graph")
    for steps in (3, 11):
        job("--max-steps", steps, "--eager", "--out", "eager")
    assert_same_run("graph", "eager")
