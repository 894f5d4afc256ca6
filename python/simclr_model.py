"""Loads a file from `trainer export` into PyTorch: a ResNet or a ViT of any size.

    from simclr_model import load
    model = load("encoder.safetensors")   # in eval mode; needs torch and safetensors
    features = model(images)              # [N, C, H, W], normalised by model.mean and model.std

`model.pixel_range` is the stored values that were 0 and 1 in training, where the file says
and the channels share them; `model.pixel_ranges` has such a pair for each channel.
`model.per_image` says that each image was stretched between its own extremes instead.
`model.channels` is the stored channels that were chosen, in order, or None for plain RGB.
`model.resize` ("crop", "pad" or "squash") is how whole images became `model.image_size` square.
A file exported --with-head also gives `model.head`. So does a classifier, and
`model.class_names` then names the columns of `model.head(features)`.
"""

import json
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

STAGES = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}


class Encoder(nn.Module):
    """What `load` sets on a network of either kind."""

    features: int

    def __init__(self, in_chans: int) -> None:
        super().__init__()
        self.mean = [0.0] * in_chans
        self.std = [1.0] * in_chans
        self.pixel_range: list[float] | None = None
        self.pixel_ranges: list[list[float]] | None = None
        self.channels: list[int] | None = None
        self.per_image = False
        self.resize = "crop"
        self.image_size = 0
        self.class_names: list[str] | None = None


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


class ResNet(Encoder):
    def __init__(
        self, arch: str, width: int = 64, stem: str = "imagenet", in_chans: int = 3
    ) -> None:
        super().__init__(in_chans)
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

    def forward(self, images: Tensor) -> Tensor:
        x: Tensor = self.maxpool(self.bn1(self.conv1(images)).relu_())
        for stage in range(1, 5):
            x = getattr(self, f"layer{stage}")(x)
        return x.mean((2, 3))


class LayerScale(nn.Module):
    def __init__(self, width: int, first_value: float) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full([width], first_value))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class VitBlock(nn.Module):
    """timm's Block, under its names."""

    def __init__(self, width: int, heads: int, mlp_dim: int, scale: float, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.ls1 = LayerScale(width, scale) if scale else nn.Identity()
        self.norm2 = nn.LayerNorm(width, eps)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, mlp_dim), "fc2": nn.Linear(mlp_dim, width)}
        )
        self.ls2 = LayerScale(width, scale) if scale else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.attn["qkv"](self.norm1(x)).unflatten(2, (3, self.heads, -1))
        attended = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        x = x + self.ls1(self.attn["proj"](attended.transpose(1, 2).flatten(2)))
        hidden = functional.gelu(self.mlp["fc1"](self.norm2(x)))
        out: Tensor = x + self.ls2(self.mlp["fc2"](hidden))
        return out


class VisionTransformer(Encoder):
    """timm's, under its names. It takes images of any size that the patch size divides.

    The arguments are the trainer's options of the same names.
    """

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        mlp_dim: int,
        patch_size: int,
        position_grid: int,
        in_chans: int = 3,
        registers: int = 0,
        layer_scale: float = 0,
        norm_eps: float = 1e-6,
        pool: str = "token",
        positions: str = "all",
        position_resize: str = "antialias",
    ) -> None:
        super().__init__(in_chans)
        self.features = width
        self.grid, self.position_resize, self.pool = position_grid, position_resize, pool
        self.prefix = 1 + registers
        self.placed_prefix = self.prefix if positions == "all" else 0
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.reg_token = nn.Parameter(torch.zeros(1, registers, width)) if registers else None
        count = self.placed_prefix + position_grid**2
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, count, width))
        self.patch_embed = nn.ModuleDict(
            {"proj": nn.Conv2d(in_chans, width, patch_size, patch_size)}
        )
        self.blocks = nn.Sequential(
            *(VitBlock(width, heads, mlp_dim, layer_scale, norm_eps) for _ in range(depth))
        )
        self.norm = nn.LayerNorm(width, norm_eps) if pool == "token" else nn.Identity()
        self.fc_norm = nn.Identity() if pool == "token" else nn.LayerNorm(width, norm_eps)
        self.head: nn.Module = nn.Identity()

    def patch_positions(self, rows: int, columns: int) -> Tensor:
        """As [1, width, rows, columns]."""
        learned = self.pos_embed[:, self.placed_prefix :].mT.reshape(1, -1, self.grid, self.grid)
        if rows == columns == self.grid:
            return learned
        if self.position_resize == "dino":
            scales = (rows + 0.1) / self.grid, (columns + 0.1) / self.grid
            return functional.interpolate(learned, scale_factor=scales, mode="bicubic")
        antialias = self.position_resize == "antialias"
        return functional.interpolate(learned, (rows, columns), mode="bicubic", antialias=antialias)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embed["proj"](images)
        patches = (patches + self.patch_positions(*patches.shape[2:])).flatten(2).mT
        prefix: Tensor = self.cls_token
        if self.reg_token is not None:
            prefix = torch.cat([prefix, self.reg_token], 1)
        if self.placed_prefix:
            prefix = prefix + self.pos_embed[:, : self.prefix]
        x = self.norm(self.blocks(torch.cat([prefix.expand(len(images), -1, -1), patches], 1)))
        features: Tensor = self.fc_norm(
            x[:, 0] if self.pool == "token" else x[:, self.prefix :].mean(1)
        )
        return features


