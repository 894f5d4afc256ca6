"""Values that HDF5 lacks, or takes from other files, are never read as zeros in silence."""

import fcntl
import os
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
from samples import assert_same, encoded, noise, write, write_h5

IMAGES = noise(12, 6, 7, 3)
ROW = IMAGES.shape[1:]
LABELS = np.arange(12) % 3
UNLIMITED = h5py.h5s.UNLIMITED


def write_virtual(path, parts, shape=IMAGES.shape, dtype=np.uint8, name="images"):
    """`parts` pairs the virtual array's rows with the source that they come from."""
    layout = h5py.VirtualLayout(shape, dtype)
    for rows, source in parts:
        layout[rows] = source
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout)
    return path


def write_thirds(folder="set", beside=None):
    """all.h5, over a.h5, b.h5 and c.h5."""
    for place in [folder, beside or folder]:
        Path(place).mkdir(exist_ok=True, parents=True)
    parts = []
    for i, name in enumerate(["a.h5", "b.h5", "c.h5"]):
        write_h5(Path(beside or folder, name), {"x": IMAGES[4 * i : 4 * i + 4]})
        parts.append((slice(4 * i, 4 * i + 4), h5py.VirtualSource(name, "x", (4, *ROW))))
    return write_virtual(Path(folder, "all.h5"), parts)


def write_unlimited(path, mappings):
    """Each mapping is a file, an array, and the start, stride and block of its virtual rows."""

    def endless(start=0, stride=1, block=1):
        space = h5py.h5s.create_simple((0, *ROW), (UNLIMITED, *ROW))
        space.select_hyperslab(
            (start, 0, 0, 0), (UNLIMITED, 1, 1, 1), (stride, 1, 1, 1), (block, *ROW)
        )
        return space

    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for file, array, *rows in mappings:
        numbered = "%b" in file + array
        source = h5py.h5s.create_simple((rows[2], *ROW)) if numbered else endless()
        creation.set_virtual(endless(*rows), file.encode(), array.encode(), source)
    with h5py.File(path, "w") as file:
        space = h5py.h5s.create_simple((0, *ROW), (UNLIMITED, *ROW))
        h5py.h5d.create(file.id, b"images", h5py.h5t.NATIVE_UINT8, space, dcpl=creation)
    return path


def write_rows(path, rows, name="x", values=IMAGES, **options):
    with h5py.File(path, "a") as file:
        array = file.create_dataset(name, values.shape, values.dtype, **options)
        for row in rows:
            array[row] = values[row]
    return path


def assert_read_quietly(reader, path):
    packed = reader.pack(path)
    assert_same(packed.images, IMAGES)
    assert "warning" not in packed.log


def cut(path):
    write(Path(path), Path(path).read_bytes()[:-50])


@pytest.mark.parametrize("libver", ["earliest", ("v110", "v110")])
@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (1, *ROW)},
        {"chunks": (1, 4, 4, 1), "compression": "gzip"},
        {"chunks": (1, *ROW), "maxshape": (None, *ROW), "fillvalue": 9},
        {"chunks": (1, 3, 7, 3), "maxshape": (12, None, 7, 3)},
    ],
)
def test_chunks_that_were_never_written_are_counted(reader, options, libver):
    with h5py.File("d.h5", "w", libver=libver) as file:
        array = file.create_dataset("x", IMAGES.shape, np.uint8, **options)
        for row in [0, 1, 2, 4, 5, 7, 8, 9, 10]:
            array[row] = IMAGES[row]
    assert "3 of its 12 images, the first being number 3, were never" in reader.inspect("d.h5")
    with h5py.File("d.h5", "r+") as file:
        file["x"][:] = IMAGES
    assert_read_quietly(reader, "d.h5")


def test_one_missing_tile_is_enough(reader):
    with h5py.File("d.h5", "w") as file:
        array = file.create_dataset("x", IMAGES.shape, np.uint8, chunks=(5, 6, 7, 1))
        array[:10] = IMAGES[:10]
        array[10:, ..., :2] = IMAGES[10:, ..., :2]
    assert "2 of its 12 images, the first being number 10" in reader.inspect("d.h5")


def test_an_array_with_no_chunk_is_refused(reader):
    assert "never written" in reader.refusal(write_rows("d.h5", [], chunks=(2, *ROW)))


