#!/usr/bin/env python3
"""The CPU back end beside PyTorch, on the same cores and in one run.

steps      Whole steps with AdamW. Ours include reading and augmenting generated images.
layers     Each convolution's three passes, beside oneDNN's through PyTorch.
loss       NT-Xent forward and backward.
batches    --recompute, --fuse-bn and --micro-batch.
buckets    --bucket-mb and --wire on two ranks, at a batch so small that messages show.

PyTorch runs channels-last with a fused optimizer, and keeps its freed memory. It is tried eager and
compiled, in fp32 and, on a CPU that has bf16, under autocast. The faster mode then takes turns
with us in that precision. Its peak memory is the lower of the two, with the default allocator.

Run it with a Python that has PyTorch and timm, on a quiet machine.
"""

import argparse
import json
import os
import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from measure import KEEP_FREED_MEMORY, SOURCE, Training, planned, run, run_peer, train

JOBS = ["resnet18:32:64", "resnet50:96:32", "resnet34:75:27", "resnet18:96:64", "resnet50:224:8"]
JOBS += ["vit_small:96:32"]


def describe_cpu() -> tuple[str, bool]:
    """Its name, and whether it multiplies bf16."""
    text = run(["env", "LC_ALL=C", "lscpu"]).output
    name = re.findall(r"^Model name: *(.*)", text, re.MULTILINE)[0]
    return name, re.search(r"\b(avx512_|amx_)?bf16\b", text) is not None


def operation(options: argparse.Namespace, name: str) -> tuple[dict[str, float], int]:
    """The counters and peak bytes of one benchmark of cpu_operations."""
    choice = [f"--benchmark_filter=^{name}", "--benchmark_format=json"]
    done = run([options.build / "benchmarks/cpu_operations", *choice, options.threads])
    (result,) = json.loads(done.output)["benchmarks"]
    if result.get("error_occurred"):
        sys.exit(result["error_message"])
    return result, done.peak_bytes


def trainer(options: argparse.Namespace, arch: str, side: object) -> list[object]:
    machine = ["--device", "cpu", "--threads", options.threads]
    return [options.build / "trainer", *machine, "--arch", arch, "--image-size", side]


def compare(
    options: argparse.Namespace,
    name: str,
    gflop: float,
    ours: Callable[[str], tuple[float, int]],
    kind: str,
    *sizes: object,
) -> None:
    """`ours` gives a precision's seconds and peak bytes. `kind` and `sizes` are cpu_peer.py's."""

    def peer(mode: str, steps: int, keeps_memory: bool = True) -> tuple[float, int]:
        job = [kind, mode, *sizes, options.threads, steps]
        return run_peer([sys.executable], *job, keeps_memory=keeps_memory)

    for precision in options.precisions if kind == "step" else ["fp32"]:
        modes = [mode + ("-bf16" if precision == "bf16" else "") for mode in options.peers]
        tried = {mode: peer(mode, options.steps)[0] for mode in modes}
        leanest = min(peer(mode, 1, keeps_memory=False)[1] for mode in modes)
        fastest = min(modes, key=tried.__getitem__)
        own, theirs, peaks = [], [], []
        for _ in range(options.rounds):
            peaks.append(operation(options, f"peak/{precision}")[0]["FLOP"] / 1e9)
            own.append(ours(precision))
            theirs.append(peer(fastest, options.steps)[0])

        seconds = statistics.median(time for time, _ in own)
        memory = max(size for _, size in own)
        ratios = [other / time for other, (time, _) in zip(theirs, own, strict=True)]
        print(
            f"{name}, {precision}: ours {seconds:.3f} s, {gflop / seconds / max(peaks):.0%} of a "
            f"peak of {max(peaks):.0f} GFLOP/s; {memory / 1e6:.0f} MB, {memory / leanest:.0%} of "
            "PyTorch's\n  tried "
            + ", ".join(f"{mode} {time:.3f} s" for mode, time in tried.items())
            + f"\n  {fastest} {statistics.median(theirs):.3f} s: {statistics.median(ratios):.2f}x "
            f"the speed, from {min(ratios):.2f}x to {max(ratios):.2f}x",
            flush=True,
        )


def report_job(options: argparse.Namespace, arch: str, side: str, batch: str) -> None:
    command = trainer(options, arch, side)

    def ours(precision: str) -> tuple[float, int]:
        step = train([*command, "--precision", precision], int(batch), options.steps)
        return step.seconds, step.peak_bytes

    gflop = planned(command, int(batch))["total step"][1]
    compare(options, f"{arch}, {side} px, batch {batch}", gflop, ours, "step", arch, side, batch)


