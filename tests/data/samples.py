"""Small images, and the ways to compare what was read with them."""

import io

import h5py
import numpy as np
from driver import require

require("PIL")
from PIL import Image  # noqa: E402


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def smooth(count, height, width, seed=0):
    """Colour images in which neighbouring pixels are alike, as in a photograph."""
    coarse = noise(count, 3, 3, 3, seed=seed)
    return np.stack([Image.fromarray(c).resize((width, height), Image.BICUBIC) for c in coarse])


def as_rgb(grey):
    return np.repeat(grey[..., None], 3, axis=-1)


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_h5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return path


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=isinstance(expected, np.ndarray))
