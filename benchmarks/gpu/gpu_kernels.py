"""The parts of the GPU report that time single kernels."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from gpu_session import PartFailed, Row, Session, cuda_tool
from gpu_steps import Job, jobs, trainer_command

# Dense 16-bit TFLOP/s with fp32 sums, and GB/s, as their makers state them.
PEAKS = {
    "H100 PCIe": (756, 2000),
    "H100": (989, 3350),
    "H200": (989, 4800),
    "A100": (312, 1555),
    "T4": (65, 320),
}

# Nsight Compute's metrics.
DURATION = "gpu__time_duration.sum"
SHARES = {
    "DRAM": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "tensor cores": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
}


def convolutions(job: Job) -> Counter[tuple[int, ...]]:
    """(side, channels, filters, size, stride) of the job's layers, and how often each occurs."""
    is_small = job.side < 64
    stem = (3, 1) if is_small else (7, 2)
    found: Counter[tuple[int, ...]] = Counter({(job.side, 4, job.width, *stem): 1})
    side, channels = job.side // (1 if is_small else 4), job.width
    has_bottlenecks = job.arch == "resnet50"
    for stage, blocks in enumerate((3, 4, 6, 3) if has_bottlenecks else (2, 2, 2, 2)):
        inner = job.width << stage
        outer = 4 * inner if has_bottlenecks else inner
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            smaller = (side - 1) // stride + 1
            if has_bottlenecks:
                found.update([(side, channels, inner, 1, 1), (side, inner, inner, 3, stride)])
                found.update([(smaller, inner, outer, 1, 1)])
            else:
                found.update([(side, channels, inner, 3, stride), (smaller, inner, inner, 3, 1)])
            if channels != outer:
                found.update([(side, channels, outer, 1, stride)])
            side, channels = smaller, outer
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


