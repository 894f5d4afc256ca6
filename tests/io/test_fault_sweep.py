"""An I/O error that passes changes no bit of a run, wherever it falls.

Each run here meets many faults, spaced so that the runs together cover every position.
SIMCLR_ONE_FAULT_A_RUN=1 gives each fault a run of its own instead.
"""

import errno
import gzip
import os
import shutil
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import assert_same_run, pictures, require
from io_faults import Fault, run_with_faults, survives

require("PIL")
from PIL import Image  # noqa: E402

MAIN_KINDS = ["read", "open", "write", "sync", "rename"]
ALL_KINDS = [*MAIN_KINDS, "close", "stat", "list", "change"]
ERRORS = [errno.EIO, errno.ESTALE, errno.ESHUTDOWN]
FIRST = 50

SMALL = ["--width", 8, "--image-size", 8, "--batch-size", 4, "--proj-dim", 8, "--log-every", 1]
SMALL += ["--threads", 1, "--reader-threads", 2, "--epochs", 20, "--optimizer", "sgd"]
IMAGES = pictures(24, 12)
LABELS = np.arange(24, dtype=np.uint8) % 3


def positions(count, first=FIRST, later=10):
    """The first calls and an even sample of the rest, short of those that depend on timing."""
    last = count * 9 // 10
    rest = np.linspace(first + 1, last, later).astype(int).tolist() if last > first else []
    return sorted({*range(1, min(first, last) + 1), *rest})


def deal(faults, runs):
    runs = len(faults) if os.environ.get("SIMCLR_ONE_FAULT_A_RUN") else runs
    return [faults[run::runs] for run in range(runs)]


def spaced(counts, kinds, runs, **options):
    """Lists of faults, one list a run, with all three errors."""
    faults = [
        Fault(kind, number, error=ERRORS[number % 3])
        for kind in kinds
        for number in positions(counts[kind], **options)
    ]
    return deal(faults, runs)


def events(run):
    """Each event file's records, without their first field, the time."""
    files = []
    for path in sorted(Path(run, "tensorboard").iterdir()):
        content, records = path.read_bytes(), []
        while content:
            (size,) = struct.unpack_from("<Q", content)
            assert size > 9
            records.append(content[21 : 12 + size])
            content = content[16 + size :]
        files.append(records)
    return files


def assert_same_folder(run, other):
    assert_same_run(run, other)
    assert list(map(len, events(run))) == list(map(len, events(other)))
    names = [sorted(p.relative_to(top) for p in Path(top).rglob("*")) for top in (run, other)]
    assert names[0] == names[1]
    for path in Path(run, "checkpoints").iterdir():
        assert path.read_bytes() == Path(other, "checkpoints", path.name).read_bytes()


def sweep(trainer, options, plan, start=None, **launch):
    """`plan` makes the lists of faults from the undisturbed run's counts of calls."""

    def out(name):
        shutil.rmtree(name, ignore_errors=True)
        if start:
            shutil.copytree(start, name)
        return ["--out", name]

    calm = run_with_faults(trainer, [], *options, *out("calm"), **launch)
    failed = []
    for faults in plan(calm.counts):
        result = survives(trainer, faults, *options, *out("run"), **launch)
        assert result.outcome == "finished"
        assert_same_folder("run", "calm")
        failed += result.failed
    assert failed
    return failed


def write_hdf5(path="images.h5", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=IMAGES, **options)
        file["labels"] = LABELS
    return ["--data", path]


def test_one_eio_at_each_of_the_first_50_calls_and_at_later_ones(trainer):
    def plan(counts):
        assert all(counts[kind] > FIRST for kind in MAIN_KINDS), counts
        faults = [Fault(kind, number) for kind in MAIN_KINDS for number in positions(counts[kind])]
        return deal(faults, 7)

    options = [*write_hdf5(), *SMALL, "--max-steps", 58, "--save-every", 1]
    failed = sweep(trainer, options, plan)
    for kind in MAIN_KINDS:
        numbers = {call.number for call in failed if call.kind == kind}
        assert numbers > set(range(1, FIRST + 1))
    for name in ("images.h5", ".lock-1", "config.toml", "metrics.jsonl", "tfevents", "step-0"):
        assert any(name in call.path for call in failed)


def test_a_resumed_run(trainer):
    options = [*write_hdf5(), *SMALL, "--save-every", 1, "--val-data", "images.h5"]
    trainer(*options, "--max-steps", 2, "--out", "begun")
    with open("begun/metrics.jsonl", "a") as log:
        log.write('{"step":3,"epoch":1,"loss":1.0}\n{"step":4')  # as a kill leaves it
    options = ["--config", "begun/config.toml", "--max-steps", 4]
    names = ["config.toml", "step-000000002.h5", "metrics.jsonl", ".lock-1"]
    names += ["events.out.tfevents.simclr-000001"]
    first_reads = [Fault("read", where=name) for name in names]

    def plan(counts):
        return [first_reads, *spaced(counts, ALL_KINDS, 12, first=100)]

    sweep(trainer, options, plan, "begun")