def test_a_spare_array_may_be_unwritten(reader):
    write_rows(write_h5("d.h5", {"x": IMAGES}), [], "scratch", noise(12, 70))
    assert_read_quietly(reader, "d.h5")


def test_a_contiguous_array_whose_writer_stopped(reader):
    assert "the last 5 of its 12 images, from number 7" in reader.inspect(
        write_rows("d.h5", range(7))
    )


@pytest.mark.parametrize(("rows", "chunks"), [([], None), ([], (4,)), (range(8), (4,))])
def test_labels_that_were_never_written(reader, rows, chunks):
    write_rows(write_h5("d.h5", {"x": IMAGES}), rows, "labels", LABELS, chunks=chunks)
    result = reader.run_pack("d.h5")
    assert "d.h5:labels" in result.stderr and "never written" in result.stderr
    assert rows or result.returncode == 2


def test_unwritten_labels_may_be_declared_as_none(reader):
    write_rows(write_h5("d.h5", {"x": IMAGES}), range(8), "y", LABELS, chunks=(4,), fillvalue=-1)
    assert list(reader.pack("d.h5").labels) == [*LABELS[:8], -1, -1, -1, -1]


def test_one_array_an_image(reader):
    write_h5("d.h5", {f"image{i}": image for i, image in enumerate(IMAGES)})
    write_rows("d.h5", [], "image12", IMAGES[0])
    result = reader.run_pack("d.h5")
    assert "image12" in result.stderr and "never written" in result.stderr


@pytest.mark.parametrize("rows", [[], range(8), range(4, 12)])
def test_rows_of_variable_length(reader, rows):
    with h5py.File("d.h5", "w") as file:
        array = file.create_dataset("x", (12,), h5py.vlen_dtype(np.uint8), chunks=(2,))
        for row in rows:
            array[row] = np.frombuffer(encoded(IMAGES[row]), np.uint8)
    assert "never written" in reader.run_pack("d.h5", "--max-unreadable", 12).stderr


