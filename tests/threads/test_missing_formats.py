"""The build of scripts/test-threads has no optional format, and must name what each one needs."""

import tarfile
from pathlib import Path

import pytest
from driver import pictures
from PIL import Image


def write_photos(count):
    Path("photos").mkdir()
    for number, pixels in enumerate(pictures(count, 8)):
        Image.fromarray(pixels).save(f"photos/{number}.png")


@pytest.mark.parametrize(
    ("extension", "library"), [("webp", "libwebp"), ("tif", "libtiff"), ("dcm", "DCMTK")]
)
def test_an_image_names_its_library_and_is_never_replaced(trainer, extension, library):
    write_photos(20)
    path = Path(f"photos/other.{extension}")
    if extension == "dcm":
        path.write_bytes(bytes(128) + b"DICM\2\0" + bytes(99))
    else:
        Image.fromarray(pictures(1, 8)[0]).save(path)
    for data in (path, "photos"):
        message = trainer.refuses("pack", "--data", data, "--max-unreadable", 5, "--out", "a.h5")
        assert str(path) in message and library in message and "scripts/setup" in message


def test_a_tar_shard_names_its_library(trainer):
    write_photos(2)
    with tarfile.open("shard.tar", "w") as archive:
        archive.add("photos")
    assert "libarchive" in trainer.refuses("pack", "--data", "shard.tar", "--out", "a.h5")
