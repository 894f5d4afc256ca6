"""What the sources give to training, on one rank and on several."""

import contextlib
import os
import re
import resource
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import checkpoints, children, finish, losses, pictures, wait_until
from samples import Image, encoded, noise, write, write_h5

SMALL = ["--width", 8, "--proj-dim", 16, "--batch-size", 10, "--log-every", 1]
UNCHANGED = ["--flip-prob", 0, "--jitter-prob", 0, "--gray-prob", 0, "--blur-prob", 0]


def write_folder(images, kind="PNG"):
    for i, image in enumerate(images):
        write(Path(f"photos/{'ab'[2 * i // len(images)]}/{i:02}.jpg"), encoded(image, kind))


def views(trainer, data, *options):
    trainer("preview", "--data", data, "--out", "views.h5", *options)
    with h5py.File("views.h5") as file:
        return file["views"][:], file["indices"][:]


def warnings(result):
    return [line for line in result.stderr.splitlines() if "stands in" in line]


def open_files(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # closed since it was listed
            yield os.readlink(link)


def test_a_folder_trains_as_its_packed_copy_does(trainer):
    write_folder(pictures(30, 16, 20), "JPEG")
    write(Path("photos/a/03.jpg"), "damaged")
    trainer("pack", "--data", "photos", "--out", "photos.h5")
    trainer("--data", "photos.h5", *SMALL, "--epochs", 2, "--out", "packed")
    trainer("--data", "photos", *SMALL, "--epochs", 2, "--out", "folder", "--max-steps", 2)
    # The fingerprint lets the run go on with either.
    trainer("--data", "photos.h5", *SMALL, "--epochs", 2, "--out", "folder", "--max-steps", 3)
    trainer("--data", "photos", *SMALL, "--epochs", 2, "--out", "folder")
    assert len(losses("folder")) == 6 and losses("folder") == losses("packed")


@pytest.mark.parametrize("bits", [8, 16])
def test_crops_of_mixed_sizes_come_from_the_full_image(trainer, bits):
    """As the back end makes them from whole images, but for rounding to the depth."""
    images = (
        noise(8, 60, 90)
        if bits == 8
        else noise(8, 60, 90) * np.uint16(257) ^ noise(8, 60, 90, seed=1)
    )
    # The odd last one makes the folder's sizes mixed, and the others keep their draws.
    write_folder([*images[:-1], images[-1, :9, :200]])
    np.save("whole.npy", images)
    options = ["--image-size", 32, "--jitter-prob", 0, "--crop-min-scale", 0.02]
    mixed, indices = views(trainer, "photos", *options)
    whole, _ = views(trainer, "whole.npy", *options)
    error = np.abs(mixed - whole)[:, indices != 7].max()
    assert 0 < error < 0.5 / (2**bits - 1) + 2e-5


def test_deep_pixels_reach_the_views(trainer):
    levels = np.arange(30_000, 30_004, dtype=np.uint16)
    np.save("d.npy", np.broadcast_to(levels[:, None, None], (4, 8, 8)))
    made, indices = views(trainer, "d.npy", *UNCHANGED)
    assert np.abs(made[0, :, 0, 0, 0] * 65535 - levels[indices]).max() < 0.1


def test_an_odd_size_that_the_sample_missed_is_cropped_whole(trainer):
    content = encoded(np.zeros((8, 8), np.uint8))
    for i in range(600):
        write(Path(f"photos/{i:03}.png"), content)
    # Dark but for its ends, which a central square would cut off.
    wide = np.zeros((8, 10), np.uint8)
    wide[:, [0, -1]] = 255
    Image.fromarray(wide).save("photos/001.png")
    assert "8x8" in trainer("inspect", "photos").stdout
    made, indices = views(trainer, "photos", "--batch-size", 600, "--crop-min-scale", 1, *UNCHANGED)
    assert made[:, indices == 1].max() > 0.5 and not made[:, indices != 1].any()
    assert "001.png: is 10x8" in trainer("pack", "--data", "photos", "--out", "p.h5").stderr


def test_unreadable_images_are_the_same_on_any_number_of_ranks(trainer):
    write_folder([pictures(1, 12 + i % 5, 20, seed=i)[0] for i in range(30)])
    for name in ["a/04", "b/21"]:
        write(Path(f"photos/{name}.jpg"), b"\xff\xd8\xff")
    options = ["--data", "photos", *SMALL, "--image-size", 16, "--epochs", 2, "--lr", 1e-9]
    one = trainer(*options, "--out", "one", "--reader-threads", 3)
    three = trainer(*options, "--out", "three", "--reader-threads", 1, ranks=3)
    assert len(warnings(one)) == 2 and warnings(one) == warnings(three)
    assert losses("three") == pytest.approx(losses("one"), rel=1e-4)
    message = trainer.refuses(*options, "--out", "strict", "--max-unreadable", 1, ranks=2)
    assert "2 unreadable images" in message


def test_ranks_share_one_decoded_copy_that_has_no_name(trainer, tmp_path):
    np.savez_compressed("d.npz", pictures(40, 16))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    options = ["--data", "d.npz", *SMALL, "--epochs", 10**5, "--out", "run"]
    job = trainer.start(*options, ranks=2, env={"TMPDIR": str(scratch)})
    wait_until(lambda: losses("run") or job.poll() is not None)
    held = map(open_files, children(job.pid))
    copies = [[name for name in names if "simclr-decoded" in name] for names in held]
    assert len(copies) == 2 and len(copies[0]) == 1 and copies[0] == copies[1]
    assert copies[0][0].startswith(str(scratch)) and not list(scratch.glob("*decoded*"))


def test_ranks_agree_on_a_failure_wherever_it_comes(trainer):
    np.savez_compressed("d.npz", pictures(40, 16))
    content = Path("d.npz").read_bytes()
    write(Path("bad.npz"), content[:-300] + bytes(9) + content[-291:])
    assert "bad.npz" in trainer.refuses("inspect", "bad.npz", ranks=2)
    # Only the first rank finds the file, and would go on to decode it with the other.
    Path("elsewhere").mkdir()
    second = [":", "-np", 1, "-wdir", Path("elsewhere").resolve(), trainer.program]
    both = ["inspect", "d.npz", *second, "inspect", "d.npz"]
    assert "seen by 1 of 2 ranks" in trainer.refuses(*both, ranks=1)


@pytest.mark.parametrize("labels", ["none", "labels", "y.npy"])
def test_a_runs_record_keeps_the_reading_options(trainer, tiny, labels):
    np.save("y.npy", np.arange(47) % 5)
    reading = ["--labels", labels, "--pixel-range", "-5..300"]
    first = trainer(*tiny, *reading, "--out", "run", "--max-steps", 1)
    again = trainer("--config", "config.toml", "--max-steps", 2, cwd="run")
    described = [re.search("Data: .*", result.stdout)[0] for result in (first, again)]
    assert described[0] == described[1] and "16-bit" in described[0] and len(losses("run")) == 2


def test_fewer_images_than_a_batch(trainer, images):
    assert "--batch-size 47 or less" in trainer.refuses("--data", images, "--batch-size", 48)


def test_no_output_replaces_or_joins_the_inputs(trainer):
    write_folder(pictures(4, 8))
    shard = write_h5(Path("photos/part1.h5"), {"x": pictures(4, 8)})
    before = shard.read_bytes()
    assert "input" in trainer.refuses("pack", "--data", "photos/part*", "--out", shard)
    assert "input" in trainer.refuses("preview", "--data", "photos/a", "--out", "photos/a/v.png")
    assert shard.read_bytes() == before


def test_a_pack_that_fails_leaves_the_old_file(trainer, images):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, 10**7))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    old = write(Path("out.h5"), "old")
    options = ["pack", "--data", images, "--out", old, "--image-size"]
    assert "too large" in trainer(*options, 300, status=1, preexec_fn=limit_file_size).stderr
    job = trainer.start(*options, 2000, "--reader-threads", 1)
    wait_until(lambda: list(Path().glob("out.h5.*")) or job.poll() is not None)
    job.send_signal(signal.SIGINT)
    assert "nothing was written" in finish(job, status=1).stderr
    assert list(Path().glob("out*")) == [old] and old.read_text() == "old"


def test_inspect(trainer, images, tiny):
    data = trainer("inspect", images).stdout
    assert data.startswith("47 images, 16x16, 8-bit, 3 classes")
    assert ["class", "2", "15", "2"] in [line.split() for line in data.splitlines()]
    trainer(*tiny, "--out", "run", "--max-steps", 1)
    trainer("export", "--from", "run", "--out", "w.safetensors")
    for path in ["run", checkpoints("run")[0]]:
        text = trainer("inspect", path).stdout
        assert "step 1 of 400" in text and data.splitlines()[-1] in text
    assert "resnet18, width 8" in trainer("inspect", "w.safetensors").stdout