SPOILED_SOURCES = {
    "which is missing": os.unlink,
    "truncated": cut,
    "cannot be opened as HDF5": lambda path: write(path, "<html>"),
    "has no array 'x'": lambda path: write_h5(path, {"y": IMAGES[:4]}),
    "smaller": lambda path: write_h5(path, {"x": IMAGES[:3]}),
    "larger": lambda path: write_h5(path, {"x": noise(4, 8, 8, 3)}),
    "never written": lambda path: path.unlink() or write_rows(path, [], values=IMAGES[:4]),
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("cause", SPOILED_SOURCES)
def test_a_virtual_dataset_needs_all_its_sources(reader, cause, nested):
    path = write_thirds()
    if nested:
        path = write_virtual(
            "top.h5", [(..., h5py.VirtualSource(str(path), "images", IMAGES.shape))]
        )
    assert_read_quietly(reader, path)
    SPOILED_SOURCES[cause](Path("set/b.h5"))
    message = reader.refusal(path)
    assert "b.h5" in message and cause in message


def test_a_slice_beyond_the_end_of_its_source(reader):
    write_h5("a.h5", {"x": noise(14, *ROW)})
    write_virtual("v.h5", [(..., h5py.VirtualSource("a.h5", "x", (20, *ROW))[5:17])])
    assert "smaller" in reader.refusal("v.h5")


def test_sources_that_are_single_images_planes_or_scattered_rows(reader):
    write_h5("a.h5", {"first": IMAGES[0], "red": IMAGES[1:5, ..., 0], "rest": IMAGES[1:5, ..., 1:]})
    write_h5("v.h5", {"raw/tail": IMAGES[5:]})
    own = h5py.VirtualSource(".", "raw/tail", (7, *ROW))
    with h5py.File("a.h5") as file:
        first, red, rest = (h5py.VirtualSource(file[name]) for name in ["first", "red", "rest"])
    parts = [(0, first), (np.s_[1:5, ..., 0], red), (np.s_[1:5, ..., 1:], rest)]
    parts += [([5, 6, 9, 11], own[[0, 1, 4, 6]]), ([7, 8, 10], own[[2, 3, 5]])]
    assert_read_quietly(reader, f"{write_virtual('v.h5', parts)}:images")
    write_virtual("v.h5", parts[:1] + parts[2:], name="no_red")
    message = reader.inspect("v.h5:no_red")
    assert "4 of its 12 images, the first being number 1" in message and "no source" in message


def test_unwritten_rows_of_a_source_are_traced(reader):
    write_rows("a.h5", [0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 11], chunks=(1, *ROW))
    source = h5py.VirtualSource("a.h5", "x", IMAGES.shape)
    write_virtual("v.h5", [(np.s_[::2], source[:6]), (np.s_[1::2], source[6:])])
    message = reader.inspect("v.h5")
    assert "1 of its 12 images, the first being number 7" in message and "a.h5" in message
    write_virtual("w.h5", [(..., source[:9])], (9, *ROW))
    assert "warning" not in reader.inspect("w.h5")


def test_virtual_labels_need_their_source(reader):
    write_h5("d.h5", {"x": IMAGES})
    write_virtual("d.h5", [(..., h5py.VirtualSource("y.h5", "y", (12,)))], (12,), "i8", "labels")
    assert "y.h5, which is missing" in reader.refusal("d.h5")


def test_a_virtual_dataset_that_is_its_own_source(reader):
    for name, other in [("a.h5", "b.h5"), ("b.h5", "a.h5")]:
        write_virtual(name, [(..., h5py.VirtualSource(other, "images", IMAGES.shape))])
    assert "its own sources" in reader.refusal("a.h5")


def test_a_numbered_series_of_files(reader):
    for i in range(4):
        write_h5(f"100%-{i}.h5", {"x": IMAGES[3 * i : 3 * i + 3]})
    path = write_unlimited("v.h5", [("100%%-%b.h5", "x", 0, 3, 3)])
    assert_read_quietly(reader, path)
    cut("100%-3.h5")
    assert "100%-3.h5" in reader.refusal(path)
    os.unlink("100%-1.h5")
    assert "100%-1.h5, which is missing" in reader.refusal(path)


def test_a_numbered_series_of_arrays(reader):
    write_h5("a.h5", {f"run{i}/x": IMAGES[3 * i : 3 * i + 3] for i in range(4)})
    path = write_unlimited("v.h5", [("a.h5", "run%b/x", 0, 3, 3)])
    assert_read_quietly(reader, path)
    with h5py.File("a.h5", "r+") as file:
        del file["run2"]
    assert "no array 'run2/x'" in reader.refusal(path)


def test_growing_sources_that_take_turns(reader):
    write_h5("a.h5", {"x": IMAGES[::2]})
    write_h5("b.h5", {"x": IMAGES[1::2]})
    path = write_unlimited("v.h5", [("a.h5", "x", 0, 2, 1), ("b.h5", "x", 1, 2, 1)])
    assert_read_quietly(reader, path)
    write_h5("a.h5", {"x": IMAGES[:8:2]})
    assert "2 of its 12 images, the first being number 8" in reader.inspect(path)


@pytest.mark.parametrize("prefix", ["nowhere:parts", "${ORIGIN}/../parts"])
def test_sources_under_a_prefix(reader, monkeypatch, prefix):
    path = write_thirds(beside="parts")
    monkeypatch.setenv("HDF5_VDS_PREFIX", prefix)
    assert_read_quietly(reader, path)
    os.unlink("parts/c.h5")
    assert "c.h5, which is missing" in reader.refusal(path)


def test_sources_beside_the_target_of_a_symbolic_link(reader):
    Path("link.h5").symlink_to(write_thirds())
    assert_read_quietly(reader, "link.h5")


def test_more_sources_than_descriptors(trainer):
    images = noise(150, *ROW)
    for i, image in enumerate(images):
        write_h5(f"{i}.h5", {"x": image})
    parts = [(i, h5py.VirtualSource(f"{i}.h5", "x", ROW)) for i in range(150)]
    trainer(
        *["pack", "--data", write_virtual("v.h5", parts, images.shape), "--out", "packed.h5"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)),
    )
    with h5py.File("packed.h5") as file:
        assert_same(file["images"][:], images)