def time_both(
    session: Session, name: str, requests: list[str]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Our record and PyTorch's for each request. They take turns, so each has the GPU alone."""
    end = session.after(300)

    def answers(name: str, command: list[str]) -> Iterator[dict[str, Any]]:
        child = session.start(name, command)
        records = child.records(end)
        for request in requests:
            child.tell(request)
            if (record := next(records, None)) is None:
                raise PartFailed(f"no answer to '{request}', see {child.log}")
            yield record
        child.finish(end)

    ours = answers(name, session.with_libraries([session.program("kernel_timer"), session.device]))
    peer = answers(f"{name}-peer", session.peer("kernels"))
    return zip(list(ours) if session.is_exclusive else ours, peer, strict=True)


def layers(session: Session) -> Iterator[Row]:
    counts = {job: convolutions(job) for job in jobs(session) if not job.depth}
    requests = [
        " ".join(map(str, ("conv", 2 * job.batch, *shape)))
        for job in counts
        for shape in counts[job]
    ]
    pairs = time_both(session, "layers", requests)
    note = "ms for forward/weight/input gradient; ours also take the norms' sums and the ReLU mask"
    for job in counts:
        totals = [0.0, 0.0]
        for shape, count in counts[job].items():
            pair = next(pairs)
            side, channels, filters, size, stride = shape
            ours, peer = ("/".join(f"{ms:.3f}" for ms in one["milliseconds"]) for one in pair)
            name = f"{side} px, {channels} to {filters}, {size}x{size}/{stride}"
            bound = roofline(session, 2 * job.batch, shape)
            yield Row(name, "", ours, peer, f"{bound}; {pair[0]['sets']} sets of buffers")
            for i, record in enumerate(pair):
                totals[i] += count * sum(record["milliseconds"])
        name = f"all layers, {2 * job.batch} views"
        yield Row(name, "", f"{totals[0]:.2f}", f"{totals[1]:.2f}", f"{job.name}; {note}")


def linear(session: Session) -> Iterator[Row]:
    """The four linear layers of a block of ViT-S/16 and of ViT-B/16, at 224 px."""
    views, tokens, widths = (2, 5, [16]) if session.rehearsal else (256, 197, [384, 768])
    shapes = [
        (layer, inputs * width, outputs * width)
        for width in widths
        for layer, inputs, outputs in [("qkv", 1, 3), ("proj", 1, 1), ("fc1", 1, 4), ("fc2", 4, 1)]
    ]
    requests = [f"{layer} {views} {tokens} {inputs} {outputs}" for layer, inputs, outputs in shapes]
    pairs = time_both(session, "linear", requests)
    for (layer, inputs, outputs), pair in zip(shapes, pairs, strict=True):
        ours, peer = ("/".join(f"{ms:.3f}" for ms in one["milliseconds"]) for one in pair)
        bound = roofline(session, views * tokens, (1, inputs, outputs, 1, 1))
        note = f"ms for forward/weight/input gradient of {views * tokens} rows; {bound}"
        yield Row(f"{layer}, {inputs} to {outputs}", "", ours, peer, note)


def loss(session: Session) -> Iterator[Row]:
    rows = 256 if session.rehearsal else 32768
    ours, peer = next(time_both(session, "loss", [f"loss {rows} 128"]))
    own_time, peer_time = sum(ours["milliseconds"]), sum(peer["milliseconds"])
    verdict = session.target(peer_time >= 3 * own_time)
    note = f"{peer_time / own_time:.2f}x; target 3x"
    yield Row(f"NT-Xent, {rows} views", verdict, f"{own_time:.2f} ms", f"{peer_time:.2f} ms", note)
    if not session.rehearsal:
        own_size, peer_size = (f"{record['bytes'] / 1e6:.0f} MB" for record in (ours, peer))
        verdict = session.target(ours["bytes"] < 100e6)
        yield Row("NT-Xent, memory", verdict, own_size, peer_size, "target 100 MB")


def largest_kernels(table: str) -> Iterator[Row]:
    """From ncu's CSV, which has a line for each launch and metric."""
    launches: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for line in csv.DictReader(text for text in table.splitlines() if text.startswith('"')):
        value = float(line["Metric Value"].replace(",", "").replace("n/a", "nan"))
        launches[line["Kernel Name"], line["ID"]][line["Metric Name"]] = value
    if not launches:
        raise PartFailed("ncu profiled no kernel")
    kernels: dict[str, list[dict[str, float]]] = defaultdict(list)
    for (kernel, _), metrics in launches.items():
        kernels[kernel].append(metrics)
    nanoseconds = Counter({k: int(sum(one[DURATION] for one in kernels[k])) for k in kernels})
    for kernel, total in nanoseconds.most_common(8):
        notes = [f"{len(kernels[kernel])} launches"]
        for name, metric in SHARES.items():
            share = sum(one[metric] * one[DURATION] for one in kernels[kernel]) / total
            notes.append(f"{name} {share:.0f}%")
        name = re.sub(r"^void |(\w+|<?unnamed>)::", "", kernel)[:60]
        yield Row(name, "", f"{total / 1e6:.2f} ms", note=", ".join(notes))


def counters(session: Session) -> Iterator[Row]:
    """One step of the first job. The phases' NVTX ranges leave out the self-test."""
    program = cuda_tool("ncu")
    if program is None or session.rehearsal:
        yield Row("ncu", "skipped", note="no GPU" if program else "no ncu")
        return
    table = session.out / "counters.csv"
    command = [program, "--csv", "--print-units", "base", "--log-file", str(table), "--nvtx"]
    for phase in ("forward", "loss", "backward", "update"):
        command += ["--nvtx-include", f"{phase}/"]
    command += ["--clock-control", "none", "--metrics", ",".join([DURATION, *SHARES.values()])]
    with trainer_command(session, jobs(session)[0]) as trainer:
        command += [*trainer, "--eager", "--max-steps", "1", "--out", str(session.out / "counters")]
        launch = session.with_libraries(command)
        child = session.run("counters", launch, limit=240, environment={"LC_ALL": "C"})
    if "ERR_NVGPUCTRPERM" in child.output + (table.read_text() if table.exists() else ""):
        yield Row("ncu", "skipped", note="the driver lets only administrators read the counters")
        return
    child.checked()
    yield from largest_kernels(table.read_text())
