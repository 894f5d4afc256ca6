"""timm's ViT and the heads in float64, from a checkpoint whose tensors are all made to matter."""

import os
from pathlib import Path

import h5py
import numpy as np
import simclr_model
import timm
import tomllib
import torch
from driver import checkpoints, tensors

torch.set_num_threads(1)

TINY_VIT = ["--arch", "vit_tiny", "--width", 32, "--heads", 2, "--depth", 2, "--patch-size", 4]


def recorded(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


def perturb(run):
    """A new network has zeros and ones in many places, and a teacher that equals it."""
    random = np.random.default_rng(0)
    path = checkpoints(run)[-1]
    with h5py.File(path) as old, h5py.File("perturbed.h5", "w") as new:
        new.attrs.update(old.attrs)
        for name in old:
            old.copy(name, new)
        for group in sorted({"model", "teacher"} & new.keys()):
            for name, values in new[group].items():
                is_matrix = name.endswith("weight") and values.ndim > 1
                spread = 0.7 / np.sqrt(values[0].size) if is_matrix else 0.1
                values[...] += random.normal(0, spread, values.shape).astype(np.float32)
    os.replace("perturbed.h5", path)


def starting_point(trainer, options, run):
    """Leaves `run` at step 0. Returns the first step's views, each group as [V, B, C, H, W]."""
    trainer(*options, "--max-steps", 0, "--out", run)
    perturb(run)
    trainer("preview", *options, "--out", "views.h5")
    with h5py.File("views.h5") as file:
        groups = [file[name][()] for name in ("views", "local_views") if name in file]
    return [torch.from_numpy(group).permute(0, 1, 4, 2, 3).double() for group in groups]


def timm_vit(options, state):
    width = state["cls_token"].shape[-1]
    grid = options.get("position-grid", options["image-size"] // options["patch-size"])
    return timm.models.VisionTransformer(
        img_size=grid * options["patch-size"],
        patch_size=options["patch-size"],
        in_chans=state["patch_embed.proj.weight"].shape[1],
        num_classes=0,
        global_pool=options["pool"],
        embed_dim=width,
        depth=options["depth"],
        num_heads=options.get("heads", width // 64),
        mlp_ratio=options.get("mlp-dim", 4 * width) / width,
        init_values=options["layer-scale"] or None,
        reg_tokens=options["registers"],
        no_embed_class=options["positions"] == "patches",
        dynamic_img_size=True,
    )


# The activation and the ending of each objective's projector, as its authors have them.
HEADS = {
    "mocov3": ("bn-relu", "bn"),
    "byol": ("bn-relu", "none"),
    "vicreg": ("bn-relu", "none"),
    "barlow": ("bn-relu", "none"),
    "dino": ("gelu", "bias"),
}


class Network(torch.nn.Module):
    """A run's student ("model") or its "teacher", in training mode."""

    def __init__(self, run, group="model"):
        super().__init__()
        options = recorded(run)
        state = {name: torch.from_numpy(values) for name, values in tensors(run, group).items()}
        objective = options.get("objective", "simclr")
        is_vit = options["arch"].startswith("vit")
        if is_vit:
            self.encoder = timm_vit(options, state)
        else:
            self.encoder = simclr_model.ResNet(options["arch"], options["width"], options["stem"])
        features = self.encoder.num_features if is_vit else self.encoder.features
        size = options["proj-dim"]
        sizes = features, options["proj-hidden"], size, options.get("head-layers", 2)
        self.head = simclr_model.make_head(options["head"], *sizes, *HEADS.get(objective, ()))
        self.predictor = torch.nn.Identity()
        if group == "model" and objective in ("byol", "mocov3"):
            ending = "bn" if objective == "mocov3" and is_vit else "none"
            self.predictor = simclr_model.make_head(
                "mlp", size, options["pred-hidden"], size, ending=ending
            )
        if objective == "dino":
            self.prototypes = torch.nn.Linear(size, options["prototypes"], bias=False)
            self.center = state.pop("prototypes.center").double()
        own = ("head.", "predictor.", "prototypes.")
        state = {name if name.startswith(own) else f"encoder.{name}": state[name] for name in state}
        self.load_state_dict(state)
        self.double()

    def forward(self, views, micro_batch=0):
        """From [V, B, C, H, W] to [V, B, D]. Batch norm sees each micro-batch on its own."""
        pieces = views.split(micro_batch or views.shape[1], dim=1)
        outputs = [self.predictor(self.head(self.encoder(each.flatten(0, 1)))) for each in pieces]
        return torch.cat([each.unflatten(0, (len(views), -1)) for each in outputs], dim=1)

    def named(self, pairs):
        return {name.removeprefix("encoder."): value.detach().numpy() for name, value in pairs}

    def weights(self):
        return self.named(self.named_parameters())

    def gradients(self):
        return self.named((name, each.grad) for name, each in self.named_parameters())

    def running(self):
        return self.named(pair for pair in self.named_buffers() if "running" in pair[0])


def without_void(got, want):
    """A bias before a batch norm has no gradient, so both programs have only rounding there."""
    scale = max(np.abs(values).max() for values in want.values())
    void = [name for name, values in want.items() if np.abs(values).max() < 1e-9 * scale]
    assert all(name.endswith("bias") and np.abs(got[name]).max() < 1e-4 * scale for name in void)
    return [{name: each[name] for name in each if name not in void} for each in (got, want)]
