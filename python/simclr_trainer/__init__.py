"""Self-supervised pre-training of image encoders, from images to predictions.

    import simclr_trainer as st
    run = st.train(data=images, out="runs/a", ranks=2, epochs=10)
    features = st.embed(run, images)

Each function starts the program `trainer` and waits for it. Keywords are the options of the
command, with underscores for hyphens. The manual's page is docs/python.md.
"""

from .commands import compare, embed, evaluate, export, predict, train
from .encoder import load_encoder
from .errors import InputError, StoppedEarly, TrainerError
from .predictions import Predictions
from .run import Run

__all__ = [
    "InputError",
    "Predictions",
    "Run",
    "StoppedEarly",
    "TrainerError",
    "compare",
    "embed",
    "evaluate",
    "export",
    "load_encoder",
    "predict",
    "train",
]
