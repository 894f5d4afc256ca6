"""A checkpoint of format version 1, which every later release must open. Never make it anew.

It is step 2 of a real run on fixtures/format-1-images.npy. So that it compresses, the run began
with zeros in the 3x3 convolutions of stages 2 to 4, where they stay.
"""

import json
import lzma
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import SOURCE, assert_close, rows, tensors

FIXTURES = SOURCE / "tests/fixtures"
RATE = 0.01
RECIPE = ["--data", FIXTURES / "format-1-images.npy", "--width", 8, "--batch-size", 8]
RECIPE += ["--proj-dim", 8, "--proj-hidden", 16, "--optimizer", "adam", "--weight-decay", 0]
RECIPE += ["--lr", RATE, "--schedule", "constant", "--warmup-epochs", 0, "--epochs", 2]


@pytest.fixture
def checkpoint(trainer):
    path = Path("run/checkpoints/step-000000002.h5")
    path.parent.mkdir(parents=True)
    path.write_bytes(lzma.decompress((FIXTURES / "format-1.h5.xz").read_bytes()))
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 1
    return path


def test_it_opens_whole(trainer, checkpoint):
    result = trainer("inspect", checkpoint)
    assert "whole, at step 2 of 4" in result.stdout and result.stderr == ""


def test_it_exports_every_tensor(trainer, checkpoint):
    trainer("export", "--from", checkpoint, "--out", "model.safetensors", "--with-head")
    content = Path("model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    exported = {
        name: np.frombuffer(content[start:][slice(*entry["data_offsets"])], "<f4").reshape(
            entry["shape"]
        )
        for name, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") == "F32"
    }
    assert_close(exported, tensors("run"), 0)


def test_it_resumes_with_its_moments_and_its_count_of_updates(trainer, checkpoint):
    def state():
        groups = ("model", "optimizer/first_moment", "optimizer/second_moment")
        read = [tensors("run", group) for group in groups]
        return [
            np.concatenate([each[name].ravel() for name in read[1]]).astype(float) for each in read
        ]

    weights, first, second = state()
    assert np.count_nonzero(first) > 5000
    assert "from step 2" in trainer(*RECIPE, "--out", "run", "--max-steps", 3).stdout
    assert [row["step"] for row in rows("run")] == [3]

    # Adam's third update, for the gradient that the new first moment implies.
    new_weights, new_first, new_second = state()
    gradient = (new_first - 0.9 * first) / 0.1
    change = RATE * new_first / (1 - 0.9**3) / (np.sqrt(new_second / (1 - 0.999**3)) + 1e-8)
    assert_close(
        {"second moment": new_second, "change": weights - new_weights},
        {"second moment": 0.999 * second + 0.001 * gradient**2, "change": change},
        1e-4,
    )
