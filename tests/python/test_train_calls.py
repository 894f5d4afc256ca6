"""train: its options, running it twice, its errors, and what it shows."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import simclr_trainer as st
from driver import assert_same_run, pictures, rows
from python_package import TINY, use_mpich

IMAGES = pictures(100, 16)


def test_it_equals_the_command_line_on_more_ranks_than_slots(trainer, tiny, images, monkeypatch):
    ranks = 3
    monkeypatch.setenv("OMPI_MCA_orte_set_default_slots", "1")
    options = {"mean": np.array([0.5, 0.25, 0.125]), "lr": np.float32(0.01), "seed": None}
    flags = {"zero_init_residual": True, "recompute": False}
    run = st.train(images, out="a", ranks=ranks, epochs=2, **TINY, **options, **flags)
    words = ["--mean", "0.5,0.25,0.125", "--lr", 0.01, "--zero-init-residual"]
    trainer(*tiny, *words, "--epochs", 2, "--out", "b", ranks=ranks)
    assert_same_run("a", "b")
    os.chdir("/")
    assert len(run.metrics) == 8 and run.metrics == rows(run)
    assert run.checkpoints[-1].name == "step-000000008.h5"


def test_a_rank_is_not_bound_to_one_core(monkeypatch):
    monkeypatch.setenv("TRAINER", stand_in("grep Cpus_allowed_list /proc/self/status > cores"))
    st.train(out="a")
    assert Path("cores").read_text() in Path("/proc/self/status").read_text()


def test_the_same_array_resumes_and_an_edited_one_is_refused(capsys):
    other = pictures(100, 16, seed=1)
    options = {"out": "a", "epochs": 1, "val_images": 10, **TINY}
    st.train(IMAGES, val_data=other, max_steps=4, **options)
    before = {path: path.read_bytes() for path in Path("a").rglob("*") if path.is_file()}
    edited = IMAGES.copy()
    edited[1, 0, 0, 0] ^= 1  # the program's own sample leaves this image out
    for images in (edited, other):
        with pytest.raises(st.InputError, match="not the array that the run in a was trained on"):
            st.train(images, **options)
    assert before == {path: path.read_bytes() for path in Path("a").rglob("*") if path.is_file()}

    st.train(np.asfortranarray(IMAGES), val_data=other, **options)
    assert "Resuming a from step 4" in capsys.readouterr().out
    run = st.train(IMAGES, **options)
    assert "already finished" in capsys.readouterr().out
    assert [row["step"] for row in run.metrics if "loss" in row] == list(range(1, 11))


def test_the_command_line_continues_a_run_on_an_array(trainer):
    st.train(IMAGES, out="a", epochs=1, **TINY)
    assert "Resuming" in trainer("--config", "a/config.toml", "--epochs", 2).stdout


def test_a_refusal_has_the_programs_message_and_leaves_nothing(capsys):
    with pytest.raises(st.InputError) as caught:
        st.train(IMAGES, out="runs/a", ranks=2, epochz=1)
    assert str(caught.value) == "unknown option --epochz=1; did you mean --epochs?"
    assert caught.value.status == 2 and isinstance(caught.value, ValueError)
    assert not Path("runs").exists() and capsys.readouterr() == ("", "")


def test_a_dry_run_prints_its_table_and_leaves_nothing(capsys):
    st.train(IMAGES, out="a", dry_run=True, **TINY)
    assert "\nMemory of rank 0" in capsys.readouterr().out and not Path("a").exists()


@pytest.mark.parametrize(
    "options",
    [{"ranks": 0}, {"ranks": "2 --host x"}, {"lr": {}}, {"out": ""}, {"a b": 1}, {"arch": "a\0"}],
)
def test_python_refuses_what_it_cannot_pass_on(options):
    with pytest.raises(st.InputError, match=next(iter(options))):
        st.train(IMAGES, **{"out": "a"} | options)
    assert not list(Path().iterdir())


def test_names_reach_neither_a_shell_nor_a_parser_of_options(capsys):
    data, out = "--help", "-n 9 : $(touch x); 'y' \"z\" `w` *"
    np.save("images.npy", IMAGES)
    os.rename("images.npy", data)
    run = st.train(data, out=out, max_steps=1, **TINY)
    assert "Job: 1 rank" in capsys.readouterr().out and len(run.metrics) == 1
    assert st.embed(out, data).shape == (100, 64)
    assert st.export(out, "--version.safetensors").exists()
    assert set(os.listdir()) == {data, out, "--version.safetensors"}


def test_running_out_of_time_is_no_failure_of_the_input():
    with pytest.raises(st.StoppedEarly, match="Stopped by --max-time at step") as caught:
        st.train(IMAGES, out="a", ranks=2, max_time="0.001s", **TINY)
    assert caught.value.status == 75 and not isinstance(caught.value, st.InputError)
    assert st.Run("a").checkpoints


def stand_in(script):
    path = Path("stand in").absolute()
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    "script, status, cause",
    [
        ("echo 'trainer: error: the disk is full' >&2; exit 1", 1, "^the disk is full"),
        ("echo 'a wrapper failed' >&2; exit 2", 2, "a wrapper failed"),
        ("kill -KILL $$", 137, "signal 9"),
    ],
)
def test_other_failures_come_with_all_that_was_said(monkeypatch, script, status, cause):
    monkeypatch.setenv("TRAINER", stand_in(script))
    with pytest.raises(st.TrainerError, match=cause) as caught:
        st.train(out="a")
    assert caught.type is st.TrainerError and caught.value.status == status


@pytest.mark.parametrize("variable", ["TRAINER", "TRAINER_MPIRUN"])
def test_a_missing_program_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "nowhere/program")
    with pytest.raises(st.TrainerError, match=f"no program nowhere/program.* {variable} "):
        st.train(out="a")


@pytest.mark.parametrize("place", ["notebook", "terminal", "log"])
def test_progress_replaces_itself_except_in_a_log(monkeypatch, capsys, place):
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: place == "terminal")
    monkeypatch.setenv("COLUMNS", "30")
    st.train(IMAGES, out="a", epochs=1, **TINY | {"width": 32})
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and "step 10/10" in shown and "trainer:" not in shown
    replaced = [
        line for line in shown.split("\r")[1:] if line.startswith("epoch") and "\n" not in line
    ]
    assert bool(replaced) == (place != "log")
    assert all((len(line) < 30) == (place == "terminal") for line in replaced)


def test_quiet_keeps_only_warnings(capsys):
    st.train(IMAGES * 7.0 - 300, out="a", max_steps=1, quiet=True, **TINY)
    shown = capsys.readouterr()
    assert shown.out == "" and shown.err.startswith("trainer: warning: ")


def test_mpich_trains_refuses_and_stops(monkeypatch, capsys):
    use_mpich(monkeypatch)
    with pytest.raises(st.StoppedEarly):
        st.train(IMAGES, out="a", ranks=2, max_time="0.001s", **TINY)
    assert "Job: 2 ranks" in capsys.readouterr().out
    with pytest.raises(st.InputError, match="did you mean --epochs"):
        st.train(IMAGES, out="a", ranks=2, epochz=1)
    assert st.embed("a", IMAGES, ranks=2).shape == (100, 64)


def test_runs_are_compared_and_exported(run):
    other = st.train(IMAGES, out=":", max_steps=1, lr=0.5, quiet=True, **TINY)
    comparison = st.compare(run, ":", data=IMAGES[:20], out="runs.html")
    assert [each["options"]["lr"] for each in comparison["runs"]] == [0.001, 0.5]
    assert "<html" in Path("runs.html").read_text()
    assert b"features" in st.export(other, "encoder.onnx").read_bytes()


def test_runs_on_one_array_have_the_same_data_and_take_it_along():
    labels = ["x", "y"] * 10
    for out, images in {"a": IMAGES[:20], "b": IMAGES[:20], "c": IMAGES[20:40]}.items():
        st.train(images, labels=labels, out=out, max_steps=1, quiet=True, **TINY)
    assert st.compare("a", "b")["differing_options"] == []
    assert st.compare("a", "c")["differing_options"] == ["data"]
    os.rename("a", "moved")
    queries = st.compare("moved", out="page.html")["neighbours"]["queries"]
    assert {query["class"] for query in queries} == {"x", "y"}
