"""Checks many image files with one run of the program."""

import re
import resource
import shutil
from pathlib import Path

import numpy as np
from driver import BUILD
from samples import as_rgb, write

HEIGHT, WIDTH = 37, 42  # neither is a multiple of a tile's side, or of 8


def values(dtype, *channels, bits=None, seed=0):
    """Noise over the whole range, with both extremes and with runs. Floats are from 0 to 1."""
    random = np.random.default_rng(seed)
    shape = (HEIGHT, WIDTH, *channels)
    if np.dtype(dtype).kind == "f":
        return (values(np.uint16, *channels, seed=seed) / 65535).astype(dtype)
    bits = bits or 8 * np.dtype(dtype).itemsize
    low = -(1 << bits - 1) if np.dtype(dtype).kind == "i" else 0
    high = low + (1 << bits) - 1
    pixels = random.integers(low, high, shape, dtype, endpoint=True)
    pixels[3:9, 5:30], pixels[20:, 35:], pixels[0, 1] = low, high, high
    return pixels


def levels(pixels, low, high):
    """What `pack` makes of them at 16 bits."""
    return np.floor((pixels.astype(float) - low) * (65535 / (high - low)) + 0.5)


def write_folder(files):
    shutil.rmtree("files", ignore_errors=True)
    for name, content in files.items():
        write(Path("files", name), content)
    return "files"


def assert_packs(reader, cases, *options):
    """`cases` has the content and the expected pixels for each file name."""
    packed = reader.pack(write_folder({name: case[0] for name, case in cases.items()}), *options)
    assert sorted(packed.names) == sorted(cases), packed.log
    wrong = []
    for name, image in zip(packed.names, packed.images, strict=True):
        expected = np.asarray(cases[name][1])
        if not np.array_equal(image, as_rgb(expected) if expected.ndim == 2 else expected):
            wrong.append(name)
    assert not wrong, wrong
    return packed


def read_each(reader, files, sound, *options):
    """The message or else the packed pixels for each file name, and all that was printed.

    Copies of the `sound` file stand in for the others."""
    extension = Path(next(iter(files))).suffix
    copies = {f"sound-{i}{extension}": sound for i in range(len(files) // 2 + 1)}
    packed = reader.pack(write_folder(files | copies), "--max-unreadable", len(files), *options)
    found = dict(zip(packed.names, packed.images, strict=True))
    found |= re.findall(r"files/(\S+): (.*)\. Replace or remove it", packed.log)
    return {name: found[name] for name in files}, packed.log


def assert_refuses(reader, cases, sound):
    """`cases` has the content and a part of the message for each file name."""
    files = {name: case[0] for name, case in cases.items()}
    found, _ = read_each(reader, files, sound, "--image-size", 8, "--pixel-range", "0,255")
    messages = {name: each if isinstance(each, str) else "read" for name, each in found.items()}
    wrong = {name: text for name, text in messages.items() if cases[name][1] not in text}
    assert not wrong, wrong


def truncations(files, count):
    return {
        f"{size}-{name}": content[:size]
        for name, content in files.items()
        for size in np.linspace(8, len(content) - 3, count, dtype=int)
    }


def mutations(files, count, first=0):
    """One to three bytes change, in half of the files among the 400 from `first`."""
    random = np.random.default_rng(0)
    mutated = {}
    for name, content in files.items():
        for index in range(count):
            changed = bytearray(content)
            end = len(content) if index % 2 else min(first + 400, len(content))
            for at in random.integers(first, end, 1 + index % 3):
                changed[at] = random.choice([0, 255, changed[at] ^ 1 << random.integers(8)])
            mutated[f"{index}-{name}"] = bytes(changed)
    return mutated


def refusal_in_little_memory(reader, name, content):
    """An allocation of a forged size would fail, and with another status and message."""

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))

    has_shadow_memory = b"__asan_init" in (BUILD / "trainer").read_bytes()
    arguments = ["pack", "--data", write(Path(name), content), "--out", "refused.h5"]
    return reader.trainer.refuses(*arguments, preexec_fn=None if has_shadow_memory else limit)
