"""An I/O error that lasts ends the job so that it is requeued, and is never taken for damage."""

import errno
import os
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import assert_same_run, checkpoints, only_error, pictures, require
from io_faults import Fault, lasting, run_with_faults, survives
from jobs import SMALL, files_in

require("PIL")
from PIL import Image  # noqa: E402

IMAGES = pictures(24, 12)


@pytest.fixture
def options(trainer):
    with h5py.File("images.h5", "w") as file:
        file["images"] = IMAGES
    return ["--data", "images.h5", *SMALL, "--save-every", 2, "--max-steps", 6, "--out", "run"]


def write_photos(images=IMAGES):
    Path("photos").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"photos/{number:03}.png")


def gives_up(trainer, fault, *arguments, **options):
    result = run_with_faults(trainer, [fault], *arguments, status=75, **options)
    message = only_error(result)
    assert f"{os.strerror(fault.error)}, an I/O error that did not pass" in message
    assert result.outcome == "io-error"
    assert "trainer: warning" not in result.stderr
    result.message = message
    return result


def test_the_pauses_grow_and_add_up_to_ten_seconds(trainer, options):
    result = gives_up(trainer, lasting("open", "images.h5"), *options)
    pauses = [call.number for call in result.calls if call.kind == "pause"]
    assert pauses == [10, 20, 40, 80, 160, 320, 640] + [1000] * 9
    survives(trainer, [Fault("open", n, where="images.h5") for n in range(1, 17)], *options)


def test_a_run_that_is_started_again_after_each_lasting_error_loses_nothing(trainer, options):
    trainer(*options, "--out", "calm")
    for fault in [
        lasting("stat", "images.h5"),
        lasting("read", "images.h5", first=4, error=errno.ESTALE),
        lasting("open", ".lock-", error=errno.ESHUTDOWN),
        lasting("write", "metrics.jsonl", first=2),
        lasting("sync", "tfevents"),
        lasting("close", "step-000000002.h5"),
        lasting("write", "step-000000004.h5", first=9),
        lasting("sync", "step-000000004.h5"),
        lasting("list", "checkpoints"),
        lasting("read", "metrics.jsonl"),
        lasting("read", "tfevents"),
    ]:
        assert fault.where in gives_up(trainer, fault, *options).message
    assert "from step 2" in trainer(*options).stdout
    assert_same_run("run", "calm")


def test_an_errno_never_sets_a_checkpoint_aside(trainer, options):
    trainer(*options, "--max-steps", 4)
    before = files_in("run")
    newest = checkpoints("run")[-1].name
    # In our own check of the file, while HDF5 opens it, and among the tensors.
    for fault in [lasting("open", newest), *(lasting("read", newest, n) for n in (1, 7, 60))]:
        assert newest in gives_up(trainer, fault, *options).message
    for error in (errno.EACCES, errno.EMFILE, errno.ENOENT):
        for first in (1, 2):
            fault = lasting("open", newest, first, error)
            message = only_error(run_with_faults(trainer, [fault], *options, status=2))
            assert os.strerror(error) in message and "damaged" not in message
    assert files_in("run") == before


def test_an_errno_never_makes_another_image_stand_in(trainer, options):
    write_photos()
    options += ["--data", "photos"]
    for fault in (lasting("open", "005.png", first=3), lasting("read", "005.png")):
        assert "005.png" in gives_up(trainer, fault, *options).message
    fault = lasting("open", "005.png", error=errno.EMFILE)
    assert "Too many open" in only_error(run_with_faults(trainer, [fault], *options, status=2))


def test_libraries_do_not_turn_an_errno_into_damage_or_black_images(trainer, options):
    np.savez("arrays.npz", images=IMAGES)
    with h5py.File("images.h5") as source, h5py.File("virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(IMAGES.shape, np.uint8)
        layout[:] = h5py.VirtualSource(source["images"])
        file.create_virtual_dataset("images", layout)
    gives_up(trainer, lasting("open", "images.h5"), "inspect", "virtual.h5")
    gives_up(trainer, lasting("read", "arrays.npz", first=12), "inspect", "arrays.npz")
    fault = lasting("open", "images.h5", error=errno.EMFILE)
    result = run_with_faults(trainer, [fault], "inspect", "virtual.h5", status=2)
    assert "Too many open files" in only_error(result)


def test_an_error_that_one_rank_meets_in_training_names_that_rank(trainer, options):
    write_photos()
    options += ["--data", "photos", "--batch-size", 24]
    # Rank 1 first opens an image in the training loop.
    result = gives_up(trainer, lasting("open", ".png"), *options, ranks=2, rank=1)
    assert "rank 1 on" in result.message
    fault = lasting("open", ".png", error=errno.EACCES)
    result = run_with_faults(trainer, [fault], *options, ranks=2, rank=1, status=2)
    assert "rank 1 on" in only_error(result) and result.outcome == "bad-input"


def test_all_ranks_agree_on_what_one_meets_while_starting_or_writing(trainer, options):
    gives_up(trainer, lasting("stat", "images.h5"), *options, ranks=2, rank=1)
    trainer(*options, "--max-steps", 1)
    embed = ["embed", "--from", "run", "--data", "images.h5", "--out", "features.npy"]
    gives_up(trainer, lasting("write", "features", first=2), *embed, ranks=2)
    assert not list(Path().glob("features*"))


def test_a_quota_that_shows_only_at_close_is_reported(trainer, options):
    def fails(name, *arguments, first=1, status=1):
        fault = lasting("close", name, first, errno.EDQUOT)
        assert "quota" in only_error(run_with_faults(trainer, [fault], *arguments, status=status))

    fails(".lock-", *options, status=2)
    for name in ("config.toml", "step-000000002.h5"):
        fails(name, *options)
        assert not list(Path("run").rglob(f"{name}*"))
    fails("metrics.jsonl", *options)
    fails("tfevents", *options, "--out", "other")
    data = ["--data", "images.h5"]
    for *command, out in (
        ["export", "--from", "run", "w.safetensors"],
        ["embed", "--from", "run", *data, "features.npy"],
        ["preview", *data, "views.png"],
        ["pack", *data, "packed.h5"],
    ):
        fails(out, *command, "--out", out)
        assert not list(Path().glob(f"{out}*"))


def test_the_sample_of_images_is_read_by_one_rank_for_all(trainer):
    write_photos(np.random.default_rng(0).integers(0, 4000, (300, 8, 8), np.uint16))
    alone = run_with_faults(trainer, [], "inspect", "photos")
    three = run_with_faults(trainer, [], "inspect", "photos", ranks=3)
    opens = [
        Counter(c.rank for c in result.calls if c.kind == "open" and c.path.endswith(".png"))
        for result in (alone, three)
    ]
    assert opens[0][0] >= 256 and opens[1] == opens[0]
    assert three.stdout == alone.stdout and "uint16 from 0 to 4095" in alone.stdout


def test_a_rank_whose_copy_has_larger_images_is_noticed(trainer):
    for rank, side in enumerate((8, 16)):
        Path(str(rank)).mkdir()
        np.save(f"{rank}/images.npy", pictures(24, side))
    wrapper = Path("wrapper").absolute()
    wrapper.write_text(
        f'#!/bin/sh\ncd "$OMPI_COMM_WORLD_RANK$PMI_RANK" && exec "{trainer.program}" "$@"\n'
    )
    wrapper.chmod(0o755)
    trainer.program = wrapper
    assert "another rank sees uint8 [24, 16, 16, 3]" in trainer.refuses(
        "inspect", "images.npy", ranks=2
    )
