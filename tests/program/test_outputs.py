"""No output replaces an input or joins it unnoticed, and one that cannot be written is an error."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from driver import MPI_ENVIRONMENT, checkpoints, only_error, pictures
from evaluation import save
from jobs import SMALL, files_in, saved_steps
from PIL import Image


@pytest.fixture
def run(trainer, images):
    trainer("--data", images, *SMALL, "--max-steps", 2, "--save-every", 1, "--out", "run")
    return "run"


def write_photos(folder):
    for number, image in enumerate(pictures(12, 8)):
        path = Path(folder, ["ant", "bee"][number % 2], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def refused_untouched(trainer, *arguments, **options):
    before = files_in("."), set(Path().rglob("*"))
    message = trainer.refuses(*arguments, **options)
    assert (files_in("."), set(Path().rglob("*"))) == before
    return message


def test_no_output_replaces_or_passes_for_a_checkpoint(trainer, images, run):
    oldest = checkpoints(run)[0]
    shutil.copy(oldest, "best.h5")
    os.link(oldest, "hard.npy")
    os.symlink("run/checkpoints", "store")
    os.symlink("run/metrics.jsonl", "log.labels.npy")
    os.symlink("run/config.toml", "settings.safetensors")
    embed = ["embed", "--from", run, "--data", images, "--out"]
    for out in (oldest, "best.h5", "hard.npy", "store/step-000000050.h5", "log.npy"):
        refused_untouched(trainer, *embed, out)
    refused_untouched(trainer, "export", "--from", run, "--out", "settings.safetensors")
    assert "checkpoint" in refused_untouched(trainer, "pack", "--data", images, "--out", oldest)
    refused_untouched(trainer, "preview", "--out", "run/checkpoints/step-000000007.h5", ranks=2)

    for out in ("run/features.h5", "run/features.h5", "features/step-000000002.h5"):
        trainer(*embed, out)


def test_every_path_option_is_an_input(trainer, images):
    save("held.h5", pictures(6, 16))
    Path("parts").mkdir()
    save("parts/a.h5", pictures(6, 16))
    Path("options.toml").write_text("width = 8\n")
    os.link("options.toml", "options.png")
    preview = ["preview", "--data", images, "--config", "options.toml"]
    refused_untouched(trainer, *preview, "--val-data", "held.h5:images", "--out", "held.h5")
    refused_untouched(trainer, *preview, "--val-data", "parts", "--out", "parts/a.h5")
    refused_untouched(trainer, *preview, "--out", "options.png")


def test_an_output_that_becomes_a_shard_gets_a_warning(trainer, run):
    Path("shards").mkdir()
    for number in range(2):
        np.save(f"shards/part{number}.npy", pictures(6, 8, seed=number))
    os.symlink("shards", "linked")
    assert "adds a shard" in trainer("pack", "--data", "shards/", "--out", "linked/all.h5").stderr
    refused_untouched(trainer, "pack", "--data", "shards", "--out", "shards/all.h5")
    embed = ["embed", "--from", run, "--data", "shards/part*.npy", "--out"]
    assert trainer(*embed, "shards/features.h5").stderr == ""
    assert trainer("pack", "--data", "shards/part0.npy", "--out", "shards/one.h5").stderr == ""
    assert "matches" in trainer(*embed, "linked/part_features.npy").stderr


def test_no_output_becomes_an_image_and_a_new_class_gets_a_warning(trainer):
    write_photos("photos")
    Path("photos/ant/0.png").rename("original.png")
    os.symlink("../../original.png", "photos/ant/0.png")
    Path("photos/bee").rename("bees")
    os.symlink("../bees", "photos/bee")
    for out in ("original.png", "bees/views.png", "photos/new/views.png"):
        assert "image" in refused_untouched(trainer, "preview", "--data", "photos", "--out", out)
    pack = ["pack", "--data", "photos", "--out"]
    assert trainer(*pack, "photos/all.h5").stderr == ""
    assert "adds a class" in trainer(*pack, "photos/packed/all.h5").stderr
    train = ["--data", "photos", *SMALL, "--max-steps", 0, "--out"]
    for out in ("photos", "photos/run"):
        assert "adds a class" in trainer(*train, out).stderr
    for _ in range(2):
        trainer("preview", "--data", "photos", "--out", "views.png")


def test_a_run_never_removes_the_checkpoint_given_as_init(trainer, images, run):
    options = ["--data", images, *SMALL, "--save-every", 1, "--keep", 1, "--out", run]
    trainer(*options, "--init", checkpoints(run)[0], "--max-steps", 4)
    assert saved_steps(run) == [1, 4]


def with_broken_output(trainer, how, *arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as pipe:
        return subprocess.run(
            [trainer.program, *map(str, arguments)],
            env=os.environ | MPI_ENVIRONMENT,
            stdout=full if how == "full" else pipe,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=(lambda: os.close(1)) if how == "closed" else None,
            timeout=120,
            check=False,
        )


@pytest.mark.parametrize("how", ["full", "closed", "pipe"])
def test_a_result_that_is_lost_is_an_error(trainer, images, run, how):
    cpu = ["--device", "cpu"]
    for command in (
        ["pack", "--help"],
        ["--version"],
        ["inspect", images],
        ["export", "--from", run, "--out", "encoder.safetensors"],
        ["eval", *cpu, "--from", run, "--train-data", images, "--test-data", images],
        ["--dry-run"],
        [*cpu, *SMALL, "--max-steps", 1, "--profile", "--out", "profiled"],
    ):
        result = with_broken_output(trainer, how, *command)
        assert result.returncode == 1 and "standard output" in only_error(result), command


@pytest.mark.parametrize("how", ["full", "closed"])
def test_a_run_outlives_its_progress_lines(trainer, images, how):
    options = ["--device", "cpu", "--data", images, *SMALL, "--max-steps", 3, "--out", "run"]
    result = with_broken_output(trainer, how, *options)
    assert result.returncode == 0 and result.stderr.count("standard output") == 1
    assert saved_steps("run") == [3]


def test_a_file_that_grows_past_its_limit_is_an_error(trainer, run):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))

    options = ["preview", "--image-size", 96, "--out", "views.h5"]
    assert "too large" in only_error(trainer(*options, status=1, preexec_fn=limit))
    assert not list(Path().glob("views*"))
