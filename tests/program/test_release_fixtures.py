"""Files that release 0.1.0 wrote, which every later release must open. Never make them anew.

fixtures/release-0.1.0.tar.xz holds them with their data, which is triangular ramps. All were
written by a build of commit 4e37212 on the CPU back end, with one thread.

- The exports come from a run of RECIPE on images.npy with --lr 0, and features.npy from `embed` on
  the same images. So that they compress, the run began with weights that repeat every 61 values.
- packed-8.h5 is a packed folder of PNGs in class folders. packed-16.h5 is a packed HDF5 file of
  dark images, with one image that has no label and two classes that have no image.
- Each of RUNS is a run of RECIPE that was stopped at step 2, with @FOLDER@ put for the folder in
  its config.toml. So that it compresses, it began with zeros in the blocks' 3x3 convolutions,
  where they stay.
- expected.json has the fingerprints that `inspect` printed, and the first four losses of the same
  runs when they were not stopped.
"""

import json
import re
import struct
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import SOURCE, assert_close, checkpoints, losses, require

RECIPE = ["--width", 8, "--proj-dim", 8, "--proj-hidden", 8, "--image-size", 8, "--batch-size", 4]
RECIPE += ["--mean", "0.5,0.45,0.4", "--std", "0.2,0.25,0.3", "--optimizer", "sgd", "--lr", 0.001]
RECIPE += ["--weight-decay", 0, "--schedule", "constant", "--warmup-epochs", 0, "--epochs", 3]
RECIPE += ["--log-every", 1]
EXPORTS = {"encoder.safetensors": [], "with-head.safetensors": ["--with-head"]}

# Each run's --data, and how the release read it. Inference would read each one otherwise.
RUNS = {
    "hounsfield": ["ct.npy"],  # floats of -1024 to 3071, as 0..65535
    "hot-pixel": ["hot.npy"],  # 12 bits and one pixel of 60000, as 0..65535
    "given-range": ["scans.npy", "--pixel-range", "0,16383"],  # 12 bits
    "matlab": ["cells.mat"],  # transposed
    "dropped-shard": ["shards"],  # source.h5 without target.h5
    "raw-bin": ["photos.bin"],  # interleaved rows, as STL-10
}

# For CPUs that round otherwise. Dark images amplify rounding, to some 3e-4 of the fourth loss;
# another reading of the data changes a loss by several per cent.
FEATURE_TOLERANCE = 1e-4
LOSS_TOLERANCE = 3e-3


@pytest.fixture
def expected(trainer):
    """Unpacks the fixtures into the test's folder."""
    with tarfile.open(SOURCE / "tests/fixtures/release-0.1.0.tar.xz") as archive:
        for member in archive:
            path, content = Path(member.name), archive.extractfile(member).read()
            if path.name == "config.toml":
                content = content.replace(b"@FOLDER@", bytes(Path.cwd()))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return json.loads(Path("expected.json").read_text())


def fingerprint(trainer, path):
    (found,) = re.findall(r"Fingerprint: (\S+)", trainer("inspect", path).stdout)
    return found


def read_export(path):
    """The metadata, and each tensor's type, shape and bytes."""
    content = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    metadata = header.pop("__metadata__")
    return metadata, {
        name: (entry["dtype"], entry["shape"], content[start:][slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def release_features():
    return dict(enumerate(np.load("features.npy")))


def read_packed(path):
    with h5py.File(path) as file:
        assert file.attrs["packed_format_version"] == 1
        return {name: file[name][()] for name in ["images", "labels", "class_names", "names"]}


@pytest.mark.usefixtures("expected")
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_keeps_every_tensor_when_exported_again(trainer, export):
    result = trainer("export", "--from", export, "--out", "again.safetensors", *EXPORTS[export])
    assert result.stderr == ""
    metadata, tensors = read_export(export)
    new_metadata, new_tensors = read_export("again.safetensors")
    assert "layer4.1.bn2.running_var" in tensors
    assert ("head.3.weight" in tensors) == bool(EXPORTS[export])
    assert new_tensors.keys() == tensors.keys()
    assert not [name for name in tensors if new_tensors[name] != tensors[name]]
    assert new_metadata.items() >= metadata.items()


@pytest.mark.usefixtures("expected")
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_the_same_features(trainer, export):
    trainer("embed", "--from", export, "--data", "images.npy", "--out", "new.npy")
    assert_close(dict(enumerate(np.load("new.npy"))), release_features(), FEATURE_TOLERANCE)


@pytest.mark.usefixtures("expected")
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_loads_into_pytorch(export):
    require("torch", "safetensors")
    import simclr_model
    import torch

    model = simclr_model.load(export)
    images = (np.load("images.npy") / 255 - model.mean) / model.std
    with torch.no_grad():
        features = model(torch.from_numpy(images).float().permute(0, 3, 1, 2))
        assert model.head(features).shape == (8, 8 if EXPORTS[export] else 64)
    assert_close(dict(enumerate(features.numpy())), release_features(), FEATURE_TOLERANCE)


@pytest.mark.parametrize("bits", [8, 16])
def test_a_packed_file_packs_again_to_the_same_content(trainer, expected, bits):
    packed = f"packed-{bits}.h5"
    trainer("pack", "--data", packed, "--out", "again.h5")
    content, again = read_packed(packed), read_packed("again.h5")
    assert content["images"].dtype == f"uint{bits}"
    for name, values in content.items():
        np.testing.assert_array_equal(again[name], values, name, strict=True)
    for path in (packed, "again.h5"):
        assert fingerprint(trainer, path) == expected["packed"][packed]


def assert_resumes_twice(trainer, expected, run, *arguments):
    """The second job starts from a checkpoint that this release wrote."""
    release = expected["runs"][run]
    assert fingerprint(trainer, run) == release["fingerprint"]
    for step in (3, 4):
        assert f"from step {step - 1}" in trainer(*arguments, "--max-steps", step).stdout
        assert checkpoints(run)[-1].name == f"step-{step:09}.h5"
        assert losses(run) == pytest.approx(release["losses"][:step], rel=LOSS_TOLERANCE)
        assert fingerprint(trainer, run) == release["fingerprint"]


@pytest.mark.parametrize("run", RUNS)
def test_the_same_command_resumes_with_the_same_reading(trainer, expected, run):
    assert_resumes_twice(trainer, expected, run, *RECIPE, "--data", *RUNS[run], "--out", run)


@pytest.mark.parametrize("run", RUNS)
def test_its_config_resumes_with_the_same_reading(trainer, expected, run):
    assert_resumes_twice(trainer, expected, run, "--config", f"{run}/config.toml")


def test_a_given_range_need_not_be_given_again(trainer, expected):
    run = "given-range"
    assert_resumes_twice(trainer, expected, run, *RECIPE, "--data", "scans.npy", "--out", run)


@pytest.mark.usefixtures("expected")
def test_other_images_are_still_refused(trainer):
    np.save("ct.npy", np.load("ct.npy")[::-1])
    message = trainer.refuses(*RECIPE, "--data", "ct.npy", "--out", "hounsfield")
    assert "other images" in message
    assert [path.name for path in checkpoints("hounsfield")] == ["step-000000002.h5"]