def report_steps(options: argparse.Namespace) -> None:
    for job in options.jobs:
        report_job(options, *job.split(":"))


def report_layers(options: argparse.Namespace) -> None:
    """Our passes include batch norm's sums and the ReLU's mask, which PyTorch does apart."""
    for precision in options.precisions:
        choice = [f"--benchmark_filter=^{precision}/resnet", "--benchmark_min_time=0.1"]
        program = [options.build / "benchmarks/cpu_operations", *choice, options.threads]
        results = json.loads(run([*program, "--benchmark_format=json"]).output)["benchmarks"]
        ours = {each["name"].removesuffix("/real_time"): each["real_time"] for each in results}
        settings = [f"{name}={value}" for name, value in KEEP_FREED_MEMORY.items()]
        peer = [sys.executable, SOURCE / "benchmarks/cpu/layer_peer.py", options.threads, *ours]
        theirs = json.loads(run(["env", *settings, *peer]).output)
        for name, ms in ours.items():
            print(f"{name:<52}{ms:7.1f} ms, oneDNN {theirs[name]:7.1f} ms{theirs[name] / ms:7.2f}x")


def report_loss(options: argparse.Namespace) -> None:
    def ours(_precision: str, views: int = 8192) -> tuple[float, int]:
        result, peak = operation(options, f"loss/{views}/")
        return result["real_time"] / 1000, peak

    compare(options, "NT-Xent, 8192 views", 6 * 8192**2 * 128 / 1e9, ours, "loss", 8192)
    seconds, peak = ours("fp32", 65536)
    print(f"NT-Xent, 65536 views: ours {seconds:.1f} s {peak / 1e6:.0f} MB", flush=True)


def train_in_turns(
    options: argparse.Namespace, command: list[object], settings: list[str], batch: int
) -> dict[str, list[Training]]:
    """Each setting's rounds, in turns so that a drift of the machine favours none."""
    steps: dict[str, list[Training]] = {setting: [] for setting in settings}
    for setting in options.rounds * settings:
        steps[setting].append(train([*command, *setting.split()], batch, options.steps))
    return steps


def report_batches(options: argparse.Namespace) -> None:
    plain = trainer(options, "resnet50", 96)
    settings = ["--fuse-bn off", "--fuse-bn on", "--recompute"]
    steps = train_in_turns(options, plain, settings, 32)
    kept = steps[settings[0]]
    for setting, rounds in steps.items():
        activations = planned([*plain, *setting.split()], 32)["activations"][0]
        ratios = [step.seconds / other.seconds for step, other in zip(rounds, kept, strict=True)]
        print(
            f"{setting}, resnet50, 96 px, batch 32: activations {activations:.0f} MB, peak "
            f"{rounds[0].peak_bytes / 1e6:.0f} MB, {statistics.median(ratios):.2f}x the time",
            flush=True,
        )
    seconds = statistics.median(step.seconds for step in kept)
    large = train([*plain, "--micro-batch", 32], 1024, steps=1, warm_up=0)
    print(
        f"--micro-batch 32, resnet50, 96 px, batch 1024: {large.peak_bytes / 1e6:.0f} MB, "
        f"{large.seconds:.1f} s, {large.seconds / (32 * seconds):.2f}x the time an image"
    )


def report_buckets(options: argparse.Namespace) -> None:
    two_ranks = ["mpirun", "-np", 2, "--bind-to", "core", *trainer(options, "resnet50", 64)]
    settings = [f"--bucket-mb {size}" for size in (0.25, 1, 2, 8, 32, 128)] + ["--wire bf16"]
    steps = train_in_turns(options, [*two_ranks, "--threads", 1], settings, 4)
    for setting, rounds in steps.items():
        seconds = statistics.median(step.seconds for step in rounds)
        in_mpi = statistics.median(step.communication_seconds for step in rounds)
        print(f"{setting}: {1000 * seconds:.0f} ms a step, {1000 * in_mpi:.0f} ms of it in MPI")


def main() -> None:
    parts = {
        "steps": report_steps,
        "layers": report_layers,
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
    cpu, has_bf16 = describe_cpu()
    precisions = ["fp32", "bf16"]
    parser.add_argument(
        "--precisions", nargs="+", choices=precisions, default=precisions if has_bf16 else ["fp32"]
    )
    parser.add_argument("--rounds", type=int, default=3, help="in turns; the median ratio counts")
    parser.add_argument("--steps", type=int, default=5, help="timed steps; the median counts")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--build", type=Path, default=SOURCE / "build")
    options = parser.parse_args()
    print(f"{cpu}, {options.threads} threads", flush=True)
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
