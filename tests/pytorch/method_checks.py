"""A step of each method against its oracle in float64, for a program on either back end."""

import math
import os

import pytest
import torch
import torch.nn.functional as F
from driver import ONE_RAW_STEP, assert_close, gradients, losses, pictures, tensors
from evaluation import save
from pytorch import vit_peer

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it asks a server
import lightly.loss

METHODS = ["mocov3", "byol", "vicreg", "barlow", "dino"]
ENCODERS = {
    "resnet": ["--width", 8, "--image-size", 8],
    "vit": [*vit_peer.TINY_VIT, "--drop-path", 0],
}
HEAD = ["--proj-hidden", 20, "--proj-dim", 13]
OWN_OPTIONS = {
    "mocov3": ["--pred-hidden", 18, "--teacher-momentum", 0.7],
    "byol": ["--pred-hidden", 18, "--teacher-momentum", 0.7],
    "dino": ["--prototypes", 50, "--local-crops", 3, "--teacher-momentum", 0.7],
}
ALL_TRAINED = {"dino": ["--freeze-prototypes-epochs", 0], "mocov3": ["--freeze-embedding=false"]}


def small(objective, encoder):
    return ["--objective", objective, *ENCODERS[encoder], *HEAD, *OWN_OPTIONS.get(objective, [])]


def mocov3(groups, keys, options):
    temperature = options["temperature"]

    def one_way(q, k):
        logits = F.normalize(q, dim=1) @ F.normalize(k, dim=1).T / temperature
        return 2 * temperature * F.cross_entropy(logits, torch.arange(len(q)))

    return one_way(groups[0][0], keys[1]) + one_way(groups[0][1], keys[0])


def byol(groups, targets, _):
    negative_cosine = lightly.loss.NegativeCosineSimilarity()
    return sum(2 + 2 * negative_cosine(groups[0][view], targets[1 - view]) for view in (0, 1))


def barlow(groups, *_):
    """lightly 1.5 standardises the two views together, where the authors take each by itself."""
    x, y = (F.batch_norm(view, None, None, training=True) for view in groups[0])
    squares = (x.T @ y / len(x) - torch.eye(x.shape[1])) ** 2
    return squares.trace() + 0.0051 * (squares.sum() - squares.trace())


def multi_crop(groups, _, options):
    """All views of an image are each other's positives."""
    views = torch.cat(groups)
    z = F.normalize(views.flatten(0, 1), dim=1)
    image = torch.arange(views.shape[1]).repeat(len(views))
    same = image[:, None] == image
    itself = torch.eye(len(z), dtype=torch.bool)
    logits = z @ z.T / options["temperature"]
    left_out = same if options.get("objective") == "dcl" else itself
    positives = (logits * (same & ~itself)).sum(1) / (len(views) - 1)
    return (logits.masked_fill(left_out, -torch.inf).logsumexp(1) - positives).mean()


LOSSES = {
    "simclr": multi_crop,
    "dcl": multi_crop,
    "mocov3": mocov3,
    "byol": byol,
    "vicreg": lambda groups, *_: lightly.loss.VICRegLoss()(*groups[0]),
    "barlow": barlow,
}


def dino(student, teacher, groups, targets):
    """Also moves the teacher's centre."""

    def logits(network, views):
        return F.normalize(views, dim=-1) @ F.normalize(network.prototypes.weight, dim=1).T

    criterion = lightly.loss.DINOLoss(len(teacher.center), warmup_teacher_temp_epochs=0).double()
    criterion.center.copy_(teacher.center)
    loss = criterion(
        list(logits(teacher, targets).detach()), list(logits(student, torch.cat(groups))), epoch=0
    )
    teacher.center = criterion.center.flatten()
    return loss


def oracle_loss(run, views, micro_batch=0, training=True):
    """With the student and the teacher, if there is one."""
    options = vit_peer.recorded(run)
    objective = options.get("objective", "simclr")
    student = vit_peer.Network(run).train(training)
    groups = [student(group, micro_batch) for group in views]
    teacher = targets = None
    if "teacher-momentum" in options:
        teacher = vit_peer.Network(run, "teacher").train(training)
        targets = teacher(views[0], micro_batch).detach()
    if objective == "dino":
        return dino(student, teacher, groups, targets), student, teacher
    return LOSSES[objective](groups, targets, options), student, teacher


def check_first_step(trainer, run, objective, encoder, ranks, *extra, batch=10, micro_batch=0):
    """`run` takes the step, and `trainer` writes out what it starts from."""
    options = ["--data", save("images.h5", pictures(batch, 16)), *small(objective, encoder), *extra]
    options += ["--batch-size", batch, "--micro-batch", micro_batch, "--epochs", 3]
    options += [*ONE_RAW_STEP, "--lr", 0.05]
    # Or a ViT's features differ so little between images that batch norm magnifies their rounding.
    options += ["--mean", 0.5, "--std", 0.25] if encoder == "vit" else []
    options += ALL_TRAINED.get(objective, []) if encoder == "vit" or objective == "dino" else []
    views = vit_peer.starting_point(trainer, options, "run")
    loss, student, teacher = oracle_loss("run", views, micro_batch)
    loss.backward()

    run(*options, "--out", "run", ranks=ranks)
    assert losses("run") == pytest.approx([loss.item()], abs=1e-4)
    assert_close(*vit_peer.without_void(gradients("run"), student.gradients()), 1e-4)
    after = tensors("run")
    if running := student.running():
        assert_close({name: after[name] for name in running}, running, 1e-4)
    if teacher is None:
        return
    # MoCo's teacher has already made the move of the second step of three.
    rate = 0.3 * (1 + math.cos(math.pi / 3)) / 2 if objective == "mocov3" else 0.3
    want = {name: old + rate * (after[name] - old) for name, old in teacher.weights().items()}
    want |= teacher.running()
    if objective == "dino":
        want["prototypes.center"] = teacher.center.numpy()
    assert_close(tensors("run", "teacher"), want, 1e-4)