@pytest.mark.parametrize("rank", [0, 1])
def test_two_ranks(trainer, rank):
    options = [*write_folder(), *SMALL, "--max-steps", 6, "--save-every", 3]
    sweep(
        trainer,
        options,
        lambda counts: spaced(counts, ALL_KINDS, 4, first=12, later=4),
        ranks=2,
        rank=rank,
    )


def write_folder():
    for number, image in enumerate(IMAGES):
        Path(f"photos/{LABELS[number]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{LABELS[number]}/{number}.png")
    # These are told by stat and by their content.
    Path("photos/2").rename("elsewhere")
    Path("photos/2").symlink_to("../elsewhere")
    Path("photos/0/0.png").rename("photos/0/0")
    return ["--data", "photos"]


def write_chunked():
    return [*write_hdf5(chunks=(1, 12, 12, 3), compression="gzip"), "--decode-limit", 0]


def write_decoded():
    return write_hdf5(chunks=(8, 12, 12, 3), compression="gzip")


def write_virtual():
    layout = h5py.VirtualLayout(IMAGES.shape, np.uint8)
    for first in range(0, 24, 8):
        with h5py.File(f"source{first}.h5", "w") as file:
            file["images"] = IMAGES[first : first + 8]
            file["labels"] = LABELS
            layout[first : first + 8] = h5py.VirtualSource(file["images"])
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("images", layout)
        file["labels"] = h5py.ExternalLink("source0.h5", "labels")
    return ["--data", "virtual.h5"]


def write_external():
    return write_hdf5(external=[("pixels.raw", 0, IMAGES.size)])


def write_npz():
    np.savez("arrays.npz", images=IMAGES, labels=LABELS)
    return ["--data", "arrays.npz"]


def write_deflated_npz():
    np.savez_compressed("arrays.npz", images=IMAGES, labels=LABELS)
    return ["--data", "arrays.npz"]


def write_shards():
    Path("shards").mkdir()
    for first in (0, 12):
        np.save(f"shards/images{first}.npy", IMAGES[first : first + 12])
        np.save(f"shards/labels{first}.npy", LABELS[first : first + 12])
    return ["--data", "sh*/images*.npy"]


def write_idx():
    # Large enough that zlib reads it in several pieces.
    grey = np.random.default_rng(0).integers(0, 256, (24, 40, 40), np.uint8)
    content = struct.pack(">4I", 0x803, *grey.shape) + grey.tobytes()
    Path("train-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    Path("labels.csv").write_text("".join(f"{label}\n" for label in LABELS))
    return ["--data", "train-images-idx3-ubyte.gz", "--labels", "labels.csv"]


def write_cifar():
    Path("cifar").mkdir()
    records = np.column_stack([LABELS, pictures(24, 32).reshape(24, -1)])
    Path("cifar/data_batch_1.bin").write_bytes(records.tobytes())
    Path("cifar/batches.meta.txt").write_text("\n".join("abcdefghij"))
    return ["--data", "cifar"]


def content(path):
    if Path(path).suffix != ".h5":
        return Path(path).read_bytes()
    with h5py.File(path) as file:
        return {name: dataset[()].tolist() for name, dataset in file.items()}


def sweep_command(trainer, arguments, out, runs, first, **launch):
    calm = run_with_faults(trainer, [], *arguments, "--out", out, **launch)
    expected = content(out)
    for faults in spaced(calm.counts, ALL_KINDS, runs, first=first):
        Path(out).unlink()
        result = survives(trainer, faults, *arguments, "--out", out, **launch)
        assert result.failed and result.stderr == calm.stderr
        assert content(out) == expected
        assert not list(Path().glob("*.partial-*"))


@pytest.mark.parametrize(
    "write",
    [
        write_chunked,
        write_decoded,
        write_virtual,
        write_external,
        write_npz,
        write_deflated_npz,
        write_shards,
        write_idx,
        write_cifar,
        write_folder,
    ],
)
def test_every_format_gives_the_same_images_and_labels(trainer, write):
    Path("scratch").mkdir()
    launch = {"env": {"TMPDIR": str(Path("scratch").absolute())}}
    sweep_command(trainer, ["pack", *write()], "packed.h5", runs=7, first=60, **launch)


def test_the_other_commands_write_the_same_files(trainer):
    data = write_hdf5()
    trainer(*data, *SMALL, "--max-steps", 1, "--out", "run")
    sweep_command(trainer, ["export", "--from", "run"], "w.safetensors", runs=4, first=12)
    sweep_command(trainer, ["preview", *data], "views.png", runs=4, first=12)
    embed = ["embed", "--from", "w.safetensors", *data, "--batch-size", 4, "--threads", 1]
    sweep_command(trainer, embed, "features.h5", runs=4, first=20)
    sweep_command(trainer, embed, "features.npy", runs=4, first=20, ranks=2)
