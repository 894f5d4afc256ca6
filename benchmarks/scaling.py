#!/usr/bin/env python3
"""Strong and weak scaling over a list of rank counts, and a projection to many GPUs.

    benchmarks/scaling.py --ranks 1 2 4 --out out/scaling -- --arch resnet50 --data DATA

The default launcher gives each rank one core, which suits CPU ranks. For GPUs use
--launcher 'mpirun -np {ranks} --bind-to none'.

What follows -- goes to the trainer. Writes scaling.csv, scaling.txt and, with matplotlib,
scaling.png. Efficiency is throughput a rank, over that of the smallest count.
"""

import argparse
import csv
import math
import re
import shlex
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from measure import SOURCE, planned, run, run_peer, train
from projection import NETWORKS, Network, project

PROJECTED_RANKS = [1, 8, 16, 32, 64, 128, 256, 512]


@dataclass
class Point:
    series: str
    ranks: int
    batch: int
    step_s: float
    compute_s: float
    communication_s: float = 0
    input_s: float = 0
    images_per_s: float = 0
    efficiency: float = 0


def launch(options: argparse.Namespace, ranks: int) -> list[str]:
    launcher = [word.replace("{ranks}", str(ranks)) for word in shlex.split(options.launcher)]
    return [*launcher, options.trainer]


def measured(options: argparse.Namespace, series: str, ranks: int, batch: int) -> Point:
    print(f"{series} scaling: {ranks} ranks, batch {batch}", file=sys.stderr, flush=True)
    step = train([*launch(options, ranks), *options.rest], batch, options.steps, options.out)
    compute = step.seconds - step.communication_seconds - step.input_seconds
    return Point(
        series, ranks, batch, step.seconds, compute, step.communication_seconds, step.input_seconds
    )


def measured_ddp(options: argparse.Namespace, ranks: int) -> Point:
    arch, side = options.ddp.split(":")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
    ]
    job = ["step", "eager", arch, side, options.batch_per_rank, 1, options.steps]
    seconds, _ = run_peer(launcher, *job)
    return Point("weak, PyTorch DDP", ranks, ranks * options.batch_per_rank, seconds, seconds)


def measured_network(options: argparse.Namespace) -> Network:
    ranks = max(options.ranks)
    device = (
        options.rest[options.rest.index("--device") :][:2] if "--device" in options.rest else []
    )
    report = run([*launch(options, ranks), "doctor", *device]).output
    found = re.search(r"latency ([\d.]+) us, bus bandwidth ([\d.]+) GB/s", report)
    if found is None:
        sys.exit("measuring the network takes two ranks; give more --ranks, or name a --network")
    hop = float(found[1]) * 1e-6 / math.log2(ranks)
    return Network(f"as trainer doctor measured it on {ranks} ranks", hop, float(found[2]) * 1e9)


def projected(options: argparse.Namespace, compute: float, network: Network) -> list[Point]:
    plan = planned([*launch(options, 1), *options.rest], options.batch_per_rank)
    points = []
    for ranks in PROJECTED_RANKS:
        computing, talking = project(plan, compute, network, ranks)
        batch = ranks * options.batch_per_rank
        points.append(Point("projection", ranks, batch, computing + talking, computing, talking))
    return points


def table(points: list[Point], assumptions: str) -> str:
    lines = [f"{'':18}ranks   batch  images/s  efficiency   step s  compute    comm.    input"]
    for p in points:
        parts = "".join(f"{s:9.4f}" for s in (p.step_s, p.compute_s, p.communication_s, p.input_s))
        lines.append(
            f"{p.series:18}{p.ranks:5}{p.batch:8}{p.images_per_s:10.1f}{p.efficiency:12.1%}{parts}"
        )
    return "\n".join([*lines, "", assumptions, ""])


