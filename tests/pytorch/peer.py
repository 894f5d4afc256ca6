"""One training step in plain PyTorch, from the weights and views that the program writes out."""

import copy
import functools

import h5py
import simclr_model
import torch
import torch.nn.functional as F

torch.set_num_threads(1)


def exported(trainer, run):
    trainer("export", "--from", run, "--out", "model.safetensors", "--with-head")
    return simclr_model.load("model.safetensors")


def starting_point(trainer, options):
    """The untrained model, and the first step's views as [2, B, C, H, W]."""
    trainer(*options, "--max-steps", 0, "--out", "start")
    trainer("preview", *options, "--out", "views.h5")
    with h5py.File("views.h5") as file:
        views = torch.from_numpy(file["views"][()]).permute(0, 1, 4, 2, 3).contiguous()
    return exported(trainer, "start"), views


def nt_xent(projections, temperature):
    """Of [2, B, D]."""
    z = F.normalize(projections.flatten(0, 1), dim=1)
    logits = (z @ z.T / temperature).fill_diagonal_(-torch.inf)
    partners = torch.arange(len(z)).roll(len(z) // 2)
    return F.cross_entropy(logits, partners), (logits.argmax(1) == partners).double().mean()


def dcl(projections, temperature):
    z = F.normalize(projections.flatten(0, 1), dim=1)
    logits = z @ z.T / temperature
    image = torch.arange(projections.shape[1]).repeat(2)
    negatives = logits.masked_fill(image[:, None] == image, -torch.inf)
    positive = logits.diagonal(len(z) // 2).repeat(2)
    return (negatives.logsumexp(1) - positive).mean(), (
        positive > negatives.amax(1)
    ).double().mean()


def supcon(projections, temperature, labels):
    """An image with a negative label is a class of its own."""
    z = F.normalize(projections.flatten(0, 1), dim=1)
    labels = torch.as_tensor(labels)
    classes = torch.where(labels < 0, -1 - torch.arange(len(labels)), labels).repeat(2)
    positives = (classes[:, None] == classes).fill_diagonal_(False)
    logits = (z @ z.T / temperature).fill_diagonal_(-torch.inf)
    losses = -logits.log_softmax(1).masked_fill(~positives, 0).sum(1) / positives.sum(1)
    return losses.mean(), positives.gather(1, logits.argmax(1, keepdim=True)).double().mean()


def loss_of(objective, labels):
    """For a batch with these labels."""
    losses = {"simclr": nt_xent, "dcl": dcl, "supcon": functools.partial(supcon, labels=labels)}
    return losses[objective]


def step(model, views, temperature, dtype, slices=None, loss_function=nt_xent, loss_scale=1):
    """Batch norm sees each of `slices`, a size or a list of sizes, on its own.

    A 16-bit `dtype` means autocast. The model runs on the device of `views`.
    """
    autocast = torch.autocast(views.device.type, dtype, enabled=dtype.itemsize == 2)
    dtype = torch.promote_types(dtype, torch.float32)
    model = copy.deepcopy(model).to(views.device, dtype).train()
    pieces = views.to(dtype).split(slices or views.shape[1], dim=1)
    with autocast:
        outputs = [model.head(model(piece.flatten(0, 1))).unflatten(0, (2, -1)) for piece in pieces]
    loss, top1 = loss_function(torch.cat(outputs, dim=1).to("cpu", dtype), temperature)
    (loss_scale * loss).backward()
    return {
        "loss": loss.item(),
        "top1": top1.item(),
        "gradients": {
            name: p.grad.double().cpu().numpy() / loss_scale for name, p in model.named_parameters()
        },
        "running": {
            name: b.cpu().numpy() for name, b in model.named_buffers() if "running" in name
        },
    }
