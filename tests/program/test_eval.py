"""`trainer eval` and `trainer embed`."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from driver import MPI_ENVIRONMENT, Trainer, checkpoints, only_error
from evaluation import embedded, evaluated, is_among_best, knn_votes, make_folder, save, stripes
from jobs import files_in

CLASSES = 8
TUNING = ["--method", "finetune", "--batch-size", 20]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """A barely trained model, and more images than one pass takes."""
    folder = tmp_path_factory.mktemp("task")
    task = SimpleNamespace(run=folder / "run")
    for name, count in (("train", 1100), ("test", 530)):
        images, labels = stripes(count, CLASSES, side=8, seed=count, noise=25)
        setattr(task, name, save(folder / f"{name}.h5", images, labels))
        setattr(task, f"{name}_images", images)
        setattr(task, f"{name}_labels", labels)
    options = ["--width", 8, "--batch-size", 20, "--max-steps", 12, "--mean", 0.5, "--std", 0.25]
    trainer = Trainer()
    trainer("--data", task.train, *options, "--out", task.run)
    for name in ("train", "test"):
        out = folder / f"{name}.npy"
        trainer("embed", "--from", task.run, "--data", getattr(task, name), "--out", out)
        setattr(task, f"{name}_features", np.load(out))
    task.all = [task.run, task.train, task.test]
    return task


def few(task, name="few.h5", count=40):
    return save(name, task.train_images[:count], task.train_labels[:count])


@pytest.mark.parametrize(("k", "temperature"), [(200, 0.1), (7, 0.02), (2000, 0.01)])
def test_knn_is_numpys(trainer, task, k, temperature):
    options = [] if k == 200 else ["--knn-k", k, "--knn-temperature", temperature]
    result = evaluated(trainer, *task.all, *options)
    votes = knn_votes(task.train_features, task.train_labels, task.test_features, k, temperature)
    right = is_among_best(votes, task.test_labels)
    assert 1.5 / CLASSES < right.mean() < 0.95
    one_image = 1.01 / len(right)  # a near tie may round either way
    assert result["top1"] == pytest.approx(right.mean(), abs=one_image)
    in_five = is_among_best(votes, task.test_labels, 5).mean()
    assert result["top5"] == pytest.approx(in_five, abs=one_image)
    for label, row in enumerate(result["per_class"]):
        own = right[task.test_labels == label]
        assert (row["name"], row["images"]) == (str(label), len(own))
        assert row["top1"] == pytest.approx(own.mean(), abs=1.01 / len(own))


def test_knn_takes_more_queries_than_one_tile_on_several_ranks(trainer, task):
    images, labels = stripes(2300, CLASSES, side=8, seed=7, noise=25)
    test = save("many.h5", images, labels)
    result = evaluated(trainer, task.run, task.train, test, "--knn-k", 7, ranks=2)
    votes = knn_votes(task.train_features, task.train_labels, embedded(trainer, task.run, test), 7)
    wanted = np.zeros((CLASSES, CLASSES))
    np.add.at(wanted, (labels, votes.argmax(1)), 1)
    assert np.abs(result["confusion"] - wanted).sum() <= 2  # a near tie may round either way


@pytest.mark.parametrize("method", ["knn", "linear"])
def test_frozen_methods_give_one_result_on_any_ranks_and_change_nothing(trainer, task, method):
    before = files_in(task.run)
    alone = evaluated(trainer, *task.all, "--method", method, "--threads", 2)
    assert evaluated(trainer, *task.all, "--method", method, ranks=3) == alone
    assert alone["test_images"] == len(task.test_labels) and alone["top1"] > 1.5 / CLASSES
    assert files_in(task.run) == before


def test_an_images_features_do_not_depend_on_its_company(trainer, task):
    """As they would if batch norm took, or updated, any statistics."""
    order = np.random.default_rng(0).permutation(len(task.train_images))[:50]
    data = save("some.h5", task.train_images[order])
    features = embedded(trainer, task.run, data, "--batch-size", 7, ranks=3)
    np.testing.assert_allclose(features, task.train_features[order], atol=1e-6, equal_nan=False)
    assert np.array_equal(embedded(trainer, task.run, task.test, ranks=2), task.test_features)


def test_the_probe_never_looks_at_the_test_labels(trainer, task):
    train = few(task, count=200)
    linear = ["--method", "linear"]
    honest = evaluated(trainer, task.run, train, task.test, *linear)
    wrong = save("wrong.h5", task.test_images, np.roll(task.test_labels, 1))
    assert evaluated(trainer, task.run, train, wrong, *linear)["l2"] == honest["l2"]
    assert evaluated(trainer, task.run, train, task.test, *linear, "--l2", 1e3)["l2"] == 1e3


def test_fine_tuning_learns_from_a_fraction_of_the_labels(trainer, task):
    fraction = ["--label-fraction", 0.2]
    frozen = evaluated(trainer, *task.all, *fraction)
    options = [*TUNING, "--epochs", 12, "--crop-min-scale", 0.9, "--lr", 0.005]
    tuned = evaluated(trainer, *task.all, *fraction, *options)
    assert tuned["train_images"] == np.round(0.2 * np.bincount(task.train_labels)).sum()
    assert tuned["top1"] > max(0.7, frozen["top1"] + 0.2)


@pytest.mark.parametrize(("batch", "epochs"), [(2, 1), (10, 5)])
def test_fine_tuning_is_the_same_on_more_ranks_than_images(trainer, task, batch, epochs):
    test = few(task, "test.h5", 2)
    train = few(task, count=10)
    options = ["--method", "finetune", "--batch-size", batch, "--epochs", epochs, "--lr", 1e-4]
    features = []
    for ranks in (None, 3):
        out = f"tuned{ranks}.safetensors"
        result = evaluated(trainer, task.run, train, test, *options, "--out", out, ranks=ranks)
        assert result["test_images"] == 2
        features.append(embedded(trainer, out, train))
    moved = np.linalg.norm(features[0] - task.train_features[:10])
    assert np.linalg.norm(features[1] - features[0]) < 0.01 * moved


def test_folds_are_averaged(trainer, task):
    folds = [np.arange(300, 400)[::-1], np.arange(0, 1100, 9)]
    Path("folds.txt").write_text("".join(" ".join(map(str, fold)) + " \r\n" for fold in folds))
    result = evaluated(trainer, *task.all, "--folds", "folds.txt", "--knn-k", 10)
    votes = [
        knn_votes(task.train_features[fold], task.train_labels[fold], task.test_features, 10)
        for fold in folds
    ]
    wanted = [is_among_best(each, task.test_labels).mean() for each in votes]
    assert [fold["top1"] for fold in result["folds"]] == pytest.approx(wanted, abs=0.002)
    assert result["top1"] == pytest.approx(np.mean(wanted), abs=0.002)
    assert result["top1_std"] == pytest.approx(np.std(wanted, ddof=1), abs=0.003)


@pytest.mark.parametrize("method", ["knn", "linear", "finetune"])
def test_repeats_are_the_runs_of_successive_seeds(trainer, task, method):
    data = [task.run, few(task, count=160), save("t.h5", *stripes(80, CLASSES, side=8, seed=1))]
    options = ["--method", method, "--label-fraction", 0.25, "--baseline"]
    options += ["--epochs", 2] if method == "finetune" else []
    result = evaluated(trainer, *data, *options, "--repeats", 2, "--seed", 5)
    singles = [evaluated(trainer, *data, *options, "--seed", seed) for seed in (5, 6)]
    baselines = [single["baseline"] for single in singles]
    for got, alone in ((result, singles), (result["baseline"], baselines)):
        assert [repeat["seed"] for repeat in got["repeats"]] == [5, 6]
        for key in ("top1", "top5", "balanced_accuracy", "auc", "f1"):
            values = [single[key] for single in alone]
            assert [repeat[key] for repeat in got["repeats"]] == values
            assert got[key] == pytest.approx(np.mean(values), abs=1e-12)
            assert got[key + "_std"] == pytest.approx(np.std(values, ddof=1), abs=1e-12)
        assert got["auc_std"] > 0
        assert got["confusion"] == np.mean([single["confusion"] for single in alone], 0).tolist()


def test_the_baseline_is_the_network_before_its_first_step(trainer, task):
    options = ["--width", 8, "--batch-size", 20, "--mean", 0.5, "--std", 0.25, "--seed", 3]
    trainer("--data", task.train, *options, "--max-steps", 0, "--out", "untrained")
    data = [few(task, count=200), task.test, "--seed", 3]
    result = evaluated(trainer, task.run, *data, "--baseline", ranks=2)
    baseline = result.pop("baseline")
    assert baseline == evaluated(trainer, "untrained", *data) != result
    assert result == evaluated(trainer, task.run, *data)

    command = ["eval", "--from", task.run, "--train-data", data[0], "--test-data", *data[1:]]
    lines = [line.split() for line in trainer(*command, "--baseline").stdout.splitlines()]
    ours, theirs = 100 * result["auc"], 100 * baseline["auc"]
    assert ["ROC", "AUC", f"{ours:.2f}%", f"{theirs:.2f}%", f"{ours - theirs:+.2f}"] in lines
    for label, row in enumerate(result["confusion"]):
        assert [*map(str, row), str(label)] in lines


def test_each_fine_tuning_has_its_own_run_folder(trainer, task):
    data = [task.run, few(task), few(task, "test.h5", 16), *TUNING, "--epochs", 1]
    options = ["--repeats", 2, "--baseline", "--run-dir", "tuned"]
    first = evaluated(trainer, *data, *options)
    for folder in ("repeat-0", "repeat-1", "baseline/repeat-0", "baseline/repeat-1"):
        assert checkpoints(Path("tuned", folder))
    assert evaluated(trainer, *data, *options) == first == evaluated(trainer, *data, *options[:3])


def test_a_terminal_is_shown_the_time_left(trainer, task):
    np.save("large.npy", np.zeros((2000, 8, 8, 3), np.uint8))
    words = [
        "embed",
        "--from",
        task.run,
        "--data",
        "large.npy",
        "--out",
        "f.npy",
        "--device",
        "cpu",
    ]
    reader, terminal = os.openpty()
    command = [trainer.program, *words, "--image-size", "64", "--batch-size", "4", "--threads", "1"]
    with subprocess.Popen(command, stdout=terminal, env=os.environ | MPI_ENVIRONMENT) as job:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # the end of a terminal's output
            while not re.search(rb"Encoding images \d+/2000, \d+\D.* left", shown):
                shown += os.read(reader, 4096)
        job.terminate()
    os.close(reader)
    assert b" left" in shown


def test_classes_go_by_name_and_names_stay_text(trainer, task):
    odd = os.fsdecode(b'c "{}"\n\xff')
    images = task.train_images[:5]
    train = make_folder("known", images[:4], ["a", "b", odd, odd])
    test = make_folder("asked", images[1:], ["b", odd, odd, "new"])
    command = ["eval", "--from", task.run, "--train-data", train, "--test-data", test, "--knn-k", 1]
    done = trainer(*command, "--json", ranks=5)
    rows = [(row["name"], row["top1"]) for row in json.loads(done.stdout)["per_class"]]
    assert rows == [("b", 1), ('c "{}"\n\ufffd', 1), ("new", 0)]
    assert "'new'" in done.stderr
    assert "top-1 75.00%" in trainer(*command).stdout.splitlines()[-1]


def test_numbered_classes_meet_named_ones_by_position(trainer, task):
    images, labels = task.train_images[:4], [0, 1, 1, 0]
    named = save("named.h5", images, labels, ["z", "a"])
    result = evaluated(trainer, task.run, save("plain.h5", images, labels), named, "--knn-k", 1)
    assert [(row["name"], row["top1"]) for row in result["per_class"]] == [("z", 1), ("a", 1)]


def test_embed_keeps_order_labels_and_names_and_marks_unreadable_images(trainer, task):
    folder = make_folder("photos", task.train_images[:6], "aaabbb")
    broken = Path("photos/b/004.png")
    broken.write_bytes(broken.read_bytes()[:60])
    wanted = task.train_features[:6].copy()
    wanted[4] = np.nan
    names = [f"{'ab'[i // 3]}/{i:03}.png".encode() for i in range(6)]

    lenient = ["--max-unreadable", 1]
    np.testing.assert_allclose(embedded(trainer, task.run, folder, *lenient), wanted, atol=1e-6)
    with h5py.File("features.h5") as file:
        assert list(file["labels"]) == [0, 0, 0, 1, 1, 1]
        assert (list(file["names"]), list(file["class_names"])) == (names, [b"a", b"b"])
    command = ["embed", "--from", task.run, "--data", folder, "--batch-size", 2]
    assert "004.png" in trainer(*command, *lenient, "--out", "out/f.npy", ranks=2).stderr
    assert np.load("out/f.npy").dtype == np.float32
    np.testing.assert_allclose(np.load("out/f.npy"), wanted, atol=1e-6)
    assert list(np.load("out/f.labels.npy")) == [0, 0, 0, 1, 1, 1]
    assert list(np.load("out/f.names.npy")) == names
    assert list(np.load("out/f.class_names.npy")) == [b"a", b"b"]

    result = evaluated(trainer, task.run, folder, folder, *lenient, "--knn-k", 1)
    assert (result["test_images"], result["top1"]) == (5, 1)

    kept = Path("out/f.npy").read_bytes()
    failed = trainer(*command, "--out", "out/f.npy", "--max-unreadable", 0, status=2, ranks=2)
    assert "004.png" in only_error(failed)
    assert Path("out/f.npy").read_bytes() == kept and not list(Path("out").glob("*partial*"))


def test_a_positive_class_without_a_readable_image_is_refused(trainer, task):
    folder = make_folder("photos", task.train_images[:5], "aabbc")
    Path("photos/c/004.png").write_bytes(b"")
    command = ["eval", "--from", task.run, "--train-data", folder, "--test-data", folder]
    assert "'c'" in trainer.refuses(
        *command, "--positive-class", "c", "--max-unreadable", 1, ranks=2
    )


def test_the_centre_of_a_wide_image_is_used(trainer, task):
    wide = np.pad(task.train_images[:3], ((0, 0), (0, 0), (3, 3), (0, 0)), constant_values=255)
    features = embedded(trainer, task.run, save("wide.h5", wide))
    np.testing.assert_allclose(features, task.train_features[:3], atol=1e-6, equal_nan=False)


def test_bad_input_is_refused(trainer, task):
    def refusal(train, test, *options):
        command = ["eval", "--from", task.run, "--train-data", train, "--test-data", test]
        return trainer.refuses(*command, *options)

    data = few(task, count=4)
    assert "--test-labels" in refusal(data, save("bare.h5", task.test_images[:4]))
    letters = [save(f"{n}.h5", task.test_images[:2], [0, 1], list(n)) for n in ("ab", "cd")]
    assert "no class in common" in refusal(*letters)
    assert "--method finetune" in refusal(data, data, "--lr", 0.1)
    for text, cause in (("0 1\n2 4", "line 2"), ("1 1", "twice"), ("1,2", "1,2"), ("", "empty")):
        Path("folds.txt").write_text(text)
        assert cause in refusal(data, data, "--folds", "folds.txt")
    assert "--label-fraction" in refusal(data, data, "--repeats", 2)
    out = ["--out", "c.safetensors"]
    assert "--method linear" in refusal(data, data, *out)
    assert "--repeats" in refusal(data, data, *TUNING, "--repeats", 2, *out)
    assert "'owl' is not among" in refusal(data, data, "--positive-class", "owl")
    assert "cannot read" in refusal(data, data, "--folds", "absent.txt")


def test_embed_never_writes_over_an_input(trainer, task):
    np.save("x.npy", task.train_images[:4])
    np.save("y.labels.npy", task.train_labels[:4])
    shutil.copy(checkpoints(task.run)[-1], "model.h5")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command = ["embed", "--from", "model.h5", "--data", "x.npy", "--labels", "y.labels.npy"]
    for out in ("x.npy", "y.npy", "model.h5"):
        assert "input" in trainer.refuses(*command, "--out", out)
    assert "cannot" in trainer.refuses(*command, "--out", "x" * 300 + ".h5", ranks=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
