"""The manual's blocks of code, and a folder of tiny data in which they run as they are written."""

import ast
import os
import re
import subprocess
import tarfile
from pathlib import Path

import h5py
import numpy as np
from driver import BUILD, SOURCE, pictures, require
from PIL import Image

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]

# Stands in for the program, and cuts every job down to size. Later options win.
SMALL_TRAINER = """\
#!/bin/sh
small="--device cpu --threads 1"
case $1 in
  compare | export | inspect | pack) small= ;;
  doctor | embed | eval | predict) ;;
  preview) small="$small --batch-size 8" ;;
  *)
    small="$small --batch-size 8 --max-steps 1 --image-size 64 --width {width}"
    case $* in *vit_* | *dinov2*) small="$small --heads 1 --depth 1 --prototypes 64" ;; esac
    ;;
esac
exec '{program}' "$@" $small
"""


def blocks(page):
    """Each fenced block, as its language and its text."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)


def commands(text):
    lines = re.sub(r"\s*\\\n\s*", " ", text).splitlines()
    return [re.sub(r"\s+# .*", "", line) for line in lines if line.strip()]


def write_small_trainer(path, width=8):
    path.write_text(SMALL_TRAINER.format(program=BUILD / "trainer", width=width))
    path.chmod(0o755)


def write_data(folder):
    """Everything that the manual names, with ten or twenty images per split."""
    labels = np.arange(10, dtype=np.uint8) % 2
    stl, cifar = folder / "stl10_binary", folder / "cifar"
    stl.mkdir()
    for seed, split in enumerate(["train", "test", "unlabeled"]):
        pictures(10, 96, seed=seed).transpose(0, 3, 2, 1).copy().tofile(stl / f"{split}_X.bin")
        if split != "unlabeled":
            (labels + 1).tofile(stl / f"{split}_y.bin")
    cifar.mkdir()
    for seed, name in enumerate(["data_batch_1", "test_batch"]):
        planes = pictures(10, 32, seed=seed).transpose(0, 3, 1, 2).reshape(10, -1)
        np.column_stack([labels, planes]).tofile(cifar / f"{name}.bin")
    (folder / "data").mkdir()
    (folder / "data/cifar-10-batches-bin").symlink_to(cifar)
    for number, pixels in enumerate(pictures(10, 70, 80)):
        path = folder / f"photos/train/{labels[number]}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    with h5py.File(folder / "scans.h5", "w") as file:
        file["images"] = pictures(10, 64)[..., 0]
    write_table_and_shards(folder)
    write_medmnist(folder / "breastmnist.npz")


def write_medmnist(path):
    arrays = {}
    for seed, split in enumerate(["train", "val", "test"], 3):
        arrays[f"{split}_images"] = pictures(20, 28, seed=seed)[..., 0]
        arrays[f"{split}_labels"] = np.arange(20, dtype=np.uint8)[:, None] % 2
    np.savez_compressed(path, **arrays)


def write_table_and_shards(folder):
    rows = ["patient_id,image_id,cancer,fold\n"]
    (folder / "shards").mkdir()
    for number, pixels in enumerate(pictures(30, 64)):
        path = folder / f"train_images/{number // 2}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        rows.append(f"{number // 2},{number},{number % 2},{number // 10}\n")
        name = ["val-000", "train-000", "train-001"][number // 10]
        with tarfile.open(folder / f"shards/{name}.tar", "a") as shard:
            shard.add(path, path.name)
    (folder / "train.csv").write_text("".join(rows))


def furnish(folder, width=8):
    """Makes `folder` look like a checkout with data in it, and returns the PATH to use there."""
    for name in ("configs", "scripts", "slurm"):
        (folder / name).symlink_to(SOURCE / name)
    (folder / "build").mkdir()
    write_small_trainer(folder / "build/trainer", width)
    write_data(folder)
    return f"{Path(folder, 'build').absolute()}:{os.environ['PATH']}"


def run(command, environment):
    done = subprocess.run(
        ["bash", "-c", command],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_python(text, names):
    """As in a notebook, a page's blocks share their `names`."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            require(*(alias.name.partition(".")[0] for alias in node.names))
        elif isinstance(node, ast.ImportFrom):
            require(node.module.partition(".")[0])
    if "load_encoder" in text:
        require("torch", "safetensors")
    exec(compile(tree, "a block of the manual", "exec"), names)
