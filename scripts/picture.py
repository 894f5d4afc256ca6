#!/usr/bin/env python3
"""Draws the README's picture, from `trainer preview --out VIEWS.h5` and a run that logs every step.

scripts/picture.py VIEWS.h5 RUN docs/overview.png
"""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
from matplotlib.figure import Figure

SMOOTHING_STEPS = 20


def main() -> None:
    views_file, run, out = sys.argv[1:]
    with h5py.File(views_file) as file:
        views = file["views"][:]
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    losses = [row["loss"] for row in rows if "loss" in row]

    figure = Figure(figsize=(10, 3), layout="constrained")
    sheet, curve = figure.subplots(1, 2, width_ratios=[3, 2])
    framed = np.pad(views, [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=1)
    sheet.imshow(np.vstack([np.hstack(row) for row in framed]).clip(0, 1))
    sheet.set_title("Two views of each image")
    sheet.set_axis_off()
    steps = range(1, len(losses) + 1)
    curve.plot(steps, losses, color="C0", alpha=0.25, linewidth=0.6)
    mean = np.convolve(losses, np.full(SMOOTHING_STEPS, 1 / SMOOTHING_STEPS), "valid")
    curve.plot(steps[SMOOTHING_STEPS - 1 :], mean, color="C0")
    curve.set(title="Loss", xlabel="step")
    curve.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    main()
