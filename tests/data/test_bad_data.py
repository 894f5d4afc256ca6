"""Bad data ends in status 2 and one line that names the file, the cause and the cure."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from samples import encoded, noise, write, write_h5

IMAGES = noise(6, 8, 8, 3)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def tar():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.jpg"))
    return file.getvalue()


def zip_of_images():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.png", encoded(IMAGES[0]))
    return file.getvalue()


def huge_png():
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + encoded(IMAGES[0])[24:29]
    return (
        encoded(IMAGES[0])[:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + encoded(IMAGES[0])[33:]
    )


NPY = saved(np.save, IMAGES)
FILES = {
    # As long as whole CIFAR-10 records, which must not be taken for them.
    "train_X.bin": (bytes(3073 * 10), "cut short", "Download"),
    "unknown.bin": (bytes(5000), "not whole records", "Download"),
    "test_batch.bin": (bytes([200]) * 3073, "label 200", "Download"),
    "page.h5": ("\n<!DOCTYPE html><title>403</title>", "HTML", "Download"),
    "pointer.h5": ("version https://git-lfs.github.com/spec/v1\n", "LFS", "git lfs pull"),
    "empty.h5": ("", "empty", "Download"),
    "data_batch_1": (pickle.dumps({"data": IMAGES}, 2), "pickle", "binary version"),
    "set.tar": (tar(), "a.jpg: is empty", "Replace"),
    "set.tar.gz": (gzip.compress(tar()), "archive", "Unpack"),
    "set.zip": (zip_of_images(), "archive", "Unpack"),
    "scan.nrrd": (b"NRRD0004\ntype: short\n", "NRRD", "numpy.save"),
    "labels.csv": ("id,label\n", "text", "--labels"),
    "cut.npy": (NPY[:-1], "cut short", "Download"),
    "cut.npy.gz": (gzip.compress(NPY)[:-200], "cut short", "Download"),
    "cut.npz": (saved(np.savez, IMAGES)[:-30], "incomplete", "Download"),
    "objects.npy": (saved(np.save, np.array([{}, []], object)), "pickled objects", "Save"),
    "bands.npy": (saved(np.save, noise(2, 40, 40, 33)), "33 channels", "--channels"),
    "length.npz": (saved(np.savez, x=IMAGES, y=[0, 1]), "2 labels for 6", "--labels"),
    "nan.npy": (saved(np.save, np.where(IMAGES == 7, np.nan, 0.5)), "NaN", "nan_to_num"),
    "none.npy": (saved(np.save, IMAGES[:0]), "[0, 8, 8, 3]", "Check"),
    "claims-idx": (b"\0\0\x08\x03" + b"\x7f\xff\xff\xff" * 3, "cut short", "Download"),
    "huge.png": (huge_png(), "above the limit", "remove"),
}


@pytest.mark.parametrize("name", FILES)
def test_bad_file(reader, name):
    content, cause, cure = FILES[name]
    message = reader.refusal(write(reader / name, content))
    assert name in message and cause in message and cure in message


@pytest.mark.parametrize("name", ["data_batch_1", "set.tar.gz", "scan.nrrd"])
def test_a_folder_of_such_files(reader, name):
    content, cause, cure = FILES[name]
    message = reader.refusal(write(reader / "d" / name, content).parent)
    assert name in message and cause in message and cure in message


def test_wrong_paths_and_parts(reader):
    (reader / "d/train").mkdir(parents=True)
    assert "has no images" in reader.refusal(reader / "d")
    assert "Its folders are: train" in reader.refusal(reader / "d:test")
    assert "no such file" in reader.refusal(reader / "missing.h5")
    assert "no file matches" in reader.refusal(reader / "*.npy")
    path = write_h5(reader / "d.h5", {"x": IMAGES})
    assert "no part 'test'" in reader.refusal(f"{path}:test")
    assert "missing.csv" in reader.refusal(path, "--labels", reader / "missing.csv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (6, 8, 8, 3)}, "never written"),
        ({"shape": (2, 10**6, 10**6), "chunks": (1, 8, 8)}, "limit"),
        ({"shape": (10**11, 8, 8), "chunks": (1, 8, 8)}, "1 to 2000000000 images"),
        ({"shape": (1, 8, 8), "compression": 32001, "allow_unknown_filter": True}, "filter 32001"),
    ],
)
def test_bad_dataset(reader, options, cause):
    with h5py.File(reader / "d.h5", "w") as file:
        images = file.create_dataset("x", dtype=np.uint8, **options)
        if "compression" in options:
            images.id.write_direct_chunk((0, 0, 0), bytes(20))
    assert cause in reader.refusal(reader / "d.h5")


def test_damaged_hdf5(reader):
    path = write_h5(reader / "d.h5", {"x": IMAGES}, chunks=(1, 8, 8, 3), compression="gzip")
    with h5py.File(path) as file:
        at = file["x"].id.get_chunk_info(4).byte_offset + 50
    content = path.read_bytes()
    write(path, content[:at] + bytes(8) + content[at + 8 :])
    for limit in ["0", "1"]:
        assert "damaged" in reader.refusal(path, "--decode-limit", limit)
    assert "truncated" in reader.refusal(write(path, content[:-100]))


def test_a_nan_that_the_sample_missed(reader):
    stored = np.full((2000, 5, 5), 0.5, np.float32)
    stored[3, 1, 1] = np.nan
    assert "[3]: has NaN" in reader.refusal(write_h5(reader / "d.h5", {"x": stored}))


def test_a_file_packed_by_a_later_version(reader):
    reader.pack(write(reader / "d.npy", NPY))
    later = (reader / "packed.h5").rename(reader / "later.h5")
    with h5py.File(later, "r+") as file:
        file.attrs["packed_format_version"] = 99
    assert "format 99" in reader.refusal(later)


@pytest.mark.parametrize("seed", range(40))
def test_random_damage_is_read_or_refused(reader, seed):
    random = np.random.default_rng(seed)
    whole = [
        saved(np.save, np.asfortranarray(IMAGES)),
        saved(np.savez, x=IMAGES[:1], y=["a"]),
        saved(np.savez_compressed, IMAGES),
        encoded(IMAGES[0], "JPEG"),
        encoded(IMAGES[0]),
    ]
    content = bytearray(whole[seed % len(whole)])
    for at in random.integers(0, 200, random.integers(1, 4)):
        content[at] = random.integers(256)
    result = reader.run_pack(write(reader / "damaged", bytes(content)))
    assert result.returncode == 0 or (result.returncode == 2 and "damaged" in result.stderr)
