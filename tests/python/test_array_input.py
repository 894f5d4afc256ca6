"""Arrays of images and labels are read as they are given, or refused."""

import re

import h5py
import numpy as np
import pytest
import simclr_trainer as st
from driver import pictures

IMAGES = pictures(12, 16, 20, seed=1)


def assert_names(error, keyword):
    assert keyword in str(error) and not re.search(r"\.simclr-|\.np[yz]", str(error))


def features_of_file(trainer, run, images, *options):
    with h5py.File("plain.h5", "w") as file:
        file["images"] = images
    trainer("embed", "--from", run.path, "--data", "plain.h5", "--out", "plain.npy", *options)
    features = np.load("plain.npy")
    assert np.isfinite(features).all() and len(np.unique(features, axis=0)) == len(images)
    return features


def test_every_layout_in_memory_gives_the_features_of_a_plain_file(trainer, run, monkeypatch):
    monkeypatch.setattr("simclr_trainer.arrays.BYTES_PER_PIECE", 5 * IMAGES[0].nbytes)
    want = features_of_file(trainer, run, IMAGES)
    np.save("mapped.npy", np.concatenate([IMAGES[:3], 0 * IMAGES]))
    mapped = np.load("mapped.npy", mmap_mode="c")[3:]
    mapped[:] = IMAGES  # the file keeps its zeros
    layouts = {
        "channels first": IMAGES.transpose(0, 3, 1, 2),
        "Fortran": np.asfortranarray(IMAGES),
        "strided": np.repeat(IMAGES[::-1, ..., ::-1], 2, axis=2)[::-1, :, ::2, ::-1],
        "mapped": mapped,
        "big-endian": IMAGES.astype(">i4"),
        "half": IMAGES.astype(np.float16),
    }
    for name, images in layouts.items():
        got = st.embed(run, images, device="cpu")
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, want, atol=1e-5, equal_nan=False, err_msg=name)


def test_floats_from_0_to_1_are_not_black_to_an_encoder_of_bytes(trainer, run):
    want = features_of_file(trainer, run, IMAGES)
    np.testing.assert_allclose(st.embed(run, IMAGES / 255, device="cpu"), want, atol=1e-5)


def test_grey_flattened_and_single_images(trainer, run):
    grey = IMAGES[:, :, :16, 0]
    want = features_of_file(trainer, run, grey)
    flat = st.embed(run, grey.reshape(12, -1), axes="N(HW)", device="cpu")
    np.testing.assert_allclose(flat, want, atol=1e-5)
    np.testing.assert_allclose(st.embed(run, grey[:1], device="cpu"), want[:1], atol=1e-5)


@pytest.mark.parametrize(
    "images, options, cause",
    [
        (IMAGES[0], {}, r"\(16, 20, 3\).*data\[None\]"),
        (IMAGES[0, :, :16, 0], {}, r"\(16, 16\).*data\[None\]"),
        (IMAGES[0], {"axes": "HWC"}, "must start with N"),
        (IMAGES[None], {}, r"\(1, 12, 16, 20, 3\)"),
        (IMAGES[:0], {}, "no images"),
        (IMAGES.astype(complex), {}, "complex128"),
        (np.array(["a.png", "b.png"]), {}, "<U5"),
        (["a.png", "b.png"], {}, "not list"),
        (np.ma.masked_less(IMAGES, 100), {}, "masked"),
        (np.where(IMAGES > 100, np.nan, 0.5), {}, "NaN"),
        (np.zeros((4, 8, 20, 9)), {}, "channels first or last"),
    ],
)
def test_what_could_be_misread_is_refused(run, images, options, cause):
    with pytest.raises(st.InputError, match=cause) as caught:
        st.embed(run, images, **options)
    assert_names(caught.value, "data")


def labels_as_read(run, labels):
    st.embed(run, IMAGES, labels=labels, out="features.npy", device="cpu")
    numbers = np.load("features.labels.npy").tolist()
    if not isinstance(labels, list) or not isinstance(labels[0], str):
        return numbers
    names = [name.decode() for name in np.load("features.class_names.npy")]
    return [names[number] if number >= 0 else None for number in numbers]


def test_labels_keep_their_images_and_their_spelling(run):
    numbers = np.array([3, 0, -1, 2] * 3)
    assert labels_as_read(run, np.repeat(numbers, 2)[::2, None]) == numbers.tolist()
    assert labels_as_read(run, [3, 0.0, None, np.float32(2)] * 3) == numbers.tolist()
    assert labels_as_read(run, [True, None, np.False_] * 4) == [1, -1, 0] * 4
    words = ["007", "none", "8", "grün, 1"] * 2
    missing = ["", None, np.nan, np.float32("nan")]
    assert labels_as_read(run, [*words, *missing]) == [*words, None, None, None, None]


@pytest.mark.parametrize(
    "labels, cause",
    [
        ([0, 1] * 5, "10 labels for 12 images"),
        ([0.5, 1] * 6, "whole numbers"),
        ([0.5, 1, None] * 4, "whole numbers"),
        (["cat", 1] * 6, "all strings or all numbers"),
        (["1", "01"] * 6, "two spellings"),
        (np.array([["a", "b"]] * 6), r"shape \(6, 2\)"),
        ([[0], [1, 2]] * 6, "one label per image"),
        (np.array([b"\xff"] * 12), "UTF-8"),
    ],
)
def test_bad_labels_are_refused(run, labels, cause):
    with pytest.raises(st.InputError, match=cause) as caught:
        st.embed(run, IMAGES, labels=labels)
    assert_names(caught.value, "labels")


def test_three_grey_images_get_advice_that_an_array_can_follow(run, capsys):
    st.embed(run, IMAGES[:3, ..., 0], device="cpu")
    warning = capsys.readouterr().err
    assert "data: is read as three grey images. One colour image is data[None]" in warning
    st.embed(run, IMAGES[:3, ..., 0], axes="NHW", device="cpu")
    assert "three grey" not in capsys.readouterr().err
