"""The part of the GPU report that times whole steps beside PyTorch's."""

import contextlib
import os
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpu_checks import read_metrics
from gpu_session import PartFailed, Row, Session, ask_driver

# PyTorch's modes, by the process that times them.
MODES = {"compile": ["compile", "reduce-overhead"], "eager": ["eager"]}
COMPILE_SECONDS = 300


@dataclass(frozen=True)
class Job:
    name: str
    arch: str
    side: int
    batch: int
    width: int = 64
    least_speedup: float = 1  # the targets, on an H100
    most_milliseconds: float = float("inf")
    depth: int = 0  # of a ViT, whose patches have 16 px


def jobs(session: Session) -> list[Job]:
    if session.rehearsal:
        return [
            Job("resnet50", "resnet50", 96, 2, 8),
            Job("resnet18", "resnet18", 32, 4, 8),
            Job("vit_small", "vit_small", 32, 2, 64, depth=1),
        ]
    is_large = float((ask_driver("memory.total") or ["0"])[0]) > 70_000
    return [
        Job("resnet50", "resnet50", 96, 1024 if is_large else 128, 64, 1.5, 50),
        Job("resnet18", "resnet18", 32, 512),
        Job("resnet50-224", "resnet50", 224, 256 if is_large else 32),
        Job("vit_small", "vit_small", 224, 256 if is_large else 32, 384, 1.3, depth=12),
    ]


def precisions(session: Session) -> list[str]:
    if session.rehearsal:
        return ["float32"]
    has_bf16 = float((ask_driver("compute_cap") or ["0"])[0]) >= 8
    return ["bfloat16", "float16"] if has_bf16 else ["float16"]


@contextlib.contextmanager
def trainer_command(session: Session, job: Job) -> Iterator[list[str]]:
    """Trains on a NumPy file of random images."""
    data = session.out / "images.npy"
    shape = (4 * job.batch, job.side, job.side, 3)
    header = repr({"descr": "|u1", "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    pixels = os.urandom(shape[0] * job.side**2 * 3)
    data.write_bytes(
        b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + pixels
    )
    command = [session.program("trainer"), "--device", session.device, "--data", str(data)]
    command += ["--arch", job.arch, "--width", str(job.width), "--batch-size", str(job.batch)]
    command += ["--image-size", str(job.side), "--blur-prob", "0" if job.side < 64 else "1"]
    command += ["--head", "linear-relu", "--optimizer", "adam", "--temperature", "0.05"]
    command += ["--depth", str(job.depth), "--patch-size", "16"] if job.depth else []
    try:
        yield command
    finally:
        data.unlink()


def time_trainer(session: Session, job: Job, trainer: list[str]) -> tuple[float, float]:
    """Milliseconds a step, and the most bytes that the GPU held."""
    steps, every = (4, 1) if session.rehearsal else (60, 10)
    folder = session.out / job.name
    command = [*trainer, "--max-steps", str(steps), "--log-every", str(every), "--out", str(folder)]
    used: list[float] = []

    def sample_memory() -> None:
        used.append(2**20 * sum(map(float, ask_driver("memory.used"))))

    sample_memory()
    launch = session.with_libraries(command)
    session.run(job.name, launch, limit=90, meanwhile=sample_memory).checked()
    rate = statistics.median(read_metrics(folder, "images_per_s")[1:])
    return 1000 * job.batch / rate, max(used) - used[0]


def profile(session: Session, job: Job, trainer: list[str]) -> Row:
    command = [*trainer, "--profile", "--max-steps", "2" if session.rehearsal else "10"]
    command += ["--out", str(session.out / f"{job.name}-profile")]
    child = session.run(f"{job.name}-profile", session.with_libraries(command), limit=60).checked()
    rows = re.findall(r"^(forward|loss|backward|update|step) +\S+ +(\S+)", child.output, re.M)
    phases = dict(rows)
    total = phases.pop("step")
    note = ", ".join(f"{phase} {milliseconds}" for phase, milliseconds in phases.items())
    return Row(f"{job.name}, profile", "", f"{total} ms", note=f"{note}; see {child.log.name}")


def peer_name(job: Job, precision: str, kind: str) -> str:
    return f"{job.name}-{kind}-{precision}"


def peer_command(session: Session, job: Job, precision: str, kind: str) -> list[str]:
    sizes = job.width, job.depth, job.side, job.batch
    return session.peer("step", precision, job.arch, *sizes, *MODES[kind])


def start_compiling(session: Session) -> list[str]:
    """Compiling takes minutes of the CPU's time, so it overlaps the checks. Returns the names."""
    if session.is_exclusive:
        return []
    commands = {
        peer_name(job, precision, "compile"): peer_command(session, job, precision, "compile")
        for job in jobs(session)
        for precision in precisions(session)
    }
    threads = max(len(os.sched_getaffinity(0)) // len(commands), 1)
    for name, command in commands.items():
        session.start(name, command, {"TORCHINDUCTOR_COMPILE_THREADS": str(threads)})
    return list(commands)


def time_peer(session: Session, job: Job, precision: str, kind: str) -> Iterator[dict[str, Any]]:
    name = peer_name(job, precision, kind)
    child = session.children.get(name) or session.start(
        name, peer_command(session, job, precision, kind)
    )
    child.tell("go")
    must_compile = kind == "compile" and session.is_exclusive
    end = session.after(180 + (COMPILE_SECONDS if must_compile else 0))
    return (record for record in child.records(end) if "mode" in record)


def compare_job(session: Session, job: Job) -> Iterator[Row]:
    with trainer_command(session, job) as trainer:
        own_time, own_bytes = time_trainer(session, job, trainer)
        ours = f"{own_time:.1f} ms"
        yield Row(f"{job.name}, ours", "", ours, note=f"batch {job.batch} at {job.side} px")
        yield profile(session, job, trainer)
    records, is_complete = [], True
    for precision in precisions(session):
        for kind in MODES:
            try:
                for record in time_peer(session, job, precision, kind):
                    records.append(record)
                    name = f"{job.name}, {record['mode']} {precision}"
                    yield Row(name, "", ours, f"{record['milliseconds']:.1f} ms")
            except PartFailed as failure:
                is_complete = False
                yield Row(f"{job.name}, {kind} {precision}", "FAILED", ours, note=str(failure))
    if not is_complete:
        return
    best = min(record["milliseconds"] for record in records)
    is_met = best >= job.least_speedup * own_time and own_time <= job.most_milliseconds
    note = f"{best / own_time:.2f}x the best peer; target {job.least_speedup}x"
    name = f"{job.name}, batch {job.batch}"
    yield Row(name, session.target(is_met), ours, f"{best:.1f} ms", note)
    if not session.rehearsal:
        least = min(record["bytes"] for record in records)
        own_size, peer_size = (f"{size / 1e9:.1f} GB" for size in (own_bytes, least))
        note = "only ours includes CUDA's context"
        verdict = session.target(0 < own_bytes <= least)
        yield Row(f"{job.name}, memory", verdict, own_size, peer_size, note)


def wait_for_compilers(session: Session, names: list[str]) -> Iterator[Row]:
    """Nothing is timed beside them. One that is late is stopped; PyTorch's cache keeps its work."""
    end = session.after(COMPILE_SECONDS)
    for name in names:
        if session.children[name].status is None:
            try:
                next(session.children[name].records(end))
            except PartFailed as failure:
                yield Row(name, "FAILED", note=str(failure))


def steps(session: Session) -> Iterator[Row]:
    for job in jobs(session):
        try:
            yield from compare_job(session, job)
        except PartFailed as failure:
            yield Row(job.name, "FAILED", note=str(failure))
