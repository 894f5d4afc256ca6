"""Options, config files, and the one message that a mistake in them gets."""

import re
from pathlib import Path

import pytest
from driver import assert_same_run, losses, rows


def recorded(run):
    lines = Path(run, "config.toml").read_text().splitlines()
    return dict(line.split(" = ", 1) for line in lines if line and not line.startswith("#"))


def test_help_is_grouped_with_defaults_and_examples_and_printed_once(trainer):
    text = trainer("--help", ranks=2).stdout
    groups = ["Files", "Model", "Views", "Loss", "Update", "Length", "Machine", "Reports"]
    assert [group for group in re.findall(r"(\w+) options:", text) if group in groups] == groups
    assert re.search(r"--temperature X .*\[0\.2\]", text)
    assert "mpirun -np 2 --bind-to none trainer" in text
    assert "--with-head" in trainer("export", "-h").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--batchsize", 8], ["--batchsize", "did you mean --batch-size?"]),
        (["--batch_size=8"], ["did you mean --batch-size?"]),
        (["-x"], ["unknown option -x"]),
        (["stray"], ["unexpected argument 'stray'"]),
        (["--lr"], ["--lr needs a value"]),
        (["--out", "--lr", 1], ["--out needs a value"]),
        (["--out", ""], ["--out needs a value"]),
        (["--lr", "fast"], ["--lr needs a number", "'fast'"]),
        (["--lr", "nan"], ["--lr needs a number"]),
        (["--lr", "inf"], ["--lr needs a number"]),
        (["--lr", -1], ["--lr needs a number of at least 0, not '-1'"]),
        (["--lr", "1e38"], ["--lr needs a number of at least 0 and at most 1e+30, not '1e38'"]),
        (["--seed", 2**64], ["--seed needs a whole number", "at most 9.22"]),
        (["--temperature", 0], ["--temperature"]),
        (["--epochs", 1.5], ["--epochs needs a whole number"]),
        (["--batch-size", "99999999999999999999"], ["--batch-size needs a whole number"]),
        (["--flip-prob", 2], ["at most 1"]),
        (["--arch", "vgg"], ["resnet18, resnet34"]),
        (["--width", 12], ["multiple of 8"]),
        (["--mean", "0.5,0.5"], ["--mean has 2 numbers", "3 channels"]),
        (["--std", "1,0,1"], ["--std"]),
        (["--max-time", 90], ["90s, 45m, 2h or HH:MM:SS"]),
        (["--batch-size-per-rank", 4], ["not both"]),
        (["--batch-size", 48], ["47", "48"]),
        (["--micro-batch", 2, "--sync-bn", "rank"], ["--sync-bn world"]),
        (["--precision", "fp16"], ["needs a GPU"]),
        (["--config", "absent.toml"], ["absent.toml", "No such file"]),
        (["--config", "."], ["cannot read the config file"]),
        (["--data", "absent\n.bin"], ["absent\\x0a.bin"]),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(trainer, tiny, arguments, words):
    message = trainer.refuses(*tiny, *arguments)
    assert all(word in message for word in words), message
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--epoch", 3], "did you mean --epochs?"),
        (["--data", "absent.h5"], "absent.h5"),
        (["--batch-size", 2], "some of the 3 without an image"),
        (["--out", "/dev/null/run"], "/dev/null/run"),
        (["trian"], "did you mean train?"),
        (["export", "--from", "absent", "--out", "a.safetensors"], "absent does not exist"),
        (["export", "--out", "a.safetensors"], "--from RUN is required"),
        (["preview", "--out", "views.jpg"], ".png or .h5"),
    ],
)
def test_three_ranks_print_one_message(trainer, arguments, words):
    assert words in trainer.refuses(*arguments, ranks=3, timeout=60)


def test_config_files_as_people_type_them(trainer, images, tmp_path):
    (tmp_path / "linked.h5").symlink_to(images)
    text = """# a comment
        data = "~/linked.h5"
        batch_size = 1e1
        [model]
        width = 8
        [update]
        lr = 1e-2
        temperature = 1
        weight-decay = "1e-4"
        mean = [0.5, 0, 1]
        max-time = 01:30:00
        recompute = true
        seed = 9007199254740993
    """
    Path("typed.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    options = ["--lr", 0.5, "--config", "typed.toml", "--max-steps", 0, "--out", "run"]
    trainer(*options, env={"HOME": str(tmp_path)})
    wanted = {"data": f'"{tmp_path}/linked.h5"', "batch-size": "10", "width": "8", "lr": "0.5"}
    wanted |= {"temperature": "1", "weight-decay": "0.0001", "mean": "[0.5, 0, 1]"}
    wanted |= {"max-time": '"5400s"', "recompute": "true", "seed": "9007199254740993"}
    assert wanted.items() <= recorded("run").items()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nbatchsize = 3", "line 2: unknown key 'batchsize'; did you mean batch-size?"),
        ("arch = resnet50", "line 1"),
        ("epochs = 2.5", "line 1: epochs needs a whole number"),
        ("batch-size = 4\nbatch_size = 4", "set twice"),
        ("data = 3", "path in quotes"),
    ],
)
def test_a_bad_config_names_its_line(trainer, text, words):
    Path("bad.toml").write_text(text)
    message = trainer.refuses("--config", "bad.toml")
    assert "bad.toml" in message and words in message


def test_a_runs_config_repeats_the_run_and_keeps_text_as_text(trainer, tiny, images):
    awkward = Path('it\'s "données" \\ $HOME\nlr = 9 #.h5')
    awkward.symlink_to(images)
    options = ["--data", awkward, "--optimizer", "lars", "--lr-scaling", "linear", "--std", 0.3]
    trainer(*tiny, *options, "--epochs", 1, "--out", "first")
    trainer("--config", "first/config.toml", "--out", "second")
    assert_same_run("second", "first")


@pytest.mark.parametrize(
    ("size", "wanted"), [(63, ['"cifar"', "0.5", "0"]), (64, ['"imagenet"', "1", "0.5"])]
)
def test_defaults_follow_the_image_size(trainer, tiny, size, wanted):
    trainer(*tiny, "--image-size", size, "--max-steps", 0, "--out", "run")
    config = recorded("run")
    assert [config[name] for name in ("stem", "jitter-strength", "blur-prob")] == wanted
    assert (config["proj-hidden"], config["warmup-epochs"]) == ("64", "10")


def test_the_batch_a_rank_is_multiplied_out(trainer, images):
    Path("base.toml").write_text("batch-size = 40")
    options = ["--config", "base.toml", "--data", images, "--width", 8, "--max-steps", 1]
    trainer(*options, "--batch-size-per-rank", 3, "--out", "each", ranks=2)
    trainer(*options, "--batch-size", 6, "--out", "all")
    assert recorded("each")["batch-size"] == "6"
    assert losses("each") == pytest.approx(losses("all"), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        (["--warmup-epochs", 1], [0.25, 0.5, 0.75, 1, 1, 0.8535534, 0.5, 0.1464466]),
        (["--warmup-epochs", 0.5, "--schedule", "constant"], [0.5, 1, 1, 1, 1, 1, 1, 1]),
        (
            ["--warmup-epochs", 0, "--schedule", "constant", "--lr-scaling", "linear"],
            [10 / 256] * 8,
        ),
    ],
)
def test_schedules(trainer, tiny, options, rates):
    trainer(*tiny, "--epochs", 2, "--lr", 0.01, *options, "--out", "run")
    assert [100 * row["lr"] for row in rows("run") if "lr" in row] == pytest.approx(rates)
