"""How the time and memory of opening a data set grow with its size.

Runs `trainer inspect` on each kind of source at a usual size and at ten times that, from the page
cache. Neither should grow more than ten times. The images are tiny, and files are hard links where
they can be, so that only their number counts.
"""

import argparse
import io
import re
import sys
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pydicom
from measure import SOURCE, run
from numpy.typing import NDArray
from PIL import Image

GROWTH = 10
SHAPE = (8, 8, 3)
CLASSES = 10
SHARD = 100
LINKS_PER_FILE = 30_000  # ext4 allows 65,000

# A process's peak memory counts that of its parent, so a small one starts the trainer.
LAUNCHER = """
import sys, time
sys.path.insert(0, sys.argv[1])
from measure import run
start = time.perf_counter()
done = run(sys.argv[2:])
print(time.perf_counter() - start, done.peak_bytes, done.output)
"""


def images(count: int) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, (count, *SHAPE), np.uint8)


def labels(count: int) -> NDArray[np.int64]:
    return np.arange(count, dtype=np.int64) % CLASSES


def write_links(paths: Sequence[Path], write: Callable[[Path], object]) -> None:
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(paths):
        if index % LINKS_PER_FILE == 0:
            write(path)
        else:
            path.hardlink_to(paths[index - index % LINKS_PER_FILE])


def write_hdf5(path: Path, **arrays: Any) -> list[object]:
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return [path]


# Each of these writes `count` images under `folder`, and returns the arguments of `inspect`.


def class_folders(folder: Path, count: int) -> list[object]:
    paths = [folder / f"photos/n{i % CLASSES}/{i:08}.png" for i in range(count)]
    write_links(paths, Image.fromarray(images(1)[0]).save)
    return [folder / "photos"]


def label_table(folder: Path, count: int) -> list[object]:
    order = np.random.default_rng(0).permutation(count)
    rows = "".join(f"{i:08}.png,grade {i // CLASSES % CLASSES}\n" for i in order)
    (folder / "labels.csv").write_text("file,label\n" + rows)
    return [*class_folders(folder, count), "--labels", folder / "labels.csv"]


def image_table(folder: Path, count: int) -> list[object]:
    """A fifth of its rows do not meet the condition."""
    rows = count + count // 4
    class_folders(folder, rows)
    lines = (f"{i % CLASSES},{i},grade {i // 5 % CLASSES},{i % 5}\n" for i in range(rows))
    (folder / "set.csv").write_text("site,id,label,fold\n" + "".join(lines))
    return [f"{folder}/set.csv:fold!=0", "--path-template", "photos/n{site}/{id:08}.png"]


def bare_dicom(folder: Path, count: int) -> list[object]:
    """Without an extension, the start of every file has to be read."""
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(images(1)[0, ..., 0].copy(), "MONOCHROME2", 8)
    paths = [folder / f"scans/n{i % CLASSES}/IM{i:06}" for i in range(count)]
    write_links(paths, lambda path: scan.save_as(path, enforce_file_format=True))
    return [folder / "scans"]


