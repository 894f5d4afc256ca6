"""PyTorch's side of the CPU benchmarks: channels-last, with its input already in memory.

cpu_peer.py step MODE ARCH SIDE BATCH THREADS STEPS
cpu_peer.py loss MODE VIEWS THREADS STEPS

MODE is eager or compile, and with the suffix -bf16 a step runs its network under autocast.
A ViT is timm's.
Prints the median seconds of a step. Under torchrun, `step` is DistributedDataParallel over gloo
with BATCH images a rank; its negatives and batch norm stay on each rank, which is less work.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
from simclr_model import ResNet, make_head  # noqa: E402

WARM_UP_STEPS = 2


def nt_xent(projections: Tensor) -> Tensor:
    z = functional.normalize(projections)
    logits = (z / 0.2) @ z.T
    # The compiler fuses a mask into the softmax, where eager mode would take a pass for it.
    if torch.compiler.is_compiling():
        logits = logits.masked_fill(torch.eye(len(z), dtype=torch.bool), -torch.inf)
    else:
        logits.detach().fill_diagonal_(-torch.inf)
    return functional.cross_entropy(logits, torch.arange(len(z)).roll(len(z) // 2))


def median_seconds(step: Callable[[], Tensor], steps: int) -> float:
    seconds = []
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        if not step().isfinite():
            sys.exit("the loss is not finite")
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP_STEPS:])


def make_encoder(arch: str, side: int) -> tuple[nn.Module, int]:
    """With its number of features."""
    if arch.startswith("resnet"):
        resnet = ResNet(arch, stem="cifar" if side < 64 else "imagenet")
        return resnet, resnet.features
    import timm  # here, or it would add to a ResNet's memory

    patch = 4 if side < 64 else 16
    vit = timm.create_model(f"{arch}_patch16_224", num_classes=0, img_size=side, patch_size=patch)
    return vit, vit.get_parameter("cls_token").numel()


def training_step(
    compiled: bool, bf16: bool, arch: str, side: int, batch: int
) -> Callable[[], Tensor]:
    encoder, features = make_encoder(arch, side)
    model: nn.Module = nn.Sequential(encoder, make_head("mlp", features, features, 128))
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1e-6, fused=True)
    views = torch.rand(2 * batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    network: Callable[[Tensor], Tensor] = torch.compile(model) if compiled else model

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            projections = network(views)
        loss = nt_xent(projections.float())
        torch.autograd.backward(loss)
        optimizer.step()
        return loss

    return step


def loss_step(compiled: bool, views: int) -> Callable[[], Tensor]:
    projections = torch.randn(views, 128, requires_grad=True)
    loss = torch.compile(nt_xent) if compiled else nt_xent
    return lambda: torch.autograd.grad(loss(projections), projections)[0].sum()


def main() -> None:
    kind, mode, *sizes, threads, steps = sys.argv[1:]
    torch.set_num_threads(int(threads))
    compiled, bf16 = mode.startswith("compile"), mode.endswith("-bf16")
    if kind == "loss":
        step = loss_step(compiled, int(sizes[0]))
    else:
        step = training_step(compiled, bf16, sizes[0], int(sizes[1]), int(sizes[2]))
    seconds = median_seconds(step, int(steps))
    if os.environ.get("RANK", "0") == "0":
        print(f"seconds: {seconds}")
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
