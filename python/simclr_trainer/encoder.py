"""Hands an encoder to PyTorch. Nothing else in the package imports that."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from .commands import export
from .options import PathLike

if TYPE_CHECKING:
    from .networks import ResNet, VisionTransformer


def load_encoder(model: PathLike, **options: object) -> "ResNet | VisionTransformer":
    """Returns a torch.nn.Module in eval mode, from anything that `trainer export` reads.

    It maps images [N, C, H, W], normalised by its `mean` and `std`, to features. A file's head,
    such as a classifier with its `class_names`, becomes `head`, and with_head=True takes the head
    of a run. Keywords are the options of `export`.
    """
    try:
        from . import networks  # a link to ../simclr_model.py, whose contents the wheel has
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError("load_encoder needs PyTorch: pip install torch") from error

    options.setdefault("with_head", has_head(Path(model).expanduser()))
    with tempfile.TemporaryDirectory() as scratch:
        path = export(model, Path(scratch, "encoder.safetensors"), quiet=True, **options)
        return networks.load(path)


def has_head(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            return "proj_dim" in (file.metadata() or {})
    except (OSError, SafetensorError):  # a run or a checkpoint, or else export says what is wrong
        return False
