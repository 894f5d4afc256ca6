"""The parts of the GPU report that time our code beside PyTorch's."""

import os
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpu_checks import read_metrics
from gpu_session import PartFailed, Row, Session, ask_driver

# Dense 16-bit TFLOP/s with fp32 sums, and GB/s, as their makers state them.
PEAKS = {
    "H100 PCIe": (756, 2000),
    "H100": (989, 3350),
    "H200": (989, 4800),
    "A100": (312, 1555),
    "T4": (65, 320),
}


@dataclass(frozen=True)
class Job:
    arch: str
    side: int
    batch: int
    width: int = 64
    least_speedup: float = 1  # the targets, on an H100
    most_milliseconds: float = float("inf")


def jobs(session: Session) -> list[Job]:
    if session.rehearsal:
        return [Job("resnet50", 96, 2, width=8), Job("resnet18", 32, 4, width=8)]
    # PyTorch needs most of 80 GB for the reference batch.
    is_large = float((ask_driver("memory.total") or ["0"])[0]) > 70_000
    reference = Job("resnet50", 96, 1024 if is_large else 128, 64, 1.5, 50)
    return [reference, Job("resnet18", 32, 512)]


def target(session: Session, is_met: bool) -> str:
    return ("ok" if is_met else "MISSED") if session.is_h100 else ""


def convolutions(job: Job) -> Counter[tuple[int, ...]]:
    """(side, channels, filters, size, stride) of ResNet-50's layers, and how often each occurs."""
    found: Counter[tuple[int, ...]] = Counter({(job.side, 4, job.width, 7, 2): 1})
    side, channels = job.side // 4, job.width
    for stage, blocks in enumerate((3, 4, 6, 3)):
        inner = job.width << stage
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            found.update([(side, channels, inner, 1, 1), (side, inner, inner, 3, stride)])
            if block == 0:
                found.update([(side, channels, 4 * inner, 1, stride)])
            side, channels = (side - 1) // stride + 1, 4 * inner
            found.update([(side, inner, channels, 1, 1)])
    return found


