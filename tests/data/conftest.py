"""The readers are seen through `pack`, which writes out exactly what they read."""

from pathlib import Path
from types import SimpleNamespace

import h5py
import pytest


class Reader:
    """`reader / name` is a path in the test's own folder."""

    folder = Path()

    def __init__(self, trainer):
        self.trainer = trainer

    def __truediv__(self, name):
        return self.folder / name

    def run_pack(self, data, *options, status=None):
        return self.trainer("pack", "--data", data, "--out", "packed.h5", *options, status=status)

    def pack(self, data, *options):
        result = self.run_pack(data, *options, status=0)
        with h5py.File("packed.h5") as file:
            texts = {
                name: list(file[name].asstr()) if name in file else None
                for name in ["class_names", "names"]
            }
            labels = file["labels"][:] if "labels" in file else None
            log = result.stdout + result.stderr
            return SimpleNamespace(images=file["images"][:], labels=labels, log=log, **texts)

    def refusal(self, data, *options):
        message = self.trainer.refuses("pack", "--data", data, "--out", "refused.h5", *options)
        assert not list(self.folder.glob("refused*"))
        return message

    def inspect(self, path, *options):
        result = self.trainer("inspect", path, *options)
        return result.stdout + result.stderr


@pytest.fixture
def reader(trainer):
    return Reader(trainer)
