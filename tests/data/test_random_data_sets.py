"""A random data set is packed to what was written, or refused with its cause. None is misread.

Only one that is in doubt may be refused, and the option that decides must then read it.
SIMCLR_SEEDS=N tries N seeds, and SIMCLR_SEEDS=FIRST:END a range of them.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from driver import only_error
from random_data_sets import kind_of, write_data_set

SEEDS = range(*map(int, os.environ.get("SIMCLR_SEEDS", "130").split(":")))
HALF_A_LEVEL = 0.51 / 65535


def pack(reader, data_set, part):
    """What the part holds, or None if it was rightly refused and no option reads it."""
    result = reader.run_pack(data_set.path + part, *data_set.options)
    if result.returncode != 0:
        assert result.returncode == 2, f"status {result.returncode}: {result.stderr}"
        message = only_error(result)
        assert data_set.doubts, f"refused, though nothing is in doubt: {message}"
        named = any(name in message for name in os.listdir())
        assert named, f"refused without a file's name: {message}"
        assert not list(Path().glob("packed.h5*"))
        if data_set.has_no_reading:
            return None
        decided = data_set.path + part + data_set.deciding_suffix
        result = reader.run_pack(decided, *data_set.options, *data_set.deciding_options)
        assert result.returncode == 0, f"refused, though decided: {result.stderr}after {message}"
    print(result.stdout + result.stderr)
    with h5py.File("packed.h5") as file:
        packed = SimpleNamespace(images=file["images"][()], labels=None, class_names=None)
        if "labels" in file:
            packed.labels = file["labels"][()]
            packed.class_names = list(file["class_names"].asstr()[()])
    Path("packed.h5").unlink()
    return packed


def check_one_rising_map(light, level, stored, sound):
    """`light` is in 0..1, in steps of `level`."""
    low, high = np.percentile(stored[sound], [1, 99])
    bulk = (stored.clip(low - 1e6 * (high - low), high + 1e6 * (high - low)) - low) / (high - low)
    inside = sound & (light > 0) & (light < 1)
    assert np.unique(light[inside]).size > 1, "pixels: no contrast is left"
    slope, offset = np.polyfit(bulk[inside], light[inside], 1)
    line = offset + slope * bulk
    error = np.abs(line.clip(0, 1) - light).max()
    assert error <= level, f"pixels: {error:.2g} from any one affine map"
    assert slope >= 0.2, f"pixels: the bulk spans {slope:.2g} of the range"
    clipped = np.mean(np.abs(line[sound] - 0.5) > 0.5 + level)
    assert clipped < 0.01, f"pixels: {clipped:.1%} are clipped"
    if np.unique(stored[inside]).size > 256:
        assert level < 1 / 255, "pixels: cut to 8 bits"


def check_pixels(data_set, parts):
    for packed, rows in zip(parts, data_set.parts.values(), strict=True):
        written = (len(rows), *data_set.stored.shape[1:3], 3)
        assert packed.images.shape == written, f"shape: {packed.images.shape}, not {written}"
    whites = [np.iinfo(packed.images.dtype).max for packed in parts]
    light = np.concatenate([p.images / white for p, white in zip(parts, whites, strict=True)])
    rows = np.concatenate(list(data_set.parts.values()))

    def as_read(values):
        return np.broadcast_to(values[rows], light.shape)

    if data_set.exact is None:
        stored = as_read(data_set.stored).astype(float)
        check_one_rising_map(light, 1 / min(whites), stored, as_read(data_set.sound))
    else:
        error = np.abs(light - as_read(data_set.exact)).max()
        assert error <= HALF_A_LEVEL, f"pixels: {error:.2g} from their conventional scale"


def check_labels(data_set, parts):
    if data_set.classes is None:
        assert all(packed.labels is None for packed in parts), "labels: none were written"
        return
    assert all(packed.labels is not None for packed in parts), "labels: not found"
    names = parts[0].class_names
    assert all(packed.class_names == names for packed in parts), "labels: two lists of classes"
    labels = np.concatenate([packed.labels for packed in parts])
    written = [data_set.classes[row] for rows in data_set.parts.values() for row in rows]
    assert labels.min() >= 0, "labels: some are missing"
    read = [names[label] for label in labels]
    assert len(set(labels)) == len(set(written)), f"labels: {read}, not {written}"
    if isinstance(written[0], str):
        assert read == written, "labels: other classes"
        return
    assert [float(name) for name in read] == written, "labels: other classes"
    if data_set.numbers_are_labels:
        assert (np.diff(labels[np.argsort(written)]) >= 0).all(), "labels: not in numeric order"
        if len(set(written)) == max(written) + 1:
            assert labels.tolist() == written, "labels: renumbered"


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed}-{kind_of(seed)}")
def test_it_is_read_as_written_or_refused(reader, seed):
    data_set = write_data_set(seed)
    print(data_set)
    parts = [pack(reader, data_set, part) for part in data_set.parts]
    if parts != [None]:
        check_pixels(data_set, parts)
        check_labels(data_set, parts)
