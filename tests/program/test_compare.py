"""trainer compare: its tables, its JSON and its page."""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from compare_output import (
    Curve,
    first_table,
    neighbours_of,
    of_class,
    pixels,
    printed_table,
    read_page,
    section,
    text,
)
from driver import SOURCE, Trainer, checkpoints, pictures, rows, wait_until
from PIL import Image

TINY = ["--width", 8, "--batch-size", 10, "--proj-dim", 16, "--proj-hidden", 16, "--log-every", 1]
TINY += ["--threads", 1]


def assert_nearest(trainer, page, sample, run, data, name=None):
    name = name or Path(run).name
    trainer("embed", "--from", run, "--data", data, "--out", "features.npy")
    features = np.load("features.npy").astype(float)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    assert neighbours_of(page)
    for query, of_runs in neighbours_of(page).items():
        images, shown = map(list, zip(*of_runs[name], strict=True))
        others = [i for i in sample if i != query and not np.isnan(features[i, 0])]
        similarity = features @ features[query]
        assert query in sample and len({*images} & {*others}) == min(8, len(others))
        best = np.sort(similarity[others])[::-1][:8]
        assert np.abs(similarity[images] - best).max() < 1e-6
        assert np.abs(best - shown).max() < 5.1e-4


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, images):
    """`a` was resumed and is finished, `b` stopped early, and `tuned` is fine-tuning in folds."""
    folder = tmp_path_factory.mktemp("runs")
    program = Trainer()
    common = ["--data", images, "--val-data", images, *TINY, "--epochs", 3]
    program(*common, "--max-steps", 5, "--out", folder / "a")
    program(*common, "--out", folder / "a")
    other = ["--objective", "vicreg", "--rotate", "quarter", "--batch-size", 15, "--seed", 1]
    program(*common, *other, "--mean", 0.4, "--max-steps", 7, "--out", folder / "b")
    (folder / "folds.txt").write_text(" ".join(map(str, range(20))))
    program(
        *["eval", "--from", folder / "a", "--train-data", images, "--test-data", images],
        *["--method", "finetune", "--epochs", 2, "--batch-size", 10, "--log-every", 1],
        *["--folds", folder / "folds.txt", "--run-dir", folder / "tuned", "--threads", 1],
    )
    return folder


def logged(run, metric):
    return np.array([(row["step"], row[metric]) for row in rows(run) if metric in row], float).T


def test_the_tables_and_the_json_have_what_the_logs_have(trainer, runs):
    output = trainer("compare", runs / "a", runs / "b", f"{runs}/a/").stdout
    options = printed_table(output, "Options that differ")
    # config.toml leaves out these defaults, and the options that an objective ignores.
    assert options["--objective"] == ["simclr", "vicreg"]
    assert options["--rotate"] == ["none", "quarter"]
    assert options["--variance-weight"] == ["-", "25"] and options["--max-steps"] == ["-", "7"]
    assert not {"--out", "--data", "--width", "--epochs", "--depth"} & options.keys()

    results = printed_table(output, "Results")
    assert results["State"] == ["finished", "at --max-steps"]
    assert results["Step"] == ["12 of 12", "7 of 9"] and results["Epoch"] == ["3 of 3", "3 of 3"]
    assert results["Top-1, last"] == [f"{logged(runs / 'a', 'top1')[1, -1]:.1%}", "-"]
    assert printed_table(output, "Other")["covariance"][0] == "-"
    report = json.loads(trainer("compare", runs / "a", runs / "b", "--json").stdout)
    assert [f"--{name}" for name in report["differing_options"]] == list(options)
    for column, (name, last_epoch) in enumerate([("a", 4), ("b", 1)]):
        run = runs / name
        steps, knn = logged(run, "knn_top1")
        assert [results[f"k-NN accuracy, {which}"][column] for which in ("first", "last")] == [
            f"{value:.1%}" for value in knn[[0, -1]]
        ]
        best = f"{knn.max():.1%} at step {steps[knn.argmax()]:.0f}"
        assert results["k-NN accuracy, best"][column] == best
        for title, want in {
            "Loss, last": logged(run, "loss")[1, -1],
            "Loss, last epoch's mean": logged(run, "loss")[1, -last_epoch:].mean(),
            "Validation loss, last": logged(run, "val_loss")[1, -1],
            "Effective rank, last": logged(run, "effective_rank")[1, -1],
            "Images per second, median": np.median(logged(run, "images_per_s")[1]),
        }.items():
            assert float(results[title][column]) == pytest.approx(want, rel=6e-4), title

        entry = report["runs"][column]
        assert (entry["name"], entry["path"], entry["notes"]) == (name, str(run), [])
        assert {*entry["metrics"]} == {key for row in rows(run) for key in row} - {"step", "epoch"}
        for metric, got in entry["metrics"].items():
            steps, values = logged(run, metric)
            places = {"first": 0, "last": -1, "min": values.argmin(), "max": values.argmax()}
            for key, at in places.items():
                assert got[key] == {"step": steps[at], "value": values[at]}
    assert report["runs"][1]["options"]["mean"] == [0.4] * 3


