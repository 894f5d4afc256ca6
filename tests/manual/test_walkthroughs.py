"""The walk-throughs of docs/scientific-images.md, on files from pydicom and tifffile."""

from driver import require

require("pydicom", "tifffile", "safetensors", "PIL")

import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from driver import MPI_ENVIRONMENT, SOURCE, pictures, rows, tensors
from manual_pages import blocks, commands, furnish, run
from PIL import Image
from safetensors import safe_open

PAGE = SOURCE / "docs/scientific-images.md"
DICOM, TIFF = (commands(text) for language, text in blocks(PAGE) if language == "sh")


@pytest.fixture
def follow(trainer):
    environment = {name: value for name, value in os.environ.items() if "SLURM" not in name}
    environment |= MPI_ENVIRONMENT | {"PATH": furnish(Path.cwd())}

    def outputs(lines):
        assert len(lines) == 3
        return [run(command, environment) for command in lines]

    return outputs


def test_dicom_scans_with_a_table_of_patients_and_folds(follow):
    table = ["patient_id,image_id,name,cancer,fold"]
    for number, picture in enumerate(pictures(36, 90, 70, channels=1)):
        patient, cancer = 10000 + number // 2, number // 2 % 2
        scan = pydicom.Dataset()
        scan.SOPClassUID = pydicom.uid.DigitalMammographyXRayImageStorageForPresentation
        scan.PatientName = "Private^Name"
        pixels = picture[..., 0].astype(np.uint16) * 100 + 40000 * cancer
        scan.set_pixel_data(pixels, "MONOCHROME2", 16)
        path = Path(f"mammo/images/{patient}/{number}.dcm")
        path.parent.mkdir(parents=True, exist_ok=True)
        scan.save_as(path, enforce_file_format=True)
        table.append(f"{patient},{number},Private,{cancer},{patient % 3}")
    Path("mammo/train.csv").write_text("\n".join(table))

    trained, evaluated, _ = outputs = follow(DICOM)
    assert "Data: 24 images, 70x90, 1 channel, 16-bit" in trained
    assert "Test data: 12 images" in evaluated and "padded images" in evaluated
    assert "100.0" in evaluated
    with safe_open("mammo.safetensors", "np") as file:
        assert file.get_tensor("conv1.weight").shape[1] == 1
        assert file.metadata()["resize"] == "pad" and float(file.metadata()["mean"]) > 0.4
    written = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert not any(
        b"Private" in path.read_bytes() for path in [*written, Path("mammo.safetensors")]
    )
    assert "Private" not in "".join(outputs)


def test_13_band_tiff_tiles_in_class_folders(follow):
    gains = np.geomspace(2, 200, 13).astype(np.uint16)
    for number, picture in enumerate(pictures(24, 64, channels=13)):
        split, label = "val" if number % 3 == 0 else "train", ["forest", "river"][number % 2]
        path = Path(f"tiles/{split}/{label}/{number:04}.tif")
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, picture * gains, photometric="minisblack", planarconfig="contig")

    _, trained, evaluated = follow(TIFF)
    assert Image.open("bands.png").width == 13 * 66 + 2
    assert "Data: 16 images, 64x64, 13 channels, 16-bit, 2 classes" in trained
    assert "channel 0: from " in trained and "channel 12: from 0 to 65535" in trained
    assert tensors("runs/tiles")["conv1.weight"].shape[1] == 13
    assert "knn_top1" in rows("runs/tiles")[-1]
    assert "Test data: 8 images, 64x64, 13 channels" in evaluated