def roofline(session: Session, views: int, shape: tuple[int, ...]) -> str:
    peaks = [peak for name, peak in PEAKS.items() if any(name in gpu for gpu in session.gpus[:1])]
    if not peaks:
        return "roofline unknown"
    side, channels, filters, size, stride = shape
    pixels = views * ((side - 1) // stride + 1) ** 2
    flops = 2 * pixels * filters * size**2 * channels
    moved = 2 * ((views * side**2 if size > 1 else pixels) * channels + pixels * filters)
    return f"roofline {max(flops / peaks[0][0] / 1e9, moved / peaks[0][1] / 1e6):.3f} a pass"


def time_both(session: Session, name: str, requests: list[str]) -> list[list[dict[str, Any]]]:
    """Our records and PyTorch's, one of each for a request."""
    given = "".join(f"{request}\n" for request in requests)
    command = session.with_libraries([session.program("kernel_timer"), session.device])
    ours = session.run(name, command, given=given, limit=60).checked().records()
    peers = session.run_peer(f"{name}-peer", "kernels", given=given, limit=60).checked().records()
    return [list(pair) for pair in zip(ours, peers, strict=True)]


def layers(session: Session) -> Iterator[Row]:
    job = jobs(session)[0]
    counts = convolutions(job)
    requests = [" ".join(map(str, ("conv", 2 * job.batch, *shape))) for shape in counts]
    totals = [0.0, 0.0]
    for shape, pair in zip(counts, time_both(session, "layers", requests), strict=True):
        side, channels, filters, size, stride = shape
        ours, peer = ("/".join(f"{ms:.3f}" for ms in record["milliseconds"]) for record in pair)
        name = f"{side} px, {channels} to {filters}, {size}x{size}/{stride}"
        yield Row(name, "", ours, peer, roofline(session, 2 * job.batch, shape))
        for i, record in enumerate(pair):
            totals[i] += counts[shape] * sum(record["milliseconds"])
    note = "ms for forward/weight/input gradient; ours also take the norms' sums and the ReLU gate"
    yield Row(
        f"all layers, {2 * job.batch} views", "", f"{totals[0]:.2f}", f"{totals[1]:.2f}", note
    )


def loss(session: Session) -> Iterator[Row]:
    rows = 256 if session.rehearsal else 32768
    ours, peer = time_both(session, "loss", [f"loss {rows} 128"])[0]
    own_time, peer_time = sum(ours["milliseconds"]), sum(peer["milliseconds"])
    verdict = target(session, peer_time >= 3 * own_time)
    note = f"{peer_time / own_time:.2f}x; target 3x"
    yield Row(f"NT-Xent, {rows} views", verdict, f"{own_time:.2f} ms", f"{peer_time:.2f} ms", note)
    if not session.rehearsal:
        own_size, peer_size = (f"{record['bytes'] / 1e6:.0f} MB" for record in (ours, peer))
        verdict = target(session, ours["bytes"] < 100e6)
        yield Row("NT-Xent, memory", verdict, own_size, peer_size, "target 100 MB")


def time_trainer(session: Session, job: Job) -> tuple[float, float]:
    """Milliseconds a step, on random images from a file, and the most bytes that the GPU held."""
    data = session.out / ("unlabeled_X.bin" if job.side == 96 else "data_batch_1.bin")
    label = b"" if job.side == 96 else b"\0"
    with data.open("wb") as file:
        for _ in range(4 * job.batch):
            file.write(label + os.urandom(3 * job.side**2))
    steps, every = (4, 1) if session.rehearsal else (60, 10)
    command = [session.program("trainer"), "--device", session.device, "--data", str(data)]
    command += ["--arch", job.arch, "--width", str(job.width), "--batch-size", str(job.batch)]
    command += ["--head", "linear-relu", "--optimizer", "adam", "--temperature", "0.05"]
    command += ["--blur-prob", "1" if job.side == 96 else "0", "--max-steps", str(steps)]
    command += ["--log-every", str(every), "--out", str(session.out / job.arch)]
    used: list[float] = []

    def sample_memory() -> None:
        used.append(2**20 * sum(map(float, ask_driver("memory.used"))))

    sample_memory()
    try:
        launch = session.with_libraries(command)
        session.run(job.arch, launch, limit=90, meanwhile=sample_memory).checked()
    finally:
        data.unlink()
    rate = statistics.median(read_metrics(session.out / job.arch, "images_per_s")[1:])
    return 1000 * job.batch / rate, max(used) - used[0]


def time_peer(session: Session, job: Job, mode: str) -> list[dict[str, Any]]:
    arguments = map(str, (mode, job.arch, job.width, job.side, job.batch))
    return session.run_peer(f"{job.arch}-{mode}", "step", *arguments, limit=240).checked().records()


def steps(session: Session) -> Iterator[Row]:
    ours = {job: time_trainer(session, job) for job in jobs(session)}
    peers: dict[Job, list[dict[str, Any]]] = {job: [] for job in ours}
    incomplete = set()
    # Compiling takes minutes, so it comes last.
    for mode in ("eager", "compile"):
        for job, (own_time, _) in ours.items():
            try:
                records = time_peer(session, job, mode)
            except PartFailed as failure:
                incomplete.add(job)
                yield Row(f"{job.arch}, {mode}", "FAILED", f"{own_time:.1f} ms", note=str(failure))
                continue
            peers[job] += records
            for record in records:
                name = f"{job.arch}, {mode} {record['precision']}"
                yield Row(name, "", f"{own_time:.1f} ms", f"{record['milliseconds']:.1f} ms")
    for job, (own_time, own_bytes) in ours.items():
        if job in incomplete:
            continue
        best = min(record["milliseconds"] for record in peers[job])
        is_met = best >= job.least_speedup * own_time and own_time <= job.most_milliseconds
        note = f"{best / own_time:.2f}x the best peer; target {job.least_speedup}x"
        name = f"{job.arch}, batch {job.batch}"
        yield Row(name, target(session, is_met), f"{own_time:.1f} ms", f"{best:.1f} ms", note)
        if not session.rehearsal:
            least = min(record["bytes"] for record in peers[job])
            own_size, peer_size = (f"{size / 1e9:.1f} GB" for size in (own_bytes, least))
            verdict = target(session, 0 < own_bytes <= least)
            note = "only ours includes CUDA's context"
            yield Row(f"{job.arch}, memory", verdict, own_size, peer_size, note)