def plot(points: list[Point], path: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("No plot: matplotlib is not installed.", file=sys.stderr)
        return
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    for is_projection, (speed, efficiency, split) in enumerate(figure.subplots(2, 3)):
        chosen = [p for p in points if (p.series == "projection") == is_projection]
        for series in dict.fromkeys(p.series for p in chosen):
            line = [p for p in chosen if p.series == series]
            ranks = [str(p.ranks) for p in line]
            style = "o--" if is_projection else "o-"
            speed.plot(ranks, [p.images_per_s for p in line], style, label=series)
            efficiency.plot(ranks, [100 * p.efficiency for p in line], style)
        ours = [p for p in chosen if "DDP" not in p.series]
        names = [str(p.ranks) if is_projection else f"{p.series}\n{p.ranks}" for p in ours]
        bottoms = [0.0] * len(ours)
        for part in ("compute", "communication", "input"):
            heights = [getattr(p, f"{part}_s") for p in ours]
            split.bar(names, heights, bottom=bottoms, label=part)
            bottoms = [a + b for a, b in zip(bottoms, heights, strict=True)]
        kind = "Projection, not measured" if is_projection else "Measured"
        speed.set(
            title=f"{kind}: images/s", xlabel="ranks", yscale="log" if is_projection else "linear"
        )
        efficiency.set(title=f"{kind}: efficiency, %", xlabel="ranks", ylim=(0, 110))
        split.set(title=f"{kind}: seconds a step", xlabel="ranks")
        speed.legend()
        split.legend(loc="lower right")
    figure.savefig(path, dpi=80)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch-per-rank", type=int, default=64, help="of weak scaling")
    parser.add_argument("--batch", type=int, help="of strong scaling [the smallest weak one]")
    parser.add_argument("--steps", type=int, default=10, help="timed steps; the median counts")
    parser.add_argument("--launcher", default="mpirun -np {ranks} --bind-to core")
    parser.add_argument("--trainer", default=shutil.which(SOURCE / "build/trainer") or "trainer")
    parser.add_argument("--out", type=Path, default=Path("out/scaling"))
    parser.add_argument(
        "--network", choices=list(NETWORKS), help="to project on [the measured one]"
    )
    parser.add_argument("--compute-ms", type=float, help="of one rank, to project with [measured]")
    parser.add_argument("--ddp", metavar="ARCH:SIDE", help="also PyTorch DDP, one thread a rank")
    parser.add_argument("rest", nargs="*", metavar="TRAINER OPTION")
    options = parser.parse_args()
    options.ranks = sorted(set(options.ranks))
    return options


def main() -> None:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    network = NETWORKS[options.network] if options.network else measured_network(options)
    strong_batch = options.batch or options.ranks[0] * options.batch_per_rank
    points = [measured(options, "weak", n, n * options.batch_per_rank) for n in options.ranks]
    points += [measured(options, "strong", n, strong_batch) for n in options.ranks]
    points += [measured_ddp(options, n) for n in options.ranks if options.ddp]
    compute = options.compute_ms / 1000 if options.compute_ms else points[0].compute_s
    points += projected(options, compute, network)

    for point in points:
        first = next(p for p in points if p.series == point.series)
        point.images_per_s = point.batch / point.step_s
        point.efficiency = point.images_per_s / point.ranks / (first.images_per_s / first.ranks)
    assumptions = (
        f"The projection is computed, not measured. Compute: {1000 * compute:.1f} ms a step, "
        f"{'given' if options.compute_ms else 'measured'}. Network: {network.name}; "
        f"{1e6 * network.hop_seconds:.1f} us a hop, {network.bytes_a_second / 1e9:.1f} GB/s."
    )
    with (options.out / "scaling.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(asdict(points[0])))
        writer.writeheader()
        writer.writerows(map(asdict, points))
    (options.out / "scaling.txt").write_text(table(points, assumptions))
    print(table(points, assumptions), end="")
    plot(points, options.out / "scaling.png")


if __name__ == "__main__":
    main()
