"""`trainer predict`, and the classifiers that `eval --out` keeps for it."""

import json
import os
import struct
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from driver import Trainer
from evaluation import embedded, evaluated, make_folder, predicted, save, small_run, stripes
from PIL import Image

LINEAR = ["--method", "linear", "--l2", 0.1, "--out"]
TUNED = ["--method", "finetune", "--epochs", 1, "--run-dir", "tuned", "--out"]
NAMES = ["dots", "bars", "fine", "wide"]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    images, labels = stripes(200, side=8, noise=20)
    data = save(folder / "train.h5", images, labels, NAMES)
    run, probe = small_run(folder), folder / "probe.safetensors"
    evaluated(Trainer(), run, data, data, *LINEAR, probe)
    return SimpleNamespace(run=run, probe=probe, data=data, images=images, labels=labels)


def read_weights(path):
    """The header, and a writable view of each of the head's tensors."""
    content = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), bytearray(content[8 + length :])
    head = {
        name: np.frombuffer(memoryview(data)[slice(*entry["data_offsets"])], np.float32)
        for name, entry in header.items()
        if name.startswith("head.")
    }
    return header, data, head


def write_weights(path, header, data):
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def test_scores_are_the_softmax_of_the_saved_head_on_embeds_features(trainer, task):
    header, _, head = read_weights(task.probe)
    assert json.loads(header["__metadata__"]["class_names"]) == NAMES
    features = embedded(trainer, task.run, task.data).astype(np.float64)
    odds = np.exp(features @ head["head.weight"].reshape(4, -1).T + head["head.bias"])
    table = predicted(trainer, task.probe, save("unlabelled.h5", task.images))
    np.testing.assert_allclose(table.scores, odds / odds.sum(1, keepdims=True), atol=1e-4)
    assert (table.classes, table.names) == (NAMES, [str(row) for row in range(200)])
    assert (np.array(table.labels) == np.array(NAMES)[task.labels]).mean() > 0.5


def test_the_file_is_the_same_on_any_ranks(trainer, task):
    """Ranks take blocks of several passes in turn, so the rows come out of order."""
    images = stripes(701, side=8, seed=3)[0]
    files = []
    for ranks in (None, 3):
        table = predicted(
            trainer, task.probe, save("new.h5", images), "--batch-size", 7, ranks=ranks
        )
        files.append(Path("p.csv").read_bytes())
    assert files[0] == files[1]
    last = predicted(trainer, task.probe, save("last.h5", images[-2:]), ranks=3)
    np.testing.assert_allclose(last.scores, table.scores[-2:], atol=1e-4, equal_nan=False)


def test_the_classifier_keeps_all_its_preprocessing(trainer, task):
    """The new images have another range, which they would be stretched from if it were lost."""
    stored = np.concatenate([task.images, task.images[..., :2]], 3).astype(np.uint16) * 9 + 100
    stored = np.pad(stored, ((0, 0), (0, 28), (0, 32), (0, 0)), mode="wrap")
    stored[:5] //= 4
    data = save("wide.h5", stored, task.labels)
    options = ["--channels", "4,0,2", "--pixel-range", "0,2500", "--resize", "squash"]
    options += ["--image-size", 10, "--mean", "auto", "--std", "auto"]
    result = evaluated(trainer, task.run, data, data, *options, *LINEAR, "c.safetensors")
    whole = predicted(trainer, "c.safetensors", data)
    assert (whole.scores.argmax(1) == task.labels).mean() == result["top1"]
    dark = predicted(trainer, "c.safetensors", save("dark.h5", stored[:5]))
    np.testing.assert_allclose(dark.scores, whole.scores[:5], atol=1e-4, equal_nan=False)
    features = embedded(trainer, task.run, data, *options)
    assert np.array_equal(embedded(trainer, "c.safetensors", data), features)


def test_a_fine_tuning_run_and_its_exports_predict_alike(trainer, task):
    evaluated(trainer, task.run, task.data, task.data, *TUNED, "a.safetensors")
    trainer("export", "--from", "tuned", "--with-head", "--out", "b.safetensors")
    files = []
    for source in ("tuned", "a.safetensors", "b.safetensors"):
        assert predicted(trainer, source, task.data).classes == NAMES
        files.append(Path("p.csv").read_bytes())
    assert len(set(files)) == 1


@pytest.mark.parametrize("ranks", [None, 3])
def test_an_unreadable_image_keeps_its_row_and_is_marked(trainer, task, ranks):
    make_folder("photos", task.images[:6], "aaabbb")
    whole = predicted(trainer, task.probe, "photos")
    Path("photos/a/000.png").write_bytes(b"")
    broken = Path("photos/b/004.png")
    broken.write_bytes(broken.read_bytes()[:60])
    table = predicted(trainer, task.probe, "photos", "--batch-size", 2, ranks=ranks)
    assert table.names == whole.names == [f"{'ab'[i // 3]}/{i:03}.png" for i in range(6)]
    for row in (0, 4):
        whole.labels[row], whole.scores[row] = "(unreadable)", np.nan
    assert table.labels == whole.labels
    np.testing.assert_allclose(table.scores, whole.scores, atol=1e-4)

    kept = Path("p.csv").read_bytes()
    command = ["predict", "--from", task.probe, "--data", "photos", "--out", "p.csv"]
    assert "--max-unreadable" in trainer.refuses(*command, "--max-unreadable", 1, ranks=ranks)
    assert Path("p.csv").read_bytes() == kept and not list(Path().glob("*partial*"))


