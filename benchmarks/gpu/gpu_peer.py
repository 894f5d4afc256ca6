"""PyTorch's side of the GPU report: channels-last, with the input already on the device.

gpu_peer.py DEVICE kernels      answers the requests that kernel_timer takes, on standard input
gpu_peer.py DEVICE step eager|compile ARCH WIDTH SIDE BATCH

Each result is a line of JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
from simclr_model import ResNet, make_head  # noqa: E402

TEMPERATURE = 0.05


def precisions(device: str) -> list[torch.dtype]:
    """The fastest comes first."""
    if device == "cpu":
        return [torch.float32]
    has_bf16 = torch.cuda.get_device_capability()[0] >= 8
    return [torch.bfloat16, torch.float16] if has_bf16 else [torch.float16]


def milliseconds(device: str, work: Callable[[], object]) -> float:
    warm_ups, repeats = (5, 20) if device == "cuda" else (1, 1)

    def seconds(times: int) -> float:
        start = time.perf_counter()
        for _ in range(times):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds(warm_ups)
    return 1000 * seconds(repeats) / repeats


def take_peak_bytes(device: str) -> int:
    if device == "cpu":
        return 0
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak


def contrastive_loss(z: Tensor) -> Tensor:
    logits = (z / TEMPERATURE) @ z.T
    logits.fill_diagonal_(float("-inf"))
    return functional.cross_entropy(logits, torch.arange(len(z), device=z.device) ^ 1)


def time_convolution(
    device: str, views: int, side: int, channels: int, filters: int, size: int, stride: int
) -> list[float]:
    def random(*shape: int) -> Tensor:
        values = torch.randn(shape, device=device, dtype=precisions(device)[0])
        return values.contiguous(memory_format=torch.channels_last)

    x, weights = random(views, channels, side, side), random(filters, channels, size, size)
    geometry = ([stride] * 2, [size // 2] * 2, [1, 1], False, [0, 0], 1)

    def forward() -> Tensor:
        return functional.conv2d(x, weights, None, stride, size // 2)

    dy = random(*forward().shape)

    def backward(wanted: list[bool]) -> Callable[[], object]:
        return lambda: torch.ops.aten.convolution_backward(dy, x, weights, None, *geometry, wanted)

    passes = [forward, backward([False, True, False]), backward([True, False, False])]
    return [milliseconds(device, work) for work in passes[: 2 if size == 7 else 3]]


def time_loss(device: str, rows: int, width: int) -> list[float]:
    z = functional.normalize(torch.randn(rows, width, device=device)).requires_grad_()

    def both_ways() -> None:
        with torch.autocast(device, precisions(device)[0], enabled=device == "cuda"):
            loss = contrastive_loss(z)
        torch.autograd.grad(loss, z)

    return [milliseconds(device, both_ways)]


def time_step(
    device: str, precision: torch.dtype, mode: str, arch: str, width: int, side: int, batch: int
) -> float:
    encoder = ResNet(arch, width, "cifar" if side < 64 else "imagenet")
    model = nn.Sequential(encoder, make_head("linear-relu", encoder.features, 0, 128)).to(device)
    for weights in model.parameters():
        if weights.dim() == 4:
            weights.data = weights.data.contiguous(memory_format=torch.channels_last)
    views = torch.rand(2 * batch, 3, side, side, device=device)
    views = views.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=device == "cuda")
    scaler = torch.GradScaler(device, enabled=precision == torch.float16)

    def loss_of(x: Tensor) -> Tensor:
        with torch.autocast(device, precision, enabled=device == "cuda"):
            return contrastive_loss(functional.normalize(model(x)))

    forward: Callable[[Tensor], Tensor] = loss_of
    if mode == "compile":
        # A rehearsal traces the model, but spares itself the code generator.
        forward = torch.compile(loss_of, backend="inductor" if device == "cuda" else "eager")

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(scaler.scale(forward(views)))
        scaler.step(optimizer)
        scaler.update()

    return milliseconds(device, step)


def main(device: str, task: str, *arguments: str) -> None:
    torch.backends.cudnn.benchmark = True

    def report(**record: object) -> None:
        print(json.dumps({**record, "bytes": take_peak_bytes(device)}), flush=True)

    if task == "kernels":
        for kind, *sizes in map(str.split, sys.stdin):
            timer: Callable[..., list[float]] = time_convolution if kind == "conv" else time_loss
            report(milliseconds=timer(device, *map(int, sizes)))
        return
    mode, arch, *sizes = arguments
    width, side, batch = map(int, sizes)
    for precision in precisions(device):
        taken = time_step(device, precision, mode, arch, width, side, batch)
        report(precision=str(precision).removeprefix("torch."), milliseconds=taken)


if __name__ == "__main__":
    main(*sys.argv[1:])
