"""Values that HDF5 lacks, or takes from other files, are never read as zeros in silence."""

import h5py
import numpy as np
from samples import assert_same, noise, write_h5

IMAGES = noise(11, 6, 7, 3)


def test_chunks_that_were_never_written_are_warned_about(reader):
    with h5py.File(reader / "d.h5", "w") as file:
        file.create_dataset("x", IMAGES.shape, np.uint8, chunks=(1, 6, 7, 3))
    assert "sampled images are zeros" in reader.inspect(reader / "d.h5")
    with h5py.File(reader / "d.h5", "r+") as file:
        file["x"][5] = IMAGES[5]
    assert "zeros" not in reader.inspect(reader / "d.h5")


def test_a_virtual_dataset_needs_all_its_files(reader):
    (reader / "set").mkdir()
    layout = h5py.VirtualLayout(IMAGES.shape, np.uint8)
    for name, rows in [("a.h5", slice(0, 4)), ("b.h5", slice(4, 11))]:
        write_h5(reader / "set" / name, {"x": IMAGES[rows]})
        layout[rows] = h5py.VirtualSource(name, "x", IMAGES[rows].shape)
    with h5py.File(reader / "set/all.h5", "w") as file:
        file.create_virtual_dataset("images", layout)
    assert_same(reader.pack(reader / "set/all.h5").images, IMAGES)
    (reader / "set/b.h5").unlink()
    assert "b.h5, which is missing" in reader.refusal(reader / "set/all.h5")
