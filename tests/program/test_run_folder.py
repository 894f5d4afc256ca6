"""A run keeps the user's files in its folder, and a copy of a run leaves the original alone."""

import os
import re
import shutil
from pathlib import Path

import pytest
from driver import assert_same_run, checkpoints, kill, losses
from jobs import ENDLESS, SMALL, files_in, saved_steps, wait_for_step


@pytest.fixture
def options(images):
    return ["--data", images, *SMALL, "--epochs", 2]


def test_a_new_run_destroys_no_file(trainer, options):
    names = ["metrics.jsonl", "metrics.jsonl.original", "config.toml", "config.toml.original"]
    names += ["config.toml.partial-3", ".lock-1", ".lock-7b", ".roll-call/notes"]
    names += [f"tensorboard/events.out.tfevents.simclr-{end}" for end in ("000001", "1.bak")]
    names += [f"checkpoints/{name}" for name in (".probe", "mine.pt.partial-2", "best.h5")]
    names += [f"checkpoints/step-000000001.h5.{end}" for end in ("partial-9", "damaged")]
    for name in names:
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text(f"my {name}\n")
    mine = set(files_in("run").values())
    result = trainer(*options, "--max-steps", 1, "--out", "run")
    assert "run/metrics.jsonl.original-2" in result.stderr
    trainer(*options, "--max-steps", 2, "--out", "run")
    assert mine <= set(files_in("run").values())
    assert len(losses("run")) == 2


def test_the_logs_of_a_run_whose_checkpoints_were_taken_away_are_kept(trainer, options):
    options += ["--max-steps", 2, "--out", "run"]
    trainer(*options)
    shutil.rmtree("run/checkpoints")
    before = set(files_in("run").values())
    trainer(*options)
    assert before <= set(files_in("run").values())
    assert len(list(Path("run/tensorboard").glob("events*"))) == 1


def test_a_job_that_died_before_its_first_checkpoint_starts_again(trainer, options):
    for _ in range(2):
        job = trainer.start(*options, *ENDLESS, "--out", "run")
        assert any("Run folder" in line for line in job.stdout)
        wait_for_step(job, "run", 1)
        kill(job)
    assert not list(Path("run").rglob("*original*"))

    log = Path("run/metrics.jsonl").read_bytes()
    trainer(*options, "--lr", 0.01, "--max-steps", 1, "--out", "run")
    assert Path("run/metrics.jsonl.original").read_bytes() == log


def test_a_checkpoint_that_was_set_aside_is_not_replaced_by_the_next(trainer, options):
    options += ["--save-every", 1, "--max-steps", 2, "--out", "run"]
    for content in (b"first", b"second"):
        trainer(*options)
        checkpoints("run")[-1].write_bytes(content)
    trainer(*options)
    assert {b"first", b"second"} <= set(files_in("run").values())


@pytest.mark.parametrize("copy", [shutil.copy, os.link, os.symlink])
def test_a_copied_run_goes_on_where_it_is(trainer, options, copy):
    trainer(*options, "--save-every", 1, "--max-steps", 3, "--out", "run")
    shutil.copytree(Path("run").absolute(), "copy", copy_function=copy)
    checkpoints("copy")[-1].unlink()
    before = files_in("run")
    trainer("--config", "copy/config.toml", "--max-steps", 4, ranks=2)
    assert files_in("run") == before
    assert saved_steps("copy")[-1] == len(losses("copy")) == 4


def test_a_copy_that_shares_the_originals_checkpoints_is_refused(trainer, options):
    Path("scratch").mkdir()
    Path("run").mkdir()
    os.symlink("../scratch", "run/checkpoints")
    trainer(*options, "--max-steps", 1, "--out", "run")
    shutil.copytree("run", "copy", symlinks=True)
    assert "same folder" in trainer.refuses("--config", "copy/config.toml", "--max-steps", 2)


def test_a_resumed_run_keeps_comments_in_its_config(trainer, options):
    trainer(*options, "--max-steps", 1, "--out", "run")
    trainer("--config", "run/config.toml", "--max-steps", 2)
    assert not Path("run/config.toml.original").exists()
    with open("run/config.toml", "a") as config:
        config.write("# for figure 3\n")
    trainer("--config", "run/config.toml", "--max-steps", 3)
    assert "figure 3" in Path("run/config.toml.original").read_text()


def test_a_moved_run_goes_on_where_it_is(trainer, options):
    trainer(*options, "--max-steps", 3, "--out", "calm")
    trainer(*options, "--max-steps", 1, "--out", "run")
    Path("run").rename("moved")
    os.symlink("moved/config.toml", "latest.toml")
    Path("more.toml").write_text("max-steps = 3\n")
    trainer("--config", "latest.toml", "--config", "more.toml")
    assert_same_run("moved", "calm")
    assert not Path("run").exists()


def test_a_record_as_a_template(trainer, options):
    trainer(*options, "--max-steps", 1, "--out", "run")
    before = files_in("run")
    record = re.sub("#.*\n", "", Path("run/config.toml").read_text())
    Path("next").mkdir()
    for name in ("next.toml", "next/config.toml"):
        Path(name).write_text(record)
        assert "--out" in trainer.refuses("--config", name, "--max-steps", 2)
    trainer("--config", "next.toml", "--dry-run")
    assert files_in("run") == before

    Path("next.toml").write_text(record.replace('/run"', '/second"'))
    for steps in (1, 2):
        trainer("--config", "next.toml", "--max-steps", steps)
    assert saved_steps("second") == [1, 2]


def test_out_in_a_config_of_the_users_own_is_obeyed(trainer, options):
    trainer(*options, "--max-steps", 1, "--out", "run")
    Path("config.toml").write_text(f'out = "{Path("run").absolute()}"\n')
    trainer(*options, "--config", "config.toml", "--max-steps", 2)
    assert saved_steps("run") == [1, 2]
