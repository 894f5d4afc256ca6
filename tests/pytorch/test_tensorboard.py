"""The event files, through TensorBoard's own reader."""

from driver import require

require("tensorboard")

from pathlib import Path

import numpy as np
from driver import checkpoints, rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def assert_shows_the_log(board, run):
    wanted = {}
    for row in rows(run):
        for name in row.keys() - {"step", "epoch"}:
            wanted.setdefault(name, []).append((row["step"], np.float32(row[name])))
    assert {"loss", "lr", "grad_norm", "embedding_spread", "val_loss", "knn_top1"} <= wanted.keys()
    board.Reload()
    shown = {
        tag: [(e.step, e.value) for e in board.Scalars(tag)] for tag in board.Tags()["scalars"]
    }
    assert shown == wanted


def test_a_resumed_run_is_one_curve(trainer, tiny, images):
    options = [*tiny, "--val-data", images, "--epochs", 3, "--save-every", 3, "--out", "run"]
    trainer(*options, "--max-steps", 8)
    watching = EventAccumulator("run/tensorboard")
    assert_shows_the_log(watching, "run")

    # As if the job had died after step 8, while it wrote an event, with step 6 saved.
    checkpoints("run")[-1].unlink()
    (events,) = Path("run/tensorboard").iterdir()
    events.write_bytes(events.read_bytes() + b"\x20\x00\x00")
    trainer(*options, ranks=2)
    assert [row["step"] for row in rows("run") if "loss" in row] == list(range(1, 13))
    assert_shows_the_log(watching, "run")
    # Also for a reader that would keep every point that the files hold.
    assert_shows_the_log(EventAccumulator("run/tensorboard", purge_orphaned_data=False), "run")


def test_options_and_views(trainer, tiny):
    trainer(*tiny, "--max-steps", 1, "--out", "*run*")
    trainer("preview", *tiny, "--out", "views.png")
    board = EventAccumulator(str(Path("*run*/tensorboard").rename("board"))).Reload()
    (sheet,) = board.Images("views")
    assert sheet.encoded_image_string == Path("views.png").read_bytes()
    assert board.SummaryMetadata("options").plugin_data.plugin_name == "text"
    (text,) = board.Tensors("options")[0].tensor_proto.string_val
    lines = Path("*run*/config.toml").read_text().split("\n")
    assert text.decode().split("\n") == ["    " + line for line in lines]