def test_the_page_has_the_curves_the_views_and_the_nearest_images(trainer, runs, images):
    before = contents(runs)
    command = ["compare", runs, "--sample", 30, "--threads", 1]
    result = trainer(*command, "--out", "page.html", "--json")
    assert contents(runs) == before
    page = read_page()
    results = first_table(section(page, "results"))
    assert results["Objective"] == ["simclr", "vicreg", "cross-entropy"]
    assert "Data fingerprint" not in results
    options = first_table(section(page, "options"))
    assert options["--batch-size"] == ["10", "15", "10"] and "--data" not in options
    assert options["--max-steps"] == ["-", "7", "?"]

    for number, (name, steps_per_epoch) in enumerate([("a", 4), ("b", 3), ("tuned/fold-0", 2)]):
        for metric in {key for row in rows(runs / name) for key in row} - {"step", "epoch"}:
            steps, values = logged(runs / name, metric)
            Curve(page, number, metric).assert_is(steps / steps_per_epoch, values)
    assert Curve(page, 0, "loss").unit == "epoch"
    assert Curve(page, 0, "loss").svg is not Curve(page, 1, "loss").svg
    assert Curve(page, 0, "knn_top1").svg is Curve(page, 1, "knn_top1").svg

    trainer("preview", "--config", runs / "b/config.toml", "--out", "views.png")
    grids = {text(grid[0]): pixels(grid) for grid in section(page, "views").iter("figure")}
    assert list(grids) == ["a", "b"] and np.array_equal(grids["b"], Image.open("views.png"))
    why = "tuned/fold-0 has no sample views: fine-tuning does not record them"
    assert why in text(section(page, "views")) and why in result.stderr

    report = json.loads(result.stdout)["neighbours"]
    assert len({*report["sample"]}) == 30 and report["sample"] != list(range(30))
    for name in ("a", "b"):
        assert_nearest(trainer, page, report["sample"], runs / name, images)
    assert neighbours_of(page) == {
        query["index"]: {
            name: [(near["index"], round(near["similarity"], 3)) for near in row]
            for name, row in zip(["a", "b", "tuned/fold-0"], query["nearest"], strict=True)
        }
        for query in report["queries"]
    }
    assert sorted(query % 3 for query in neighbours_of(page)) == [0, 0, 1, 1, 2, 2]
    stored = pictures(47, 16)
    for card in of_class(page, "query"):
        query, *others = of_class(card, "tile")
        for tile in [query, *others]:
            image = int(tile.get("data-image"))
            assert np.array_equal(pixels(tile), stored[image])
            assert text(tile.find(".//b")) == str(image % 3)
        same = [tile for tile in others if text(tile.find(".//b")) == text(query.find(".//b"))]
        assert of_class(card, "same") == same

    three = trainer(*command, "--out", "three.html", "--json", ranks=3)
    assert three.stdout == result.stdout
    assert Path("three.html").read_bytes() == Path("page.html").read_bytes()