class LinearRelu(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return torch.relu(super().forward(input))


class LinearNorm(nn.Linear):
    def __init__(self, features: int, size: int) -> None:
        super().__init__(features, size, bias=False)
        self.norm = nn.BatchNorm1d(size, affine=False)

    def forward(self, input: Tensor) -> Tensor:
        out: Tensor = self.norm(super().forward(input))
        return out


def make_head(
    kind: str,
    features: int,
    hidden: int,
    size: int,
    layers: int = 2,
    activation: str = "bn-relu",
    ending: str = "bias",
) -> nn.Module:
    if kind != "mlp":
        if ending == "bn":
            return LinearNorm(features, size)
        return (LinearRelu if kind == "linear-relu" else nn.Linear)(
            features, size, bias=ending == "bias"
        )
    head = nn.Sequential()
    for inputs in [features] + [hidden] * (layers - 2):
        head.append(nn.Linear(inputs, hidden, bias=activation == "gelu"))
        if activation != "gelu":
            head.append(nn.BatchNorm1d(hidden))
        head.append(nn.GELU() if activation == "gelu" else nn.ReLU())
    head.append(nn.Linear(hidden, size, bias=ending == "bias"))
    return head.append(nn.BatchNorm1d(size, affine=False)) if ending == "bn" else head


def make_encoder(about: dict[str, str]) -> ResNet | VisionTransformer:
    """From an export's metadata."""
    in_chans = int(about.get("in_chans", 3))
    if "stem" in about:
        return ResNet(about["arch"], int(about["width"]), about["stem"], in_chans)
    return VisionTransformer(
        width=int(about["width"]),
        depth=int(about["depth"]),
        heads=int(about["heads"]),
        mlp_dim=int(about["mlp_dim"]),
        patch_size=int(about["patch_size"]),
        position_grid=int(about["position_grid"]),
        in_chans=in_chans,
        registers=int(about["registers"]),
        layer_scale=float(about["layer_scale"]),
        norm_eps=float(about["norm_eps"]),
        pool=about["pool"],
        positions=about["positions"],
        position_resize=about["position_resize"],
    )


def load(path: str | Path) -> ResNet | VisionTransformer:
    # Here, so that the model itself needs only PyTorch.
    from safetensors import safe_open
    from safetensors.torch import load_file

    with safe_open(path, "pt") as file:
        about = file.metadata()
    model = make_encoder(about)
    if "head" in about:
        hidden, size = int(about["proj_hidden"]), int(about["proj_dim"])
        layers = int(about.get("head_layers", 2))
        style = about.get("head_activation", "bn-relu"), about.get("head_ending", "bias")
        model.head = make_head(about["head"], model.features, hidden, size, layers, *style)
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
    if "class_names" in about:
        model.class_names = json.loads(about["class_names"])
    model.per_image = about.get("pixel_scaling") == "per-image"
    model.image_size = int(about.get("image_size", 0))
    model.resize = about.get("resize", "crop")
    model.load_state_dict(load_file(path), strict=True)
    return model.eval()