def tar_shards(folder: Path, count: int) -> list[object]:
    png = io.BytesIO()
    Image.fromarray(images(1)[0]).save(png, "PNG")

    def write(path: Path) -> None:
        with tarfile.open(path, "w") as shard:
            for i in range(SHARD):
                for field, content in [("png", png.getvalue()), ("cls", b"%d" % (i % CLASSES))]:
                    member = tarfile.TarInfo(f"{i:08}.{field}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))

    write_links([folder / f"part-{i}.tar" for i in range(count // SHARD)], write)
    return [folder]


def contiguous(folder: Path, count: int) -> list[object]:
    return write_hdf5(folder / "set.h5", images=images(count), labels=labels(count))


def chunk_an_image(folder: Path, count: int) -> list[object]:
    with h5py.File(folder / "set.h5", "w") as file:
        stack = file.create_dataset("images", (count, *SHAPE), np.uint8, chunks=(1, *SHAPE))
        shard = images(SHARD)
        for first in range(0, count, SHARD):
            stack[first : first + SHARD] = shard
    return [folder / "set.h5"]


def virtual(folder: Path, count: int) -> list[object]:
    layout = h5py.VirtualLayout((count, *SHAPE), np.uint8)
    shard = images(SHARD)
    for first in range(0, count, SHARD):
        name = f"part-{first}.h5"
        write_hdf5(folder / name, images=shard)  # HDF5 would open hard links as one file
        layout[first : first + SHARD] = h5py.VirtualSource(name, "images", shard.shape)
    with h5py.File(folder / "set.h5", "w") as file:
        file.create_virtual_dataset("images", layout)
    return [folder / "set.h5"]


def array_an_image(folder: Path, count: int) -> list[object]:
    arrays = {f"images/{i:08}": image for i, image in enumerate(images(count))}
    return write_hdf5(folder / "set.h5", **arrays, labels=labels(count))


def group_a_sample(folder: Path, count: int) -> list[object]:
    with h5py.File(folder / "set.h5", "w") as file:
        for i, image in enumerate(images(count)):
            file.create_group(f"case{i}").update(image=image, label=i % CLASSES)
    return [folder / "set.h5"]


def numpy_shards(folder: Path, count: int) -> list[object]:
    shards = range(count // SHARD)
    write_links([folder / f"x_{i}.npy" for i in shards], lambda path: np.save(path, images(SHARD)))
    write_links([folder / f"y_{i}.npy" for i in shards], lambda path: np.save(path, labels(SHARD)))
    return [folder]


def file_an_image(folder: Path, count: int) -> list[object]:
    paths = [folder / f"{i}.npy" for i in range(count)]
    write_links(paths, lambda path: np.save(path, images(1)[0]))
    return [folder]


def archive(folder: Path, count: int) -> list[object]:
    np.savez(folder / "set.npz", images=images(count), labels=labels(count))
    return [folder / "set.npz"]


def string_labels(folder: Path, count: int) -> list[object]:
    """The number of classes grows too."""
    names = np.array([f"species {i // SHARD}" for i in range(count)], h5py.string_dtype())
    return write_hdf5(folder / "set.h5", images=images(count), labels=names)


@dataclass
class Source:
    name: str
    write: Callable[[Path, int], list[object]]
    usual_images: int
    labelled: bool = True


SOURCES = [
    Source("PNGs in class folders", class_folders, 50_000),
    Source("The same with a label table", label_table, 50_000),
    Source("PNGs listed by a table, with a condition", image_table, 20_000),
    Source("DICOM without extensions in class folders", bare_dicom, 20_000),
    Source(f"Tar shards of {SHARD}, with labels", tar_shards, 20_000),
    Source("HDF5, contiguous, with labels", contiguous, 100_000),
    Source("HDF5, a chunk per image", chunk_an_image, 50_000, labelled=False),
    Source(f"Virtual data set, {SHARD} images per source", virtual, 20_000, labelled=False),
    Source("HDF5, an array per image", array_an_image, 10_000),
    Source("HDF5, a group per sample", group_a_sample, 5_000),
    Source(f".npy shards of {SHARD}, each with a label file", numpy_shards, 50_000),
    Source("A .npy file per image", file_an_image, 10_000, labelled=False),
    Source(".npz", archive, 50_000),
    Source("HDF5 with string labels", string_labels, 100_000),
]


@dataclass
class Cost:
    seconds: float
    megabytes: float


def open_source(source: Source, count: int, options: argparse.Namespace) -> Cost:
    """The least of a few tries. Ends this script unless all images and labels were found."""
    costs = []
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        command = [options.build / "trainer", "inspect", *source.write(Path(folder), count)]
        for _ in range(options.repeats):
            launcher = [sys.executable, "-I", "-B", "-c", LAUNCHER, SOURCE / "benchmarks"]
            seconds, peak_bytes, output = run([*launcher, *command]).output.split(maxsplit=2)
            costs.append(Cost(float(seconds), int(peak_bytes) / 1e6))
    found = re.search(rf"^({count}|{count:,}) images.*", output, re.MULTILINE)
    if not found or ("no labels" in found[0]) == source.labelled:
        sys.exit(f"{output}{source.name}: these are not the {count} images that were written")
    return Cost(min(cost.seconds for cost in costs), min(cost.megabytes for cost in costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--scratch", help="a folder on the file system to measure, with 1 GB free")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the usual sizes")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", default="", help="only the sources whose names match this regex")
    options = parser.parse_args()

    floor = open_source(Source("start-up", contiguous, SHARD), SHARD, options)
    print(f"{SHARD} images take {floor.seconds:.2f} s and {floor.megabytes:.0f} MB, ", end="")
    print("which every figure includes.\n")
    print(f"| Source | Images | Seconds | At {GROWTH}x | Ratio | Peak MB | At {GROWTH}x | Ratio |")
    print("|---" * 8 + "|")
    for source in SOURCES:
        if not re.search(options.only, source.name):
            continue
        count = SHARD * max(round(source.usual_images * options.scale / SHARD), 1)
        usual, large = (open_source(source, size, options) for size in (count, GROWTH * count))
        print(
            f"| {source.name} | {count:,} | {usual.seconds:.2f} | {large.seconds:.2f} "
            f"| {large.seconds / usual.seconds:.1f} | {usual.megabytes:.0f} "
            f"| {large.megabytes:.0f} | {large.megabytes / usual.megabytes:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