def test_locks_on_sources_and_linked_files_are_no_obstacle(reader):
    path = write_thirds()
    write_h5("set/y.h5", {"y": LABELS})
    with h5py.File(path, "r+") as file:
        file["labels"] = h5py.ExternalLink("y.h5", "y")
    with open("set/b.h5") as source, open("set/y.h5") as linked:
        for file in [source, linked]:
            fcntl.flock(file, fcntl.LOCK_EX)
        assert_read_quietly(reader, path)


def test_a_source_that_is_open_already(reader):
    write_h5("a.h5", {"x": IMAGES}, chunks=(1, *ROW))
    write_virtual("b.h5", [(..., h5py.VirtualSource("a.h5", "x", IMAGES.shape))])
    assert_same(reader.pack("?.h5").images, np.concatenate([IMAGES, IMAGES]))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(os.unlink, "is missing"), (cut, "truncated"), (lambda path: write_h5(path, {}), "lacks")],
)
def test_an_external_link_names_its_target(reader, spoil, cause):
    with h5py.File("link.h5", "w") as file:
        file["images"] = h5py.ExternalLink(write_h5("real.h5", {"x": IMAGES}), "x")
    spoil("real.h5")
    message = reader.refusal("link.h5")
    assert "real.h5" in message and cause in message


def write_raw(path, folder):
    """In two files, the second of which has a header."""
    write(Path(folder, "head.raw"), IMAGES[:5].tobytes())
    write(Path(folder, "tail.raw"), bytes(16) + IMAGES[5:].tobytes())
    Path(path).parent.mkdir(exist_ok=True)
    pieces = [("head.raw", 0, IMAGES[:5].size), ("tail.raw", 16, h5py.h5f.UNLIMITED)]
    return write_rows(path, [], external=pieces)


@pytest.mark.parametrize(("folder", "virtual"), [("set", False), (".", False), (".", True)])
def test_external_raw_storage(reader, folder, virtual):
    path = write_raw("set/d.h5", folder)
    if virtual:
        path = write_virtual("v.h5", [(..., h5py.VirtualSource(path, "x", IMAGES.shape))])
    assert_read_quietly(reader, path)
    cut(f"{folder}/tail.raw")
    assert "tail.raw, which is cut short" in reader.refusal(path)
    os.unlink(f"{folder}/head.raw")
    assert "head.raw, which is missing" in reader.refusal(path)


def test_raw_files_of_a_source_may_need_a_prefix(reader, monkeypatch):
    source = h5py.VirtualSource(write_raw("set/d.h5", "set"), "x", IMAGES.shape)
    assert "HDF5_EXTFILE_PREFIX" in reader.refusal(write_virtual("v.h5", [(..., source)]))
    monkeypatch.setenv("HDF5_EXTFILE_PREFIX", "${ORIGIN}")
    assert_read_quietly(reader, "v.h5")


def test_raw_files_beside_the_file_come_first(reader):
    for name in ["head.raw", "tail.raw"]:
        write(Path(name), bytes(2000))
    assert_read_quietly(reader, write_raw("set/d.h5", "set"))


def test_no_output_replaces_a_file_that_values_come_from(trainer):
    write_virtual(
        "top.h5", [(..., h5py.VirtualSource(str(write_thirds()), "images", IMAGES.shape))]
    )
    for name, target in [("first.h5", "second.h5"), ("second.h5", "top.h5")]:
        with h5py.File(name, "w") as file:
            file["images"] = h5py.ExternalLink(target, "images")
    write_h5("raw.h5", {"x": IMAGES}, external=[("pixels.h5", 0, IMAGES.size)])
    outputs = ["second.h5", "top.h5", "set/all.h5", "set/c.h5"]
    for data, out in [("raw.h5", "pixels.h5"), *(("first.h5", out) for out in outputs)]:
        assert "input" in trainer.refuses("pack", "--data", data, "--out", out)


def test_ranks_share_one_survey(trainer):
    path = write_thirds()
    os.unlink("set/a.h5")
    options = ["--width", 8, "--batch-size", 4, "--max-steps", 1, "--threads", 1, "--out", "run"]
    assert "a.h5, which is missing" in trainer.refuses("--data", path, *options, ranks=2)
    result = trainer("--data", write_raw("set/d.h5", "set"), *options, ranks=2)
    assert "zeros" not in result.stderr
