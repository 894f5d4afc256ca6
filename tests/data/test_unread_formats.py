"""A sound file of a kind that is not read is named, and a damaged .npz is not read."""

import gzip
import io
import shutil
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import assert_same, encoded, noise, write, write_h5

IMAGES = noise(9, 8, 8, 3)
LABELS = np.arange(9) % 3


def assert_named(message, name):
    assert name in message
    assert not any(word in message.lower() for word in ["damaged", "download", "copy the file"])


def at(offset, signature):
    return bytes([1] * offset) + signature + bytes(600)


FORMATS = {
    "a.bmp": (encoded(IMAGES[0], "BMP"), "BMP"),
    "a.ppm": (encoded(IMAGES[0], "PPM"), "PNM"),
    "a.pgm": (b"P2\n# plain\n2 1\n255\n3 4\n", "PNM"),
    "a.jp2": (b"\0\0\0\x0cjP  \r\n\x87\n" + bytes(40), "JPEG 2000"),
    "a.jxl": (at(0, b"\xff\x0a"), "JPEG XL"),
    "a.heic": (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
    "a.mp4": (b"\0\0\0\x18ftypisom" + bytes(40), "video"),
    "a.nii.gz": (gzip.compress(at(344, b"n+1\0")), "NIfTI"),
    "a.nrrd": (b"NRRD0004\ntype: short\n", "NRRD"),
    "a.fits": (b"SIMPLE  =                    T".ljust(2880), "FITS"),
    "a.mrc": (at(208, b"MAP DD"), "MRC"),
    "a.nc": (at(0, b"CDF\x02"), "netCDF"),
    "data.mdb": (at(16, struct.pack("<I", 0xBEEFC0DE)), "LMDB"),
    ".zarray": (b'{"zarr_format": 2}', "Zarr"),
    "a.tfrecord": (bytes(8) + bytes.fromhex("29039807d8ea82a2"), "TFRecord"),
    "a.arrow": (at(0, b"ARROW1"), "Arrow"),
    "a.safetensors": (struct.pack("<Q", 8) + b'{"a":{}}', "safetensors"),
    "a.pt": (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "PyTorch"),
    "a.xml": (b'<?xml version="1.0"?><annotation/>', "is XML"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats(reader, name):
    content, kind = FORMATS[name]
    assert_named(reader.refusal(write(reader / name, content)), kind)


def test_data_that_begins_like_another_format(reader):
    records = noise(2, 3 * 96 * 96)
    records[0, :2] = 0xFF, 0x0A
    assert len(reader.pack(write(reader / "train_X.bin", records.tobytes())).images) == 2
    for classes in ["BMW\nAudi\nFiat\n", "P1\nP2\nP3\n"]:
        labels = write(reader / "y.txt", classes * 3)
        assert (
            len(reader.pack(write_h5("d.h5", {"x": IMAGES}), "--labels", labels).class_names) == 3
        )


@pytest.mark.parametrize(
    ("marker", "bits", "kind"),
    [(0xCB, 8, "lossless"), (0xC1, 12, "12-bit"), (0xC5, 8, "hierarchical"), (0xF7, 8, "JPEG-LS")],
)
def test_other_kinds_of_jpeg(reader, marker, bits, kind):
    content = bytearray(encoded(IMAGES[0], "JPEG"))
    frame = content.index(b"\xff\xc0")
    content[frame + 1], content[frame + 4] = marker, bits
    assert_named(reader.refusal(write(reader / "d/a.jpg", bytes(content)).parent), kind)


@pytest.mark.parametrize(
    ("dtype", "kind"), [("c8", "complex"), ("u1,u1", "records"), ("M8[s]", "dates")]
)
def test_other_types(reader, dtype, kind):
    values = np.zeros((9, 8, 8), dtype)
    np.save("d.npy", values)
    np.savez("d.npz", x=values)
    for path in ["d.npy", "d.npz"] + ([] if kind == "dates" else [write_h5("d.h5", {"x": values})]):
        assert_named(reader.refusal(path), kind)


@pytest.mark.parametrize("matlab_class", ["char", "categorical"])
def test_matlab_text_is_not_numbers(reader, matlab_class):
    with h5py.File("d.mat", "w") as file:
        file["x"] = IMAGES.astype("u2")
        file["x"].attrs["MATLAB_class"] = np.bytes_(matlab_class)
    assert "MATLAB" in reader.refusal("d.mat")


def test_an_array_in_a_newer_hdf5_format(reader):
    """Its layout message gets a version that no release has yet."""
    for name, arrays in [("alone.h5", {}), ("d.h5", {"x": IMAGES})]:
        with h5py.File(write_h5(name, arrays), "r+") as file:
            file["later"] = IMAGES
            layout = struct.pack("<BBQ", 3, 1, file["later"].id.get_offset())
        write(Path(name), Path(name).read_bytes().replace(layout, b"\x09" + layout[1:]))
    assert_named(reader.refusal("alone.h5"), "libver")
    assert_named(reader.refusal("d.h5:later"), "libver")
    packed = reader.pack("d.h5")
    assert_same(packed.images, IMAGES)
    assert "later: is left out" in packed.log


@pytest.mark.parametrize(
    ("name", "options", "first", "kind"),
    [
        ("d%d.h5", {"driver": "family", "memb_size": 2048}, "d0.h5", "family"),
        ("d", {"driver": "split"}, "d-m.h5", "split"),
    ],
)
def test_hdf5_in_several_files(reader, name, options, first, kind):
    with h5py.File(name, "w", **options) as file:
        file["x"] = IMAGES
    assert_named(reader.refusal(first), kind)


def test_hdf5_that_its_writer_has_not_closed(reader):
    with h5py.File("live.h5", "w", libver=("v110", "v110")) as file:
        file.create_dataset("x", data=IMAGES, maxshape=(None, 8, 8, 3))
        file.swmr_mode = True
        file.flush()
        shutil.copy("live.h5", "d.h5")
    assert "never closed" in reader.run_pack("d.h5").stderr
    assert "never closed" not in reader.pack("live.h5").log


@pytest.mark.parametrize(("field", "value", "kind"), [(10, 98, "PPMd"), (8, 1, "encrypted")])
def test_zip_members_that_libzip_cannot_read(reader, field, value, kind):
    np.savez("d.npz", x=IMAGES)
    content = bytearray(Path("d.npz").read_bytes())
    content[field - 2] = content[content.rindex(b"PK\1\2") + field] = value
    assert_named(reader.refusal(write(reader / "d.npz", bytes(content))), kind)


def flip(path, found):
    content = bytearray(Path(path).read_bytes())
    content[content.index(found) + len(found) // 2] ^= 1
    return write(Path(path), bytes(content))


@pytest.mark.parametrize("limit", [0, 1])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("member", ["x", "y"])
def test_a_flipped_bit_in_a_stored_member(reader, member, order, limit):
    arrays = {"x": np.asarray(IMAGES, order=order), "y": LABELS}
    np.savez("d.npz", **arrays)
    assert_same(reader.pack("d.npz", "--decode-limit", limit).images, IMAGES)
    flip("d.npz", arrays[member].tobytes(order))
    message = reader.refusal("d.npz", "--decode-limit", limit)
    assert f"d.npz:{member}" in message and "CRC" in message


def test_a_member_that_is_too_large_to_check_first(reader):
    np.savez("d.npz", x=IMAGES)
    assert "checksum" in reader.inspect("d.npz", "--decode-limit", 0)
    assert "checksum" not in reader.inspect("d.npz")


@pytest.mark.parametrize("limit", [0, 1])
def test_bytes_after_the_values_are_checked_too(reader, limit):
    saved = io.BytesIO()
    np.save(saved, IMAGES)
    with zipfile.ZipFile("d.npz", "w") as archive:
        archive.writestr("x.npy", saved.getvalue() + b"trailer")
    assert_same(reader.pack("d.npz", "--decode-limit", limit).images, IMAGES)
    assert "CRC" in reader.refusal(flip("d.npz", b"trailer"), "--decode-limit", limit)
