"""Classes where two data sets meet, and figures that would mislead."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import Trainer, pictures, rows
from evaluation import evaluated, save
from PIL import Image

TINY = ["--width", 8, "--batch-size", 8, "--max-steps", 0]
IMAGES = pictures(48, 8)
LEAK = "is not held out"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    Trainer()("--data", save(folder / "x.h5", IMAGES), *TINY, "--out", folder / "run")
    return folder / "run"


def command(model, train, test, *options):
    return ["eval", "--from", model, "--train-data", train, "--test-data", test, *options]


def make_folder(folder, images, names):
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(folder, name, f"{number:03}.png"))
    return folder


def packed(trainer, data, out="packed.h5"):
    trainer("pack", "--data", data, "--out", out)
    with h5py.File(out) as file:
        names = list(file["class_names"].asstr()) if "class_names" in file else None
        return list(file["labels"]), names


@pytest.mark.parametrize(
    ("form", "names", "warns"),
    [
        ("{:03}", None, False),
        ("{}", [f"{n:05}" for n in range(12)], False),
        ("{}", list("qwertyuiopas"), True),
        ("class_{}", None, True),
    ],
)
def test_numbered_folders_go_by_value(trainer, model, form, names, warns):
    folder = make_folder("d", IMAGES[:12], map(form.format, range(12)))
    array = save("a.h5", IMAGES[:12], np.arange(12), names)
    for sides in ((folder, array), (array, folder)):
        done = trainer(*command(model, *sides, "--knn-k", 1, "--json"))
        assert json.loads(done.stdout)["top1"] == 1
        assert ("matched by position" in done.stderr) == warns


def test_folders_among_which_is_a_word_are_not_matched_by_position(trainer, model):
    folder = make_folder("d", IMAGES[:12], [*map(str, range(11)), "other"])
    array = save("a.h5", IMAGES[:12], np.arange(12))
    assert evaluated(trainer, model, folder, array, "--knn-k", 1)["top1"] == pytest.approx(11 / 12)


@pytest.mark.parametrize("second", [None, ["2", "10"]])
def test_shards_join_numbers_by_value(trainer, second):
    save("part1.h5", IMAGES[:3], [0, 1, 2], ["00", "10", "2"])
    save("part2.h5", IMAGES[:2], [0, 1] if second else [2, 10], second)
    labels, names = packed(trainer, "part?.h5")
    assert [int(names[label]) for label in labels] == [0, 10, 2, 2, 10] and len(names) == 3


@pytest.mark.parametrize("lowest", [0, 1, 70])
def test_numbers_that_are_far_apart_make_no_empty_classes(trainer, model, lowest):
    values = np.array([lowest, 4000, 50_000] * 4)
    data = save("far.h5", IMAGES[:12], values)
    written = list(values - (lowest == 1))
    labels, names = packed(trainer, data)
    assert labels == written and (names is None) == (lowest != 1)
    assert packed(trainer, "packed.h5", "again.h5") == (labels, names)
    for path in (data, "packed.h5"):
        shown = trainer("inspect", path).stdout
        assert " 3 classes" in shown and f"class {written[2]} 4 50000" in " ".join(shown.split())
    trainer("embed", "--from", model, "--data", data, "--out", "f.npy")
    assert list(np.load("f.labels.npy")) == written
    assert evaluated(trainer, model, data, "packed.h5", "--knn-k", 1)["top1"] == 1


def test_unused_numbers_stay_classes_while_they_are_few_or_named(trainer):
    assert len(packed(trainer, save("few.h5", IMAGES[:2], [0, 1001]))[1]) == 1002
    names = [f"n{i}" for i in range(3000)]
    assert packed(trainer, save("named.h5", IMAGES[:2], [0, 2500], names)) == ([0, 2500], names)


@pytest.mark.parametrize("method", ["knn", "linear", "finetune"])
def test_one_class_gives_no_accuracy(trainer, model, method):
    one = save("one.h5", IMAGES[:8], [3] * 7 + [-1])
    two = save("two.h5", IMAGES[8:16], np.arange(8) % 4)
    Path("folds.txt").write_text("0 1 2\n1 5\n")
    for arguments, cause in [
        ((one, two), "--train-data one.h5 has one class, '3'"),
        ((two, one), "--test-data one.h5 has one class, '3'"),
        ((two, two, "--folds", "folds.txt"), "fold 1 has one class"),
    ]:
        assert cause in trainer.refuses(*command(model, *arguments, "--method", method))


def test_one_class_that_can_be_read_gives_no_accuracy(trainer, model):
    damaged = make_folder("damaged", IMAGES[:9], "aaaaaaaab")
    Path("damaged/b/008.png").write_text("gone")
    sound = make_folder("sound", IMAGES[10:18], "aaaabbbb")
    lenient = ["--max-unreadable", 1]
    assert "one class" in trainer.refuses(*command(model, sound, damaged, *lenient), ranks=2)
    done = trainer("--data", damaged, "--val-data", sound, *TINY, *lenient, "--out", "run")
    assert "monitor is off" in done.stderr and "knn_top1" not in rows("run")[0]


@pytest.mark.parametrize("sides", [("one.h5", "two.h5"), ("two.h5", "one.h5")])
def test_the_monitor_is_off_with_one_class(trainer, sides):
    save("one.h5", IMAGES[:8], [1] * 8)
    save("two.h5", IMAGES[8:16], np.arange(8) % 2)
    done = trainer("--data", sides[0], "--val-data", sides[1], *TINY, "--out", "run")
    assert "monitor is off" in done.stderr and "one class" in done.stderr
    assert rows("run")[0].keys() == {"step", "epoch", "val_loss", "val_top1", "effective_rank"}


def test_training_images_among_the_test_images_get_a_warning(trainer, model):
    make_folder("set/train", IMAGES[:20], "ab" * 10)
    make_folder("set/test", IMAGES[20:30], "ab" * 5)
    shutil.copytree("set/test", "copy")
    trainer("pack", "--data", "set:train", "--image-size", 6, "--out", "small.h5")
    save("some.h5", IMAGES[[40, 41, 7, 42]], [0, 1, 0, 1], ["a", "b"])
    for train, test, shared in [
        ("set:train+test", "set:test", "10 of its 10"),
        ("copy", "set:train+test", "10 of its 30"),
        ("set:train", "small.h5", "20 of its 20"),
        ("set:train", "some.h5", "1 of its 4"),
    ]:
        assert f"{LEAK}: {shared} images" in trainer(*command(model, train, test)).stderr
    assert LEAK in trainer("--data", "set:train", "--val-data", "small.h5", *TINY).stderr


def test_the_warning_is_the_same_on_any_ranks(trainer, model):
    images = pictures(1900, 8)
    train = save("a.h5", images[:1300], np.arange(1300) % 2)
    test = save("b.h5", images[1200:], np.arange(700) % 2)
    for ranks in (None, 3):
        warnings = trainer(*command(model, train, test), ranks=ranks).stderr
        assert warnings.count(f"{LEAK}: 100 of its 700 images") == 1


def test_blank_images_and_images_that_are_not_learned_from_are_no_overlap(trainer, model):
    images = IMAGES.copy()
    images[[0, 30]], images[[1, 31]], images[[2, 3, 32, 33]] = 0, (9, 80, 200), IMAGES[2]
    labels = np.arange(48) % 2
    train, test = save("a.h5", images[:24], labels[:24]), save("b.h5", images[24:], labels[24:])
    assert "warning" not in trainer(*command(model, train, test)).stderr
    Path("folds.txt").write_text("4 5 6 7\n")
    both = save("both.h5", images, labels)
    assert "warning" not in trainer(*command(model, both, test, "--folds", "folds.txt")).stderr
