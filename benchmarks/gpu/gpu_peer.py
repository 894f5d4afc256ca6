"""PyTorch's side of the GPU report: channels-last, with the input already on the device.

gpu_peer.py DEVICE kernels      answers the requests that kernel_timer takes, on standard input
gpu_peer.py DEVICE step PRECISION ARCH WIDTH DEPTH SIDE BATCH MODE...
                                compiles a step in each mode (eager, compile, reduce-overhead),
                                says so, and times them once a line comes on standard input

Each result is a line of JSON.
"""

import contextlib
import itertools
import json
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch import Tensor, nn
from torch._functorch import config as functorch_config
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
from simclr_model import Encoder, ResNet, VisionTransformer, make_head  # noqa: E402

TEMPERATURE = 0.05
VIEW_CHANNELS = 4  # of the stem's input, which has no gradient
INDUCTOR_MODES = {"compile": "default", "reduce-overhead": "reduce-overhead"}


def fastest_precision(device: str) -> torch.dtype:
    if device == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16


def milliseconds(device: str, work: Callable[[], object], sets: int = 1) -> float:
    """`work` takes turns at that many sets of buffers."""
    warm_ups, repeats = (max(5, sets + 1), max(20, sets)) if device == "cuda" else (1, 1)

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


def buffer_sets(device: str, elements: int) -> int:
    """The same rotation as kernel_timer's, so that no pass finds its operands in the L2 cache."""
    cache = torch.cuda.get_device_properties(0).L2_cache_size if device == "cuda" else 1
    return 1 + math.ceil(2 * cache / (elements * fastest_precision(device).itemsize))


def in_turns(device: str, work: Callable[..., object], operands: Sequence[Any]) -> float:
    turns = itertools.cycle(operands)
    outputs: deque[object] = deque(maxlen=len(operands))  # or the allocator would reuse one buffer
    return milliseconds(device, lambda: outputs.append(work(*next(turns))), len(operands))


