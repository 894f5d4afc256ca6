"""The parts of the GPU report that ask whether results are right."""

import importlib.util
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_session import PartFailed, Row, Session, cuda_tool

SOURCE = Path(__file__).resolve().parents[2]

# At so low a rate rounding cannot grow from step to step.
SMALL_RUN = [
    *("--arch", "resnet18", "--width", "8", "--image-size", "16", "--batch-size", "64"),
    *("--optimizer", "sgd", "--lr", "1e-6", "--precision", "fp32", "--bucket-mb", "0.1"),
    *("--log-every", "1"),
]
STEPS = 6  # each of the two input slots runs directly, is captured, and is replayed
REHEARSED_RECIPE = ["--width", "8", "--batch-size", "4", "--max-steps", "2", "--val-every", "1"]
SAVED_AND_STOPPED = 75

# The last rank ends itself once steps are being logged. $0 is the log.
KILLED_PEER = """
if [ "${PMIX_RANK:-${PMI_RANK:-$SLURM_PROCID}}" = "$VICTIM" ]; then
  (until [ -s "$0" ]; do kill -0 $$ || exit; sleep 0.1; done; kill -KILL $$) &
fi
exec "$@"
"""


def attempt(name: str, check: Callable[[], Row]) -> Row:
    try:
        return check()
    except PartFailed as failure:
        return Row(name, "FAILED", note=str(failure))


def count_tests(output: str, outcome: str) -> int:
    found = re.search(rf"\[ +{outcome} +\] (\d+) test", output)
    return int(found[1]) if found else 0


def gpu_tests(session: Session, name: str, before: list[str], pattern: str, limit: float) -> Row:
    command = [*before, session.program("gpu_tests"), f"--gtest_filter={pattern}"]
    log_name = name.replace(" ", "-")
    output = session.run(log_name, session.with_libraries(command), limit=limit).checked().output
    passed, skipped = count_tests(output, "PASSED"), count_tests(output, "SKIPPED")
    verdict = "ok" if passed > 0 else "skipped" if session.rehearsal else "FAILED"
    return Row(name, verdict, f"{passed} passed", note=f"{skipped} skipped")


def doctor(session: Session) -> Row:
    command = [session.program("trainer"), "doctor", "--device", session.device]
    session.run("doctor", session.with_libraries(command), limit=60).checked()
    return Row("trainer doctor", "ok")


def tests(session: Session) -> Iterator[Row]:
    yield attempt("trainer doctor", partial(doctor, session))
    yield attempt("gpu tests", partial(gpu_tests, session, "gpu tests", [], "*", 180))


