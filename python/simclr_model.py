"""Loads a file from `trainer export` into PyTorch, at any width and with either stem.

    from simclr_model import load
    model = load("encoder.safetensors")   # in eval mode; needs torch and safetensors
    features = model(images)              # [N, C, H, W], normalised by model.mean and model.std

`model.pixel_range` is the stored values that were 0 and 1 in training, where the file says
and the channels share them; `model.pixel_ranges` has such a pair for each channel.
`model.per_image` says that each image was stretched between its own extremes instead.
`model.channels` is the stored channels that were chosen, in order, or None for plain RGB.
`model.resize` ("crop", "pad" or "squash") is how whole images became `model.image_size` square.
A file exported --with-head also gives `model.head`.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

STAGES = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}


def conv(channels: int, filters: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)


class Block(nn.Module):
    """torchvision's BasicBlock or Bottleneck, under its names."""

    def __init__(self, channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        units = [(width, 3, stride), (width, 3, 1)]
        if bottleneck:
            units = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        self.depth = len(units)
        self.filters = channels
        for number, (filters, size, step) in enumerate(units, 1):
            self.add_module(f"conv{number}", conv(self.filters, filters, size, step))
            self.add_module(f"bn{number}", nn.BatchNorm2d(filters))
            self.filters = filters
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or channels != self.filters:
            shortcut = conv(channels, self.filters, 1, stride)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(self.filters))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y))
            if number == self.depth:
                y += self.downsample(x)
            y = y.relu_()
        return y


class ResNet(nn.Module):
    def __init__(
        self, arch: str, width: int = 64, stem: str = "imagenet", in_chans: int = 3
    ) -> None:
        super().__init__()
        self.conv1 = conv(in_chans, width, 3) if stem == "cifar" else conv(in_chans, width, 7, 2)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.Identity() if stem == "cifar" else nn.MaxPool2d(3, 2, 1)
        self.features = width
        for stage, count in enumerate(STAGES[arch]):
            layer = nn.Sequential()
            for i in range(count):
                stride = 2 if stage > 0 and i == 0 else 1
                block = Block(self.features, width << stage, stride, int(arch[6:]) >= 50)
                layer.append(block)
                self.features = block.filters
            self.add_module(f"layer{stage + 1}", layer)
        self.head: nn.Module = nn.Identity()
        self.mean = [0.0] * in_chans
        self.std = [1.0] * in_chans
        self.pixel_range: list[float] | None = None
        self.pixel_ranges: list[list[float]] | None = None
        self.channels: list[int] | None = None
        self.per_image = False
        self.resize = "crop"
        self.image_size = 0

    def forward(self, images: Tensor) -> Tensor:
        x: Tensor = self.maxpool(self.bn1(self.conv1(images)).relu_())
        for stage in range(1, 5):
            x = getattr(self, f"layer{stage}")(x)
        return x.mean((2, 3))


class LinearRelu(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return torch.relu(super().forward(input))


def make_head(kind: str, features: int, hidden: int, size: int, layers: int = 2) -> nn.Module:
    if kind == "mlp":
        head = nn.Sequential()
        for inputs in [features] + [hidden] * (layers - 2):
            head.append(nn.Linear(inputs, hidden, bias=False))
            head.append(nn.BatchNorm1d(hidden))
            head.append(nn.ReLU())
        return head.append(nn.Linear(hidden, size))
    return (LinearRelu if kind == "linear-relu" else nn.Linear)(features, size)


def load(path: str | Path) -> ResNet:
    # Here, so that the model itself needs only PyTorch.
    from safetensors import safe_open
    from safetensors.torch import load_file

    with safe_open(path, "pt") as file:
        about = file.metadata()
    model = ResNet(about["arch"], int(about["width"]), about["stem"], int(about.get("in_chans", 3)))
    if "head" in about:
        hidden, size = int(about["proj_hidden"]), int(about["proj_dim"])
        layers = int(about.get("head_layers", 2))
        model.head = make_head(about["head"], model.features, hidden, size, layers)
    model.mean = [float(value) for value in about["mean"].split(",")]
    model.std = [float(value) for value in about["std"].split(",")]
    if "pixel_range" in about:
        model.pixel_range = [float(value) for value in about["pixel_range"].split(",")]
        model.pixel_ranges = [list(model.pixel_range) for _ in model.mean]
    if "pixel_ranges" in about:
        ends = [float(value) for value in about["pixel_ranges"].split(",")]
        model.pixel_ranges = [ends[first : first + 2] for first in range(0, len(ends), 2)]
    if "channels" in about:
        model.channels = [int(number) for number in about["channels"].split(",")]
    model.per_image = about.get("pixel_scaling") == "per-image"
    model.image_size = int(about.get("image_size", 0))
    model.resize = about.get("resize", "crop")
    model.load_state_dict(load_file(path), strict=True)
    return model.eval()
