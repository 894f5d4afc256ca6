"""evaluate and predict: labels stay with their images, and names come back as they went in."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import simclr_trainer as st
from driver import pictures
from PIL import Image

# Dark, grey and bright, which any encoder tells apart.
KINDS = np.array([2, 0, 1, 1, 0, 2] * 4)
IMAGES = pictures(24, 16) // 8 + (100 * KINDS[:, None, None, None]).astype(np.uint8)


def fit(run, labels, **options):
    """The test set is in another order, and lacks a class."""
    test = np.flatnonzero(KINDS > 0)[::-1]
    options |= {"train_labels": labels, "test_labels": labels[test], "device": "cpu"}
    return st.evaluate(run, IMAGES, IMAGES[test], **options)


def test_results_are_those_of_the_command_line(trainer, run, images):
    files = ["--train-data", images, "--test-data", images, "--label-fraction", 0.5]
    want = json.loads(trainer("eval", "--from", run.path, *files, "--json", ranks=2).stdout)
    assert st.evaluate(run, images, str(images), label_fraction=0.5, ranks=2, device="cpu") == want


@pytest.mark.parametrize("classes", [[7, 10, 2], [1, 2, 3], ["007", "8", "none"]], ids=str)
def test_predictions_have_the_type_and_values_of_the_labels(run, classes):
    labels = np.array(classes)[KINDS]
    assert fit(run, labels, method="linear", out="c.safetensors")["balanced_accuracy"] == 1
    got = st.predict("c.safetensors", IMAGES, ranks=2, device="cpu")
    assert (
        got.labels.tolist() == labels.tolist() == got.classes[got.probabilities.argmax(1)].tolist()
    )
    assert got.names.tolist() == [str(row) for row in range(24)]
    np.testing.assert_allclose(got.probabilities.sum(1), 1, atol=1e-4)


@pytest.mark.parametrize(
    "classes, no_class", [(["=1+1", "(unreadable)", '\'a,"b"'], ""), ([0, 1, 2], -1)], ids=str
)
def test_awkward_names_and_unreadable_files(run, classes, no_class):
    labels = np.array(classes)[KINDS]
    fit(run, labels, method="linear", out="c.safetensors")
    names = ["'.png", "-1.png", "=A1.png", 'a,"\r\n.png', "b.png", os.fsdecode(b"\xff.png")]
    Path("new").mkdir()
    for name, image in zip(names, IMAGES, strict=False):
        Image.fromarray(image).save(Path("new", name))
    os.truncate("new/b.png", 60)
    got = st.predict("c.safetensors", "new", out="new.csv", max_unreadable=1, device="cpu")
    assert got.names.tolist() == names and Path("new.csv").exists()
    assert got.labels.tolist() == [*labels[:4], no_class, labels[5]]
    assert np.isnan(got.probabilities).sum(1).tolist() == [0, 0, 0, 0, 3, 0]


def test_fine_tuning_resumes_only_on_the_same_array(run):
    options = {"method": "finetune", "run_dir": "tuning", "epochs": 2, "batch_size": 8}
    with pytest.raises(st.StoppedEarly):
        fit(run, KINDS, max_time="0.001s", **options)
    with pytest.raises(st.InputError, match="train_data is not the array"):
        st.evaluate(run, IMAGES ^ 1, IMAGES, train_labels=KINDS, test_labels=KINDS, **options)
    assert fit(run, KINDS, **options)["test_images"] == 16


def test_an_edited_array_is_refused_wherever_eval_keeps_its_runs(run):
    options = {"method": "finetune", "run_dir": "tuning", "epochs": 1, "batch_size": 8}
    options |= {"repeats": 2, "train_labels": KINDS, "test_labels": KINDS, "device": "cpu"}
    st.evaluate(run, IMAGES, IMAGES, **options)
    Path("tuning/repeat-1").rename("other")
    place = Path("tuning/repeat-0")
    for folder in ("repeat-0", "repeat-1/fold-0", "baseline/repeat-0/fold-2", "baseline"):
        os.renames(place, "moving")
        os.renames("moving", place := Path("tuning", folder))
        with pytest.raises(st.InputError, match="train_data is not the array"):
            st.evaluate(run, IMAGES ^ 1, IMAGES, **options)


def test_an_encoder_cannot_predict(run):
    with pytest.raises(st.InputError, match="classifier"):
        st.predict(run, IMAGES)
