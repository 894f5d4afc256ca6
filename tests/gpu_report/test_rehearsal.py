"""benchmarks/gpu-report, rehearsed on the CPU, so that it works when a GPU's minutes count."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from driver import BUILD, MPI_ENVIRONMENT, SOURCE, require, wait_until
from manual_pages import write_data

# For its session folder: mpiruns of other tests would race for the default one.
pytestmark = pytest.mark.usefixtures("trainer")


def start(*arguments):
    command = [SOURCE / "benchmarks" / "gpu-report", "--rehearse", "--programs", BUILD]
    env = os.environ | MPI_ENVIRONMENT | {"SIMCLR_PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
    command += ["--out", "report", *arguments]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


def rehearse(*arguments, status=0):
    report = start(*arguments)
    table = report.communicate()[0]
    assert report.returncode == status, table
    return table


def write_bundle():
    """The programs in bin/, where they start only through `run`."""
    Path("bundle/bin").mkdir(parents=True)
    scripts = {"run": 'BUNDLED=1 exec "$@"'}
    for program in ("trainer", "tests/gpu_tests", "benchmarks/kernel_timer"):
        scripts[f"bin/{Path(program).name}"] = f'[ "$BUNDLED" ] && exec "{BUILD / program}" "$@"'
    for name, text in scripts.items():
        Path("bundle", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bundle", name).chmod(0o755)


def test_every_part_reaches_the_table_in_order_from_a_bundle(monkeypatch):
    require("torch")
    monkeypatch.setenv("SLURM_JOB_ID", "7")  # which gives all runs the same default folder
    write_bundle()
    write_data(Path.cwd())
    table = rehearse("--programs", "bundle", "--cifar10", "cifar")
    rows = [
        "no figure here is a GPU's",
        "trainer doctor +ok",
        r"resnet50, profile +\d.*backward \d",
        r"resnet50, batch 2 +\d",
        r"resnet18, reduce-overhead float32 +\d",
        r"vit_small, batch 2 +\d",
        r"all layers, 4 views +\d",
        r"fc2, 64 to 16 +\d",
        r"NT-Xent, 256 views +\d",
        "ncu +skipped",
        "2 ranks, graph +ok",
        "a killed peer ends the job +ok",
        "whole jobs against PyTorch +skipped",
        "sanitizer racecheck +skipped",
        r"CIFAR-10, k-NN accuracy +\d",
    ]
    places = [re.search(row, table).start() for row in rows]
    assert places == sorted(places)
    assert table.startswith("\n" + Path("report/report.txt").read_text())
    assert not Path("runs").exists()


def test_programs_take_turns_on_a_gpu_that_admits_one_process(monkeypatch):
    require("torch")
    write_bundle()
    # The timer fails if PyTorch has started by the time that it ends.
    Path("bundle/run").write_text('#!/bin/sh\nBUNDLED=1 "$@" && [ ! -e report/loss-peer.log ]\n')
    Path("nvidia-smi").write_text("#!/bin/sh\necho Exclusive_Process\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    table = rehearse("--programs", "bundle", "--checks-first", "loss", "tests")
    assert re.search(r"trainer doctor +ok.*NT-Xent, 256 views +\d", table, re.S)


def test_it_carries_on_past_a_failing_part():
    table = rehearse("--launcher", "false", "ranks", "tests", status=1)
    assert re.search("ranks +FAILED.*\ntrainer doctor +ok", table)


def test_a_report_that_is_killed_keeps_its_results_and_leaves_no_program_behind():
    report = start("--launcher", "sh -c 'echo $$ >pid; exec sleep 1000'", "tests", "ranks", "loss")
    wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
    report.kill()
    report.communicate()
    kept = Path("report/report.txt").read_text()
    assert re.search("trainer doctor +ok", kept) and "Not finished: ranks, loss" in kept
    child = Path("/proc", Path("pid").read_text().strip(), "cwd")
    wait_until(lambda: not child.exists(), timeout=30)


def test_layers_rotate_through_twice_the_cache():
    # A pass moves 4 * (16 pixels * 16 channels + 64 weights) bytes, and the cache has 16 KiB.
    requests = "conv 1 4 8 8 1 1\nconv 64 16 8 8 1 1\n"
    timer = [BUILD / "benchmarks/kernel_timer", "cpu"]
    answers = subprocess.check_output(timer, input=requests, text=True).splitlines()
    assert [json.loads(answer)["sets"] for answer in answers] == [27, 2]


def test_counters_are_weighted_by_each_launchs_time(monkeypatch):
    monkeypatch.syspath_prepend(SOURCE / "benchmarks/gpu")
    from gpu_kernels import DURATION, SHARES, largest_kernels

    lines = ["==PROF== Connected", '"ID","Kernel Name","Metric Name","Metric Value"']
    launches = [("pool(int, int)", "9", 1), ("conv", "1,000,000", 80), ("conv", "3,000,000", 40)]
    for number, (kernel, nanoseconds, share) in enumerate(launches):
        for metric, value in {
            DURATION: nanoseconds,
            **dict.fromkeys(SHARES.values(), share),
        }.items():
            lines.append(f'"{number}","void simclr::cuda::{kernel}","{metric}","{value}"')
    first, second = largest_kernels("\n".join(lines))
    assert (first.name, first.ours, second.name) == ("conv", "4.00 ms", "pool(int, int)")
    assert first.note.startswith("2 launches, DRAM 50%")
