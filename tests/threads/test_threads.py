"""For scripts/test-threads. A report from ThreadSanitizer ends the program with status 66."""

import signal
from pathlib import Path

import h5py
import pytest
from driver import finish, pictures, rows, wait_until
from evaluation import embedded, evaluated, save, stripes
from PIL import Image

THREADS = ["--threads", 3, "--reader-threads", 3]
MODEL = ["--width", 8, "--image-size", 8, "--batch-size", 6, "--log-every", 1, "--out", "run"]


@pytest.fixture(autouse=True)
def sanitizer(trainer, monkeypatch):
    assert b"__tsan_init" in trainer.program.read_bytes()
    monkeypatch.setenv("TSAN_OPTIONS", "halt_on_error=1")


@pytest.mark.parametrize("ranks", [None, 2])
def test_saving_while_reading_hdf5_and_resuming(trainer, ranks):
    with h5py.File("images.h5", "w") as file:
        file.create_dataset(
            "images", data=pictures(24, 16), chunks=(2, 16, 16, 3), compression="gzip"
        )
    options = ["--data", "images.h5", *MODEL, *THREADS, "--save-every", 1]
    trainer(*options, "--max-steps", 3, ranks=ranks)
    trainer(*options, "--max-steps", 6, "--decode-limit", 0, ranks=ranks)
    assert len(rows("run")) == 6


def test_decoding_files_of_mixed_sizes_and_a_signal(trainer):
    Path("photos").mkdir()
    for number in range(24):
        picture = Image.fromarray(pictures(1, 20 + number, 30, seed=number)[0])
        picture.save(f"photos/{number}.{'jpg' if number % 2 else 'png'}")
    Path("photos/7.jpg").write_bytes(Path("photos/7.jpg").read_bytes()[:100])
    endless = ["--epochs", 100000, "--save-every-minutes", 0.005]
    job = trainer.start("--data", "photos", *MODEL, *THREADS, *endless)
    wait_until(lambda: job.poll() is not None or len(rows("run")) > 4)
    job.send_signal(signal.SIGUSR1)
    finish(job, 75)
    trainer("pack", "--data", "photos", "--image-size", 16, "--out", "photos.h5")


@pytest.mark.parametrize(
    "model",
    [
        ["--width", 24, "--blur-prob", 1],  # wide enough for Winograd
        ["--arch", "resnet50", "--stem", "imagenet", "--optimizer", "lars", "--micro-batch", 3],
    ],
)
def test_the_kernels_thread_pool(trainer, images, model):
    trainer("--data", images, *MODEL, *THREADS, *model, "--max-steps", 1)
    assert len(rows("run")) == 1


@pytest.fixture
def few(trainer):
    return save("few.h5", *stripes(14, side=8))


def test_validating_while_a_checkpoint_is_written(trainer, few):
    validating = ["--val-data", few, "--val-every", 2, "--save-every", 1, "--max-steps", 2]
    trainer("--data", few, *MODEL, *THREADS, *validating, ranks=2)
    assert [row["step"] for row in rows("run") if "knn_top1" in row] == [0, 2]


def test_embed_and_each_method_of_eval(trainer, few):
    trainer("--data", few, *MODEL, *THREADS, "--max-steps", 0)
    assert embedded(trainer, "run", few, *THREADS, "--batch-size", 2).shape == (14, 64)
    for method in (["knn"], ["linear", "--l2", 1], ["finetune", "--epochs", 1, "--batch-size", 7]):
        result = evaluated(trainer, "run", few, few, *THREADS, "--method", *method)
        assert result["test_images"] == 14