def time_convolution(
    device: str, views: int, side: int, channels: int, filters: int, size: int, stride: int
) -> list[float]:
    def random(*shape: int) -> Tensor:
        values = torch.randn(shape, device=device, dtype=fastest_precision(device))
        return values.contiguous(memory_format=torch.channels_last)

    out = (side - 1) // stride + 1
    elements = views * out**2 * (channels + filters) + filters * channels * size**2
    shapes = (views, filters, out, out), (views, channels, side, side)
    operands = [
        (*(random(*shape) for shape in shapes), random(filters, channels, size, size))
        for _ in range(buffer_sets(device, elements))
    ]
    geometry = ([stride] * 2, [size // 2] * 2, [1, 1], False, [0, 0], 1)

    def forward(dy: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        return functional.conv2d(x, weights, None, stride, size // 2)

    def backward(wanted: list[bool]) -> Callable[..., object]:
        return lambda *tensors: torch.ops.aten.convolution_backward(
            *tensors, None, *geometry, wanted
        )

    passes = [forward, backward([False, True, False]), backward([True, False, False])]
    count = 2 if channels == VIEW_CHANNELS else 3
    return [in_turns(device, work, operands) for work in passes[:count]]


def time_linear(
    layer: str, device: str, views: int, tokens: int, inputs: int, outputs: int
) -> list[float]:
    """In eager mode, so the GELU and the addition to the fp32 stream are kernels of their own."""

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, device=device, dtype=fastest_precision(device))

    rows = views * tokens
    operands = [
        (random(rows, outputs), random(rows, inputs), random(outputs, inputs))
        for _ in range(buffer_sets(device, rows * (inputs + outputs) + inputs * outputs))
    ]
    bias = random(outputs)
    residuals = itertools.cycle([torch.randn(rows, outputs, device=device) for _ in operands])

    def forward(dy: Tensor, x: Tensor, weights: Tensor) -> object:
        y = functional.linear(x, weights, bias)
        if layer == "fc1":
            return y, functional.gelu(y)
        return y if layer == "qkv" else next(residuals) + y

    def weight_gradient(dy: Tensor, x: Tensor, weights: Tensor) -> object:
        return dy.T @ x, dy.sum(0)

    def input_gradient(dy: Tensor, x: Tensor, weights: Tensor) -> object:
        return torch.ops.aten.gelu_backward(dy @ weights, x) if layer == "fc2" else dy @ weights

    return [in_turns(device, work, operands) for work in (forward, weight_gradient, input_gradient)]


def time_loss(device: str, rows: int, width: int) -> list[float]:
    z = functional.normalize(torch.randn(rows, width, device=device)).requires_grad_()

    def both_ways() -> None:
        with torch.autocast(device, fastest_precision(device), enabled=device == "cuda"):
            loss = contrastive_loss(z)
        torch.autograd.grad(loss, z)

    return [milliseconds(device, both_ways)]


def make_encoder(arch: str, width: int, depth: int, side: int) -> Encoder:
    if arch.startswith("vit"):
        return VisionTransformer(width, depth, width // 64, 4 * width, 16, side // 16)
    return ResNet(arch, width, "cifar" if side < 64 else "imagenet")


class OnlyCompiled(Exception):
    pass


class Step:
    """One model and batch, for all modes."""

    def __init__(
        self, device: str, precision: torch.dtype, encoder: Encoder, side: int, batch: int
    ) -> None:
        self.device, self.precision = device, precision
        head = make_head("linear-relu", encoder.features, 0, 128)
        self.model = nn.Sequential(encoder, head).to(device)
        for weights in self.model.parameters():
            if weights.dim() == 4:
                weights.data = weights.data.contiguous(memory_format=torch.channels_last)
        views = torch.rand(2 * batch, 3, side, side, device=device)
        self.views = views.contiguous(memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=device == "cuda")
        self.scaler = torch.GradScaler(device, enabled=precision == torch.float16)
        self.may_run = False

    def loss(self, views: Tensor) -> Tensor:
        with torch.autocast(self.device, self.precision, enabled=self.device == "cuda"):
            return contrastive_loss(functional.normalize(self.model(views)))

    def prepare(self, mode: str) -> Callable[[Tensor], Tensor]:
        """Compiles both passes but runs neither, so that the GPU stays free for others."""
        if mode == "eager":
            return self.loss

        def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            compiled: Callable[..., Any] = graph.forward
            if self.device == "cuda":  # a rehearsal spares itself the code generator
                options = torch._inductor.list_mode_options(INDUCTOR_MODES[mode])
                compiled = torch._inductor.compile(graph, inputs, options)

            def run(*arguments: Any) -> Any:
                if not self.may_run:
                    raise OnlyCompiled
                return compiled(*arguments)

            return run

        loss: Callable[[Tensor], Tensor] = torch.compile(self.loss, backend=backend, fullgraph=True)
        with contextlib.suppress(OnlyCompiled):
            loss(self.views)
        return loss

    def milliseconds(self, loss: Callable[[Tensor], Tensor]) -> float:
        def step() -> None:
            self.optimizer.zero_grad()
            torch.autograd.backward(self.scaler.scale(loss(self.views)))
            self.scaler.step(self.optimizer)
            self.scaler.update()

        self.may_run = True
        return milliseconds(self.device, step)


def main(device: str, task: str, *arguments: str) -> None:
    torch.backends.cudnn.benchmark = True

    def report(**record: object) -> None:
        print(json.dumps({**record, "bytes": take_peak_bytes(device)}), flush=True)

    if task == "kernels":
        timers: dict[str, Callable[..., list[float]]] = {
            "conv": time_convolution,
            "loss": time_loss,
        }
        for kind, *sizes in map(str.split, sys.stdin):
            timer = timers.get(kind, partial(time_linear, kind))
            report(milliseconds=timer(device, *map(int, sizes)))
        return
    precision, arch, width, depth, side, batch, *modes = arguments
    encoder = make_encoder(arch, int(width), int(depth), int(side))
    step = Step(device, getattr(torch, precision), encoder, int(side), int(batch))
    with functorch_config.patch(force_non_lazy_backward_lowering=True):
        losses = {mode: step.prepare(mode) for mode in modes}
    report(prepared=modes)
    if sys.stdin.readline():
        for mode, loss in losses.items():
            report(mode=mode, milliseconds=step.milliseconds(loss))


if __name__ == "__main__":
    main(*sys.argv[1:])
