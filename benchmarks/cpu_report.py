#!/usr/bin/env python3
"""The CPU back end beside PyTorch, on the same cores and in one run.

steps      Whole steps with AdamW. Ours include reading and augmenting generated images.
loss       NT-Xent forward and backward.
batches    --recompute and --micro-batch.
buckets    --bucket-mb and --wire on two ranks, at a batch so small that messages show.

Run it with a Python that has PyTorch, on a quiet machine.
"""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from measure import SOURCE, Training, planned, run, run_peer, train

JOBS = ["resnet18:32:64", "resnet50:96:32", "resnet18:28:64", "resnet18:96:64", "resnet50:224:8"]


def peer(options: argparse.Namespace, kind: str, *sizes: object) -> dict[str, tuple[float, int]]:
    """Seconds and peak bytes, by mode."""
    return {
        mode: run_peer([sys.executable], kind, mode, *sizes, options.threads, options.steps)
        for mode in options.peers
    }


def trainer(options: argparse.Namespace, arch: str, side: object) -> list[object]:
    machine = ["--device", "cpu", "--threads", options.threads]
    return [options.build / "trainer", *machine, "--arch", arch, "--image-size", side]


def compare(name: str, seconds: float, peak: int, peers: dict[str, tuple[float, int]]) -> None:
    fastest = min(time for time, _ in peers.values())
    leanest = min(size for _, size in peers.values())
    theirs = ", ".join(f"{mode} {t:.3f} s {size / 1e6:.0f} MB" for mode, (t, size) in peers.items())
    print(f"{name}: ours {seconds:.3f} s {peak / 1e6:.0f} MB, {theirs}: ", end="")
    print(f"{fastest / seconds:.2f}x the speed, {peak / leanest:.0%} of the memory", flush=True)


def report_steps(options: argparse.Namespace) -> None:
    for job in options.jobs:
        arch, side, batch = job.split(":")
        ours = train(trainer(options, arch, side), int(batch), options.steps)
        peers = peer(options, "step", arch, side, batch)
        compare(f"{arch}, {side} px, batch {batch}", ours.seconds, ours.peak_bytes, peers)


def report_loss(options: argparse.Namespace) -> None:
    def ours(views: int) -> tuple[float, int]:
        choice = [f"--benchmark_filter=loss/{views}$", "--benchmark_format=json"]
        done = run([options.build / "benchmarks/cpu_operations", *choice, options.threads])
        (result,) = json.loads(done.output)["benchmarks"]
        if result.get("error_occurred"):
            sys.exit(result["error_message"])
        return result["real_time"] / 1000, done.peak_bytes

    compare("NT-Xent, 8192 views", *ours(8192), peer(options, "loss", 8192))
    seconds, peak = ours(65536)
    print(f"NT-Xent, 65536 views: ours {seconds:.1f} s {peak / 1e6:.0f} MB", flush=True)


def report_batches(options: argparse.Namespace) -> None:
    plain = trainer(options, "resnet50", 96)
    frugal = [*plain, "--recompute"]
    kept, recomputed = (train(command, 32, options.steps) for command in (plain, frugal))
    whole, part = (planned(command, 32)["activations"][0] for command in (plain, frugal))
    print(
        f"--recompute, resnet50, 96 px, batch 32: activations {part:.0f} of {whole:.0f} MB "
        f"({part / whole:.0%}), peak {recomputed.peak_bytes / 1e6:.0f} of "
        f"{kept.peak_bytes / 1e6:.0f} MB, {recomputed.seconds / kept.seconds - 1:.0%} more time",
        flush=True,
    )
    large = train([*plain, "--micro-batch", 32], 1024, steps=1, warm_up=0)
    print(
        f"--micro-batch 32, resnet50, 96 px, batch 1024: {large.peak_bytes / 1e6:.0f} MB, "
        f"{large.seconds:.1f} s, {large.seconds / (32 * kept.seconds):.2f}x the time an image"
    )


def report_buckets(options: argparse.Namespace) -> None:
    two_ranks = ["mpirun", "-np", 2, "--bind-to", "core", *trainer(options, "resnet50", 64)]
    settings = [f"--bucket-mb {size}" for size in (0.25, 1, 2, 8, 32, 128)] + ["--wire bf16"]
    steps: dict[str, list[Training]] = {setting: [] for setting in settings}
    for setting in 3 * settings:  # in turns, so that a drift of the machine favours none
        command = [*two_ranks, "--threads", 1, *setting.split()]
        steps[setting].append(train(command, 4, options.steps))
    for setting, rounds in steps.items():
        seconds = statistics.median(step.seconds for step in rounds)
        in_mpi = statistics.median(step.communication_seconds for step in rounds)
        print(f"{setting}: {1000 * seconds:.0f} ms a step, {1000 * in_mpi:.0f} ms of it in MPI")


def main() -> None:
    parts = {
        "steps": report_steps,
        "loss": report_loss,
        "batches": report_batches,
        "buckets": report_buckets,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--jobs", nargs="+", default=JOBS, metavar="ARCH:SIDE:BATCH")
    parser.add_argument(
        "--peers", nargs="+", choices=["eager", "compile"], default=["eager", "compile"]
    )
    parser.add_argument("--steps", type=int, default=5, help="timed steps; the median counts")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--build", type=Path, default=SOURCE / "build")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