def test_names_stay_text(trainer):
    names = [b"<script>.png", b'" onload="x.png', b"&lt;\x1b[2J\xff\xc2\x9b\xe2\x80\xae.png"]
    shown = ["<script>.png", '" onload="x.png', r"&lt;\x1b[2J\xff\u009b\u202e.png"]
    classes = ["=1+1", "<img src=x>", "größe"]
    data = Path("<i>data")
    for number, picture in enumerate(pictures(12, 16)):
        path = data / classes[number % 3] / os.fsdecode([*names, b"torn.png"][number // 3])
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    trainer("--data", data, *TINY, "--max-steps", 1, "--out", "plain")
    path.write_bytes(path.read_bytes()[:100])
    run = os.fsdecode(b"<\x1b]0;\xfe'>")
    shutil.copytree("plain", run)
    config = Path(run, "config.toml")
    config.write_text(config.read_text().replace("<i>data", r"</td>\u001b"))
    with open(Path(run, "metrics.jsonl"), "a") as log:
        log.write(json.dumps({"step": 1, "epoch": 1, '"></svg>\x07': 1}) + "\n")

    result = trainer("compare", run, "plain", "--out", "page.html", "--queries", 12)
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ufffd]", result.stdout + result.stderr)
    assert r"<\x1b]0;\xfe'>" in result.stdout and r'"></svg>\x07' in result.stdout
    page = read_page()
    assert [text(label) for label in page.iter("label")] == [r"<\x1b]0;\xfe'>", "plain"]
    want = [rf"{Path.cwd()}/</td>\x1b", str(data.absolute())]
    assert first_table(section(page, "options"))["--data"] == want
    assert printed_table(result.stdout, "Options")["--data"] == want
    captions = {
        (text(tile.find(".//b")), text(tile.find(".//bdi"))) for tile in of_class(page, "tile")
    }
    assert captions == {
        (label, f"{label}/{name}") for label in classes for name in [*shown, "torn.png"]
    } - {("größe", "größe/torn.png")}
    assert "left out 1 image of the sample" in text(section(page, "neighbours"))
    assert_nearest(trainer, page, range(12), "plain", data)
    output = trainer("compare", run, "--json").stdout
    assert output.isascii() and json.loads(output)["runs"][0]["name"] == "<\x1b]0;\ufffd'>"


def test_a_copy_says_what_it_lacks(trainer, runs, images):
    for name in ("moved", "bare", "damaged"):
        shutil.copytree(runs / "a", f"copy/{name}")
        config = Path(f"copy/{name}/config.toml")
        config.write_text(config.read_text().replace(str(images), "/gone/images.h5"))
    shutil.rmtree("copy/bare/checkpoints")
    shutil.rmtree("copy/bare/tensorboard")
    older, newest = checkpoints("copy/damaged")[-2:]
    newest.write_bytes(newest.read_bytes()[:5000])
    Path("copy/damaged/config.toml").write_text('arch = "resnet18"\n')
    for events in Path("copy/damaged/tensorboard").iterdir():
        events.write_bytes(events.read_bytes().replace(b"IDAT", b"idat"))

    result = trainer("compare", "copy", "--out", "page.html", ranks=2)
    page = read_page()
    for why in [
        "bare has no sample views",
        "damaged has no sample views",
        "damaged: its options are not known",
        "bare has no neighbours, because it has no checkpoint",
        "/gone/images.h5",
        "Give --data to say where they are now",
    ]:
        assert why in result.stderr and why in text(page.find("body"))
    # Without a checkpoint, the length of an epoch follows from the log.
    assert first_table(section(page, "results"))["Step"] == ["12 of 12", "12", "12 of 12"]
    assert not neighbours_of(page) and len(list(page.iter("img"))) == 1

    trainer("compare", "copy", "--data", images, "--out", "page.html")
    page = read_page()
    steps = [text(row.find(".//small")) for row in of_class(of_class(page, "query")[0], "row")]
    assert steps == [f"step {int(older.stem[5:])}", "step 12"]
    assert_nearest(trainer, page, range(47), "copy/damaged", images)


def reported(trainer, key, *folders):
    return [run[key] for run in json.loads(trainer("compare", *folders, "--json").stdout)["runs"]]


def test_names_do_not_depend_on_how_a_path_is_spelt(trainer, runs, monkeypatch):
    monkeypatch.chdir(runs / "a")
    assert reported(trainer, "name", ".", "../b/") == ["a", "b"]
    assert reported(trainer, "name", runs / "a", "./../b") == ["a", "b"]
    assert reported(trainer, "name", ".") == ["a"]


def test_every_run_that_eval_writes_is_found(trainer):
    names = ["a/baseline/repeat-0/fold-1", "a/repeat-0/fold-1", "b/c", "b/c/baseline"]
    for name in [*names, "b/c/backup", "d/e/too-deep"]:
        Path("runs", name).mkdir(parents=True)
        Path("runs", name, "metrics.jsonl").write_text('{"step":1,"epoch":1,"loss":1}\n')
    os.symlink(".", "runs/b/c/baseline/baseline")
    assert reported(trainer, "name", "runs") == names


def test_the_state_of_a_run_with_a_sparse_log_and_no_checkpoint(trainer, runs):
    for name, step in {"a": 12, "b": 11, "c": 12}.items():
        Path(name).mkdir()
        Path(name, "metrics.jsonl").write_text(f'{{"step":{step},"epoch":3,"loss":1}}\n')
    for name in "ab":
        shutil.copy(runs / "a/config.toml", name)
    states = printed_table(trainer("compare", "a", "b", "c").stdout, "Results")["State"]
    assert states == ["last epoch", "unfinished", "unknown"]


def test_fine_tuning_shows_other_labelled_images_and_starting_weights(trainer, runs, images):
    trainer(
        *["eval", "--from", runs / "a", "--train-data", images, "--test-data", images],
        *["--method", "finetune", "--epochs", 1, "--batch-size", 10, "--threads", 1],
        *["--label-fraction", 0.5, "--repeats", 2, "--baseline", "--run-dir", "tuned"],
    )
    for other, title, key in [
        ("repeat-1", "Labels fingerprint", "labels"),
        ("baseline/repeat-0", "Starting weights", "weights"),
    ]:
        pair = ["tuned/repeat-0", f"tuned/{other}"]
        results = printed_table(trainer("compare", *pair).stdout, "Results")
        assert {"Labels fingerprint", "Starting weights"} & results.keys() == {title}
        assert results[title] == [sums[key] for sums in reported(trainer, "fingerprints", *pair)]
        assert len({*results[title]}) == 2


def test_a_long_log_keeps_its_spikes_and_shows_its_gaps(trainer):
    steps = np.arange(1, 50_001)
    loss = 3 + np.random.default_rng(0).uniform(-0.1, 0.1, len(steps))
    loss[[12_344, 30_000]] = 9, 1
    lines = [f'{{"step":{s},"epoch":1,"loss":{x}}}' for s, x in zip(steps, loss, strict=True)]
    lines[40_000] = '{"step":40001,"epoch":1,"loss":null}'
    lines[100:100] = [
        '{"step":900,"epoch":1,"loss":99,"undone":1}',  # as if from a job that was taken back
        '{"step":5,"epo\0\0',
        '{"step":"6","epoch":1}',
    ]
    lines.append('{"step":50000,"epoch":1,"val_loss":null,"huge":1e308,"flat":0}')
    Path("run").mkdir()
    Path("run/metrics.jsonl").write_text("\n".join(lines) + '\n{"step":50001,"epoch":1,"loss":7}')

    result = trainer("compare", "run", "--out", "page.html", "--json")
    assert "left out 2 lines" in result.stderr
    assert "loss is not finite in 1 row, first at step 40001" in result.stderr
    metrics = json.loads(result.stdout)["runs"][0]["metrics"]
    assert {*metrics} == {"loss", "val_loss", "huge", "flat"} and metrics["loss"]["rows"] == 50_000
    assert metrics["loss"]["last"] == {"step": 50_000, "value": loss[-1]}
    assert metrics["val_loss"]["last"]["value"] is None and metrics["val_loss"]["max"] is None
    page = read_page()
    assert first_table(section(page, "results"))["Validation loss, last"] == ["NaN"]
    assert Path("page.html").stat().st_size < 60_000
    assert not any(re.search("nan|inf", path.get("d")) for path in page.iter("path"))

    curve = Curve(page, 0, "loss")
    assert curve.unit == "step" and curve.path.count("M") == 2
    for at in (12_344, 30_000):
        spike = [curve.place("x", steps[at]), curve.place("y", loss[at])]
        assert np.abs(curve.points - spike).max(axis=1).min() < 0.15
    [cross] = of_class(curve.group, "gap")
    assert abs(float(re.match(r"M([\d.]+)", cross.get("d"))[1]) - curve.place("x", 40_001)) < 0.15
    means = re.findall(r",([\d.]+)", of_class(curve.group, "means")[0].get("d"))
    assert np.abs(np.array(means, float) - curve.place("y", 3)).max() < 1


def test_a_trial_run_in_progress(trainer):
    job = trainer.start(*TINY, "--image-size", 8, "--epochs", 9999, "--save-every", 5, "--out", "r")
    wait_until(lambda: checkpoints("r"))
    result = trainer("compare", "r", "--out", "page.html", "--sample", 12)
    assert printed_table(result.stdout, "Results")["State"] == ["unfinished"]
    assert Curve(read_page(), 0, "loss").points.size > 0
    steps = len(rows("r"))
    wait_until(lambda: len(rows("r")) > steps + 10)
    job.terminate()
    assert job.wait() == 75
    assert [row["step"] for row in rows("r")] == list(range(1, len(rows("r")) + 1))
    trainer("compare", "r", "--out", "page.html", "--sample", 12)
    assert len(neighbours_of(read_page())) == 6


def test_each_encoder_gets_its_own_channels(trainer, runs):
    stored = pictures(20, 12, channels=5).astype(np.uint16) * 257
    with h5py.File("bands.h5", "w") as file:
        file["images"] = stored
    common = ["--data", "bands.h5", *TINY, "--max-steps", 1, "--pixel-range", "0,65535"]
    trainer(*common, "--mean", "auto", "--out", "five")
    vit = ["--arch", "vit_tiny", "--depth", 1, "--heads", 1]
    trainer(*common, *vit, "--channels", 3, "--out", "one")

    result = trainer("compare", "five", "one", runs / "a", "--out", "page.html")
    assert f"{runs.name}/a has no neighbours: the encoder takes 3 channels" in result.stderr
    page = read_page()
    options = first_table(section(page, "options"))
    assert options["--mlp-dim"] == ["-", "32", "-"] and options["--stem"] == ["cifar", "-", "cifar"]
    for name in ("five", "one"):
        assert_nearest(trainer, page, range(20), name, "bands.h5", f"{Path.cwd().name}/{name}")
    tile = of_class(page, "tile")[0]
    for channel in range(5):
        square = pixels(tile)[channel // 3 * 13 :, channel % 3 * 13 :][:12, :12]
        assert (square == stored[int(tile.get("data-image"))][..., [channel]] // 257).all()

    trainer("compare", "one", "--out", "page.html")
    tile = of_class(read_page(), "tile")[0]
    assert (pixels(tile) == stored[int(tile.get("data-image"))][..., 3:4] // 257).all()


def test_large_images_are_shrunk(trainer):
    np.save("wide.npy", pictures(32, 100, 200))
    trainer("--data", "wide.npy", *TINY, "--batch-size", 32, "--max-steps", 1, "--out", "run")
    trainer("compare", "run", "--out", "page.html")
    trainer("preview", "--config", "run/config.toml", "--out", "views.png")
    page = read_page()
    tile = of_class(page, "tile")[0]
    whole = Image.fromarray(np.load("wide.npy")[int(tile.get("data-image"))])
    grid = pixels(section(page, "views"))
    assert pixels(tile).shape == (48, 96, 3) and 500_000 < grid.size / 3 <= 2**19
    for small, large in [(pixels(tile), whole), (grid, Image.open("views.png"))]:
        want = np.asarray(large.resize(small.shape[1::-1], Image.BILINEAR), float)
        assert np.abs(small - want).max() <= 2


def test_runs_of_the_first_release(trainer, runs):
    with tarfile.open(SOURCE / "tests/fixtures/release-0.1.0.tar.xz") as archive:
        for member in archive:
            path = Path("old", member.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    for config in Path("old").glob("*/config.toml"):
        config.write_text(config.read_text().replace("@FOLDER@", str(Path("old").absolute())))
    results = printed_table(trainer("compare", "old").stdout, "Results")
    assert results["State"] == ["at --max-steps"] * 6
    fingerprints = [
        h5py.File(checkpoints(run)[0]).attrs["data_fingerprint"]
        for run in sorted(path.parent for path in Path("old").glob("*/config.toml"))
    ]
    assert results["Data fingerprint"] == [np.bytes_(each).decode() for each in fingerprints]
    old = ["old/given-range", "old/hot-pixel"]
    result = trainer("compare", *old, runs / "a", "--out", "page.html", "--json")
    report = json.loads(result.stdout)
    assert "pixel-range" in report["differing_options"]
    assert not {"objective", "fuse-bn", "head-layers"} & {*report["differing_options"]}
    sample = range(len(np.load("old/scans.npy")))
    for run in old:
        name = f"{Path.cwd().name}/{run}"
        assert_nearest(trainer, read_page(), sample, run, "old/scans.npy", name)


def test_bad_input_is_refused_and_nothing_is_lost(trainer, runs, images):
    shutil.copytree(runs / "a", "run")
    shutil.copy(images, "images.html")
    os.link("run/metrics.jsonl", "log.html")
    Path("page.html").write_text("earlier")
    Path("empty").mkdir()
    before = contents(".")
    for arguments, why in [
        ([], "RUN... is required"),
        (["run", "absent"], "absent: there is no such folder"),
        (["empty"], "metrics.jsonl"),
        (["run", "--sample", 9], "needs --out"),
        (["run", "--out", "run/config.toml"], "ends in .html"),
        (["run", "--out", "log.html"], "belongs to the run"),
        (["run", "--data", "images.html", "--out", "images.html"], "is an input"),
        (["run", "--data", "absent.h5", "--out", "page.html"], "absent.h5"),
    ]:
        assert why in trainer.refuses("compare", *arguments)
    assert contents(".") == before
