"""The recipes in configs/, and scripts/fetch-data against a server of the test's own."""

import hashlib
import io
import math
import os
import shutil
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import tomllib
from driver import SOURCE, losses, unavailable

RECIPES = sorted((SOURCE / "configs").glob("*.toml"))


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_takes_a_step(trainer, images, recipe):
    text = recipe.read_text()
    assert "# Source: " in text and "# Status: " in text
    assert recipe.name in (SOURCE / "docs/recipes.md").read_text()
    small = ["--width", 8, "--batch-size", 4, "--max-steps", 1]
    options = tomllib.loads(text)
    if options.get("arch") == "vit_small" or "--init dinov2" in text:
        small += ["--arch", "vit_small", "--heads", 1, "--depth", 2]
    if "objective" in options:
        small += ["--proj-hidden", 16, "--proj-dim", 8]
    trainer("--config", recipe, "--data", images, *small, "--out", "run")
    (loss,) = losses("run")
    assert 0 < loss < (100 if "objective" in options else 5 * math.log(7))


class Mirror(HTTPServer):
    """Serves one archive, of which it may send only a part."""

    def __init__(self, archive):
        super().__init__(("127.0.0.1", 0), Handler)
        self.archive = archive
        self.cut_at = None
        self.resumes = True
        self.starts = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        if self.path != "/cifar-10-binary.tar.gz":
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if mirror.resumes else 0
        mirror.starts.append(start)
        size = len(mirror.archive)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.send_header("Content-Length", str(size - start))
        self.end_headers()
        self.wfile.write(mirror.archive[start : mirror.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(trainer):
    """With a copy of the script, whose list has the sum of a small archive for CIFAR-10's."""
    if not shutil.which("curl"):
        unavailable("curl is not installed")
    records = np.random.default_rng(0).integers(0, 10, (6, 3073), np.uint8).tobytes()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("cifar-10-batches-bin/data_batch_1.bin")
        entry.size = len(records)
        archive.addfile(entry, io.BytesIO(records))
    shutil.copy(SOURCE / "scripts/fetch-data", ".")
    listed = (SOURCE / "scripts/datasets.txt").read_text()
    official = next(line.split()[1] for line in listed.splitlines() if line.startswith("cifar10 "))
    own = hashlib.md5(packed.getvalue()).hexdigest()
    Path("datasets.txt").write_text(listed.replace(official, own))
    with Mirror(packed.getvalue()) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fetch(mirror, *arguments, status=0):
    env = os.environ | {"DATA_MIRROR": f"http://127.0.0.1:{mirror.server_port}/", "no_proxy": "*"}
    done = subprocess.run(["./fetch-data", *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("resumes", [True, False])
def test_a_download_goes_on_where_it_was_cut_off(trainer, mirror, resumes):
    mirror.cut_at, mirror.resumes = 1000, resumes
    assert "run this again" in fetch(mirror, "cifar10", "-my data", status=2)
    mirror.cut_at = None
    fetch(mirror, "cifar10", "-my data")
    assert mirror.starts[-1] == (1000 if resumes else 0)
    assert os.listdir("-my data") == ["cifar-10-batches-bin"]
    assert "6 images" in trainer("inspect", "./-my data/cifar-10-batches-bin").stdout

    mirror.starts.clear()
    assert "already" in fetch(mirror, "cifar10", "-my data") and not mirror.starts


def test_a_wrong_archive_is_never_unpacked(mirror):
    right = mirror.archive
    mirror.archive = right + b"\0"
    assert "MD5" in fetch(mirror, "cifar10", status=2)
    assert "cannot download" in fetch(mirror, "stl10", status=2)
    assert "usage" in fetch(mirror, "mnist", status=2)
    assert os.listdir("data") == []

    own = Path("data/cifar-10-binary.tar.gz")
    own.write_bytes(mirror.archive)
    assert "MD5" in fetch(mirror, "cifar10", status=2)
    own.write_bytes(right)
    fetch(mirror, "cifar10")
    assert sorted(os.listdir("data")) == ["cifar-10-batches-bin", own.name]