def jobs(session: Session) -> Iterator[Row]:
    """The tests that the whole program passes on emulated GPUs, on the real ones."""
    name = "whole jobs against PyTorch"
    needs = {
        "a GPU": not session.rehearsal,
        "a GPU that ranks can share": not session.is_exclusive,
        "mpirun as the launcher": "mpirun" in session.launcher,
        **{module: bool(importlib.util.find_spec(module)) for module in ("pytest", "h5py")},
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        yield Row(name, "skipped", note=f"needs {', '.join(missing)}")
        return
    command = [sys.executable, "-B", "-m", "pytest", "-q", str(SOURCE / "tests/cuda_on_cpu")]
    if importlib.util.find_spec("xdist"):
        command += ["--numprocesses", str(min(len(os.sched_getaffinity(0)), 8))]
    environment = {
        "SIMCLR_REAL_GPU": "1",
        "SIMCLR_BUILD": str(Path(session.program("trainer")).parent),
        "OMP_NUM_THREADS": "2",
    }
    child = session.run("jobs", session.with_libraries(command), limit=900, environment=environment)
    summary = child.checked().output.strip().splitlines()[-1]
    yield Row(name, "ok" if " passed" in summary else "FAILED", note=summary)


def sanitizer(session: Session) -> Iterator[Row]:
    program = cuda_tool("compute-sanitizer")
    for tool in ("memcheck", "racecheck", "synccheck"):
        name = f"sanitizer {tool}"
        if program is None or session.rehearsal:
            yield Row(name, "skipped", note="no GPU" if program else "no compute-sanitizer")
            continue
        before = [program, "--tool", tool, "--error-exitcode", "1"]
        yield attempt(name, partial(gpu_tests, session, name, before, "*SelfTest*", 60))


def read_rows(folder: Path, key: str) -> list[dict[str, Any]]:
    """The whole rows with that key in the log of a run, which may still be writing it."""
    log = folder / "metrics.jsonl"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [row for row in map(json.loads, lines) if key in row]


def read_metrics(folder: Path, key: str) -> list[float]:
    return [float(row[key]) for row in read_rows(folder, key)]


def ranks(session: Session) -> Iterator[Row]:
    shares_gpu = not session.rehearsal and len(session.gpus) == 1 and session.ranks == 2
    shares_gpu = shares_gpu and "mpirun" in session.launcher
    if shares_gpu and session.is_exclusive:
        yield Row("2 ranks", "skipped", note="the only GPU admits one process")
        return
    sharing = {"SIMCLR_SHARE_GPU": "1", "NCCL_SOCKET_IFNAME": "lo"} if shares_gpu else {}
    where = "sharing one GPU" if shares_gpu else "over MPI" if session.rehearsal else "over NCCL"

    def command(name: str, count: int, wrapper: list[str], *options: str) -> list[str]:
        trainer = [session.program("trainer"), *SMALL_RUN, "--device", session.device]
        trainer += ["--out", str(session.out / name), *options]
        return session.with_libraries([*session.launcher, str(count), *wrapper, *trainer])

    def losses_and_norms(name: str, count: int, *options: str) -> list[float]:
        launch = command(name, count, [], "--max-steps", str(STEPS), *options)
        session.run(name, launch, limit=45, environment=sharing).checked()
        return [
            *read_metrics(session.out / name, "loss"),
            *read_metrics(session.out / name, "grad_norm"),
        ]

    def compare(name: str, alone: list[float], folder: str, *options: str) -> Row:
        together = losses_and_norms(folder, session.ranks, *options)
        gaps = [abs(other / one - 1) for one, other in zip(alone, together, strict=False)]
        # A ReLU that flips moves a gradient far more than it moves the loss.
        agrees = len(gaps) == 2 * STEPS and all(gap < 1e-2 for gap in gaps)
        agrees = agrees and all(gap < 1e-4 for gap in gaps[:STEPS])
        note = f"largest relative gap to one rank's losses and gradient norms, {where}"
        return Row(name, "ok" if agrees else "FAILED", f"{max(gaps, default=0):.1e}", note=note)

    def kill_peer(name: str) -> Row:
        metrics = session.out / "killed" / "metrics.jsonl"
        wrapper = ["env", f"VICTIM={session.ranks - 1}", "sh", "-c", KILLED_PEER, str(metrics)]
        launch = command("killed", session.ranks, wrapper, "--epochs", "100000")
        launch += ["--stall-timeout", "20s"]
        status = session.run("killed", launch, limit=60, environment=sharing).status
        ended = status != 0 and metrics.exists() and metrics.stat().st_size > 0
        return Row(name, "ok" if ended else "FAILED", f"status {status}", note=where)

    alone = losses_and_norms("one-rank", 1, "--eager")
    for how, options in (("eager", ["--eager"]), ("graph", [])):
        name = f"{session.ranks} ranks, {how}"
        yield attempt(name, partial(compare, name, alone, how, *options))
    name = "a killed peer ends the job"
    yield attempt(name, partial(kill_peer, name))


def learning(session: Session) -> Iterator[Row]:
    """The CIFAR-10 recipe, until its end or the report's."""
    name = "CIFAR-10, k-NN accuracy"
    if session.cifar10 is None:
        yield Row(name, "skipped", note="no --cifar10")
        return
    seconds = int(session.deadline - time.monotonic()) - 20  # to save and exit
    if seconds <= 0:
        raise PartFailed("out of time; run this part alone, or raise --minutes")
    recipe = SOURCE / "configs/cifar10-resnet18.toml"
    folder = session.out / "cifar10"
    command = [session.program("trainer"), "--config", str(recipe), "--device", session.device]
    command += ["--data", f"{session.cifar10}:train", "--val-data", f"{session.cifar10}:test"]
    command += ["--out", str(folder), "--max-time", f"{seconds}s"]
    command += REHEARSED_RECIPE if session.rehearsal else ["--val-every-epochs", "5"]
    child = session.start("cifar10", session.with_libraries(command))
    accuracies: list[float] = []
    for _ in child.polls(session.deadline):
        for row in read_rows(folder, "knn_top1")[len(accuracies) :]:
            accuracies.append(row["knn_top1"])
            yield Row(f"CIFAR-10, step {row['step']}", "", f"{accuracies[-1]:.1%}", note="k-NN")
    if child.status != SAVED_AND_STOPPED:
        child.checked()
    if len(accuracies) < 2:
        raise PartFailed("out of time before the first validation after training")
    verdict = "" if session.rehearsal else "ok" if accuracies[-1] > accuracies[0] else "FAILED"
    yield Row(name, verdict, f"{accuracies[-1]:.1%}", note=f"from {accuracies[0]:.1%}; must rise")
