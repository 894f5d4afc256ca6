"""What a long run pays for: the stall of a checkpoint, and growth of memory.

stall    Trains ResNet-50 with AdamW and saves now and then. A save's stall is the save_wait_s that
         the log gives the step after it. Its write is timed from outside, from the temporary file's
         appearance to its rename, which includes the checksums and fsync.
memory   Follows the resident memory of each rank of a tiny model over 10,000 steps, with a row in
         the log for each and a checkpoint every 100.

Exits 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_STALL_SHARE = 0.1
MOST_STALL_SECONDS = 0.25
MEMORY_STEPS = 10_000
MOST_GROWTH = 1.02


def check_finished(job: subprocess.Popen[bytes]) -> None:
    if job.wait() != 0:
        sys.exit(f"the trainer ended with status {job.returncode}")


def measure_stall(command: list[str], run: Path, saves: int, interval: int) -> bool:
    model = ["--arch", "resnet50", "--stem", "imagenet", "--batch-size", "2", "--log-every", "1"]
    length = ["--save-every", str(interval), "--max-steps", str((saves + 1) * interval)]
    job = subprocess.Popen([*command, *model, *length], stdout=subprocess.DEVNULL)
    began: dict[int, float] = {}
    ended: dict[int, float] = {}
    while job.poll() is None:
        for path in run.glob("checkpoints/step-*"):
            moments = ended if path.suffix == ".h5" else began
            moments.setdefault(int(path.name[5:14]), time.monotonic())
        time.sleep(0.01)
    check_finished(job)

    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    size = max(path.stat().st_size for path in run.glob("checkpoints/*.h5"))
    print(f"A checkpoint is {size / 1e6:.0f} MB.\n\n  step   stall s   write s   stall / write")
    met = True
    for step in range(interval, saves * interval + 1, interval):
        stall = sum(row["save_wait_s"] for row in rows if step < row["step"] <= step + interval)
        write = ended[step] - began[step]
        print(f"{step:6}{stall:10.3f}{write:10.3f}{stall / write:16.1%}")
        met = met and 0 < stall < max(MOST_STALL_SHARE * write, MOST_STALL_SECONDS)
    return met


def resident_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6


def measure_memory(command: list[str], ranks: int) -> bool:
    model = ["--width", "8", "--stem", "imagenet", "--image-size", "8", "--batch-size", "4"]
    length = ["--epochs", "100", "--max-steps", str(MEMORY_STEPS), "--save-every", "100"]
    launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
    job = subprocess.Popen(
        [*launcher, *command, *model, *length, "--log-every", "1", "--threads", "1"],
        stdout=subprocess.PIPE,
    )
    assert job.stdout is not None
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children")
    # Half-way between saves, in ten stretches of ten samples.
    samples: list[list[float]] = []
    for line in job.stdout:
        if f"step {100 * len(samples) + 50}/".encode() in line:
            pids = map(int, children.read_text().split()) if launcher else [job.pid]
            samples.append([resident_megabytes(pid) for pid in pids])
    check_finished(job)

    print("Median resident MB of each 1,000 steps:\n")
    met = len(samples) == MEMORY_STEPS // 100
    for rank in range(ranks):
        own = [sample[rank] for sample in samples]
        medians = [statistics.median(own[at : at + 10]) for at in range(0, len(own), 10)]
        growth = medians[-1] / medians[0]
        print(
            f"rank {rank}:", *(f"{value:.1f}" for value in medians), f" last / first {growth:.3f}"
        )
        met = met and growth < MOST_GROWTH
    return met


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["stall", "memory"])
    parser.add_argument("--trainer", default="build/trainer")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", default=".", help="on the file system to measure")
    parser.add_argument("--saves", type=int, default=4)
    parser.add_argument("--interval", type=int, default=25, help="steps; must outlast a write")
    parser.add_argument("--ranks", type=int, default=1, help="for memory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as run:
        command = [arguments.trainer, "--device", arguments.device, "--out", run]
        if arguments.what == "stall":
            met = measure_stall(command, Path(run), arguments.saves, arguments.interval)
        else:
            met = measure_memory(command, arguments.ranks)
    print("\nThe target is", "met." if met else "MISSED.")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
