"""Validation, embed and eval on an emulated GPU, against the CPU back end."""

import pytest
from driver import assert_close, relative_error, rows, tensors
from emulator import machine
from evaluation import embedded, evaluated, predicted, save, stripes

FP32 = ["--precision", "fp32"]


@pytest.fixture
def options(trainer):
    save("images.h5", *stripes(9, classes=3))
    return ["--data", "images.h5", "--width", 8, "--stem", "imagenet", "--batch-size", 4]


def test_validation_agrees_with_the_cpu_and_leaves_the_graph_alone(trainer, gpu, options):
    options += ["--max-steps", 4, "--optimizer", "sgd", "--lr", 0.001]
    validating = ["--val-data", "images.h5", "--val-every", 3]
    gpu(*options, *FP32, "--out", "plain", env=machine())
    gpu(*options, *FP32, *validating, "--out", "gpu", env=machine())
    assert_close(tensors("gpu"), tensors("plain"), 0)
    trainer(*options, *validating, "--init", "gpu", "--max-steps", 0, "--out", "cpu")
    got, wanted = rows("gpu")[-1], rows("cpu")[-1]
    assert got["val_loss"] == pytest.approx(wanted["val_loss"], abs=1e-4)
    assert got["knn_top1"] == wanted["knn_top1"]


def test_embed_and_eval_agree_with_the_cpu(trainer, gpu, options):
    trainer(*options, "--max-steps", 8, "--out", "run")
    wanted = embedded(trainer, "run", "images.h5")
    # Each of the encoder's 18 layers rounds to 11 or to 8 bits.
    for precision, tolerance in (("fp32", 1e-5), ("fp16", 4 * 2**-11), ("bf16", 4 * 2**-8)):
        got = embedded(gpu, "run", "images.h5", "--precision", precision, env=machine())
        assert relative_error(got, wanted) < tolerance

    task = ["run", "images.h5", "images.h5", "--method", "finetune", "--epochs", 3, "--out"]
    result = evaluated(trainer, *task, "cpu.safetensors")
    assert evaluated(gpu, *task, "fp32.safetensors", *FP32, ranks=2, env=machine()) == result
    evaluated(gpu, *task, "bf16.safetensors", "--precision", "bf16", env=machine())
    moved = {
        name: embedded(trainer, f"{name}.safetensors", "images.h5") - wanted
        for name in ("cpu", "fp32", "bf16")
    }
    assert relative_error(moved["fp32"], moved["cpu"]) < 0.01
    assert relative_error(moved["bf16"], moved["cpu"]) < 0.3


def test_knn_the_probe_and_predict_run_on_the_gpu_and_agree_with_the_cpu(trainer, gpu, options):
    trainer(*options, "--max-steps", 2, "--out", "run")
    save("test.h5", *stripes(6, classes=3, seed=1))
    task = ["run", "images.h5", "test.h5"]
    assert evaluated(gpu, *task, *FP32, ranks=2, env=machine()) == evaluated(trainer, *task)

    task += ["--method", "linear", "--l2", 1, "--out"]
    wanted = evaluated(trainer, *task, "cpu.safetensors")
    got = evaluated(gpu, *task, "gpu.safetensors", *FP32, env=machine())
    assert got["confusion"] == wanted["confusion"]
    assert got["train_loss"] == pytest.approx(wanted["train_loss"], abs=1e-3)
    scores = predicted(gpu, "gpu.safetensors", "test.h5", *FP32, ranks=2, env=machine()).scores
    assert relative_error(scores, predicted(trainer, "gpu.safetensors", "test.h5").scores) < 1e-4
    assert relative_error(scores, predicted(trainer, "cpu.safetensors", "test.h5").scores) < 2e-3
