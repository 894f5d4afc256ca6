"""eval's figures against scikit-learn's, on the scores that predict writes."""

import numpy as np
import pytest
from driver import require
from evaluation import embedded, evaluated, knn_votes, predicted, save, small_run, stripes

require("sklearn")
from sklearn import metrics  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
METHODS = {"linear": ["--l2", 0.1], "finetune": ["--epochs", 3]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return small_run(tmp_path_factory.mktemp("run"))


def labelled(count, classes, seed):
    """Unbalanced, and some images occur again with other labels, which ties their scores."""
    images, labels = stripes(count, max(classes) + 1, side=8, seed=seed)
    keep = np.isin(labels, classes) & ((labels != classes[0]) | (np.arange(count) % 3 == 0))
    images, labels = images[keep], labels[keep]
    return np.concatenate([images, images[:20]]), np.concatenate([labels, labels[20:40]])


def assert_figures(result, truth, scores, positive=None):
    classes = np.arange(len(result["classes"]))
    scores = np.pad(scores, ((0, 0), (0, len(classes) - scores.shape[1])))
    answers = scores.argmax(1)
    tested = np.unique(truth)
    assert set(scores[truth == tested[-1], tested[-1]]) & set(
        scores[truth != tested[-1], tested[-1]]
    )
    aucs = [metrics.roc_auc_score(truth == label, scores[:, label]) for label in tested]
    wanted = {
        "top1": metrics.accuracy_score(truth, answers),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, answers),
        "auc": np.mean(aucs),
        "f1": metrics.f1_score(truth, answers, average="macro"),
    }
    if positive is not None:
        wanted["auc"] = metrics.roc_auc_score(truth == positive, scores[:, positive])
        wanted["f1"] = metrics.f1_score(truth == positive, answers == positive)
    elif len(tested) == len(classes):
        wanted["auc"] = metrics.roc_auc_score(truth, scores, multi_class="ovr")
    assert {key: result[key] for key in wanted} == pytest.approx(wanted, abs=1e-12)
    assert result["confusion"] == metrics.confusion_matrix(truth, answers, labels=classes).tolist()
    assert result["positive_class"] == (None if positive is None else str(positive))
    f1s = metrics.f1_score(truth, answers, labels=tested, average=None)
    assert [row["f1"] for row in result["per_class"]] == pytest.approx(f1s, abs=1e-12)
    assert [row["auc"] for row in result["per_class"]] == pytest.approx(aucs, abs=1e-12)


CASES = {
    "two classes": ([0, 1], [0, 1], 1),
    "two classes with unused numbers": ([2, 4], [2, 4], 4),
    "many classes": (range(7), range(7), None),
    "a class that the test set lacks": (range(4), [0, 1, 3], None),
    "two of three classes": (range(3), [0, 2], None),
    "a class that the training set lacks": ([0, 1], range(3), None),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES)
def test_each_figure_is_scikit_learns_on_predicts_scores(trainer, run, case, method):
    known, tested, positive = CASES[case]
    images, truth = labelled(210, tested, seed=2)
    data = [save("train.h5", *labelled(210, known, seed=1)), save("test.h5", images, truth)]
    options = ["--method", method, *METHODS[method], "--out", "c.safetensors"]
    result = evaluated(trainer, run, *data, *options, ranks=3 if len(known) > 3 else None)
    table = predicted(trainer, "c.safetensors", "test.h5")
    assert table.labels == [result["classes"][label] for label in table.scores.argmax(1)]
    assert_figures(result, truth, table.scores, positive)
    if len(known) > 5:
        in_five = metrics.top_k_accuracy_score(truth, table.scores, k=5)
        assert result["top5"] == pytest.approx(in_five, abs=1e-12) and in_five < 1


@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (2, 0), (5, None), (5, 3)])
def test_knns_figures_are_scikit_learns_on_the_votes(trainer, run, classes, positive):
    """One neighbour gives nothing but ties, and no rounding can change a vote."""
    images, labels = stripes(100, classes, side=8, seed=1)
    queries, truth = labelled(150, range(classes), seed=2)
    data = [save("train.h5", images, labels), save("test.h5", queries, truth)]
    chosen = [] if positive in (1, None) else ["--positive-class", positive]
    result = evaluated(trainer, run, *data, "--knn-k", 1, *chosen, ranks=2)
    features = [embedded(trainer, run, file) for file in data]
    votes = knn_votes(features[0], labels, features[1], k=1)
    assert_figures(result, truth, votes / votes.sum(1, keepdims=True), positive)

    votes = knn_votes(features[0], labels, features[1], k=9)
    shares = votes / votes.sum(1, keepdims=True)
    aucs = [metrics.roc_auc_score(truth == label, shares[:, label]) for label in range(classes)]
    result = evaluated(trainer, run, *data, "--knn-k", 9)
    assert [row["auc"] for row in result["per_class"]] == pytest.approx(aucs, abs=1e-3)


# More images than features and fewer, and more classes than one transposition takes.
@pytest.mark.parametrize(("count", "classes"), [(600, 3), (12, 3), (600, 150)])
def test_the_probes_probabilities_are_scikit_learns(trainer, run, count, classes):
    images, labels = stripes(count, classes, side=8, seed=1)
    data = save("train.h5", images, labels)
    l2 = 0.05
    result = evaluated(
        trainer, run, data, data, "--method", "linear", "--l2", l2, "--out", "c.safetensors"
    )
    features = StandardScaler().fit_transform(embedded(trainer, run, data).astype(np.float64))
    peer = LogisticRegression(C=1 / (l2 * count), tol=1e-9, max_iter=5000).fit(features, labels)
    wanted = peer.predict_proba(features)
    scores = predicted(trainer, "c.safetensors", data).scores
    # A gradient of 1e-4 in each of 64 weights, over a curvature of at least l2.
    np.testing.assert_allclose(scores, wanted, atol=1e-4 * 8 / l2 / 4, equal_nan=False)
    assert result["train_loss"] == pytest.approx(metrics.log_loss(labels, wanted), abs=2e-3)