def test_a_tables_rows_keep_their_order_and_need_no_labels(trainer, task):
    make_folder(".", task.images[:3], ["x"] * 3)
    paths = ["x/002.png", "x/gone.png", "x/000.png", "x/002.png"]
    Path("t.csv").write_text("path,label,class\n" + "".join(f"{path},0.5,?\n" for path in paths))
    table = predicted(trainer, task.probe, "t.csv")
    assert table.names == paths and table.labels[1] == "(unreadable)"
    wanted = predicted(trainer, task.probe, "x").scores[[2, 0, 2]]
    np.testing.assert_allclose(table.scores[[0, 2, 3]], wanted, atol=1e-4, equal_nan=False)
    command = ["predict", "--from", task.probe, "--data", "t.csv", "--out", "t.csv"]
    assert "input" in trainer.refuses(*command)


def test_an_image_with_a_nan_is_unreadable(trainer, task):
    """One is among those that are sampled when the data is opened, and one is not."""
    images = np.tile(task.images, (6, 1, 1, 1)) / np.float32(255)
    evaluated(
        trainer, task.run, *[save("f.h5", images[:200], task.labels)] * 2, *LINEAR, "c.safetensors"
    )
    bad = [0, *range(1001, 1005)]
    images[bad, 3, 3] = np.nan
    table = predicted(trainer, "c.safetensors", save("nan.h5", images), ranks=2)
    assert [row for row, label in enumerate(table.labels) if label == "(unreadable)"] == bad
    np.testing.assert_allclose(
        table.scores[1:200], table.scores[201:400], atol=1e-4, equal_nan=False
    )
    assert "NaN" in trainer.refuses(
        "embed", "--from", task.run, "--data", "nan.h5", "--out", "f.npy"
    )


def test_names_that_recur_get_their_folder_or_shard(trainer, task):
    for patient in ("p1", "p2"):
        make_folder("scans", task.images[:2], [patient] * 2)
        with tarfile.open(f"{patient}.tar", "w") as shard:
            shard.add(f"scans/{patient}/000.png", "000.png")
    assert predicted(trainer, task.probe, "scans/*/001.png").names == ["p1/001.png", "p2/001.png"]
    assert predicted(trainer, task.probe, "p*.tar").names == ["p1.tar:000.png", "p2.tar:000.png"]


def test_classes_whose_names_are_not_utf8_stay_apart(trainer, task):
    make_folder("known", task.images[:4], [os.fsdecode(b"caf\xe8"), os.fsdecode(b"caf\xe9")] * 2)
    evaluated(trainer, task.run, "known", "known", *TUNED, "c.safetensors")
    assert predicted(trainer, "c.safetensors", "known").classes == [r"caf\xe8", r"caf\xe9"]
    assert predicted(trainer, "tuned", "known").classes == ["0", "1"]


def test_names_stay_text(trainer, task):
    marked = ["=1+1", "+a", "-b", "@SUM(1)", " =2", "\t=3", "＝4", "'quoted", "-1+1"]
    marked += ["name", "label", "(unreadable)"]
    plain = ["-1", "a,b", 'say "x"', "two\nlines", "x;=5", "Größe", "<script>"]
    names = marked + plain
    data = save("odd.h5", task.images[: len(names)], np.arange(len(names)), names)
    evaluated(trainer, task.run, data, data, *LINEAR[:3], 1e-4, "--out", "c.safetensors")
    files = [f"{name}.png" for name in [*names, os.fsdecode(b"\xff")]]
    Path("photos").mkdir()
    for image, file in zip(task.images, files, strict=False):
        Image.fromarray(image).save(Path("photos", file))

    table = predicted(trainer, "c.safetensors", "photos")
    assert table.classes == ["'" + name for name in marked] + plain
    rows = {
        name.removeprefix("'"): label for name, label in zip(table.names, table.labels, strict=True)
    }
    assert rows.keys() == set(files)
    assert [rows[f"{name}.png"] for name in names] == table.classes
    assert not [name for name in table.names if name.lstrip()[0] in "=+-@＝"]
    assert b',"x;=5",' in Path("p.csv").read_bytes()


def test_what_is_no_classifier_is_refused(trainer, task):
    def refusal(source, out="p.csv", **launch):
        return trainer.refuses(
            "predict", "--from", source, "--data", task.data, "--out", out, **launch
        )

    assert "eval --method linear --out" in refusal(task.run, ranks=2)
    trainer("export", "--from", task.probe, "--out", "encoder.safetensors")
    assert "no classifier" in refusal("encoder.safetensors")
    assert ".csv" in refusal(task.probe, "p.txt")

    header, data, head = read_weights(task.probe)
    header["__metadata__"]["class_names"] = '["too", "few"]'
    assert "4 strings" in refusal(write_weights("few.safetensors", header, data))
    del header["__metadata__"]["class_names"]
    head["head.bias"][1] = np.nan
    assert "not finite" in refusal(write_weights("nan.safetensors", header, data), ranks=2)
    assert not list(Path().glob("p.*"))
