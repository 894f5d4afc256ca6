"""A run folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, init=False)
class Run:
    """The folder of a training run. It can be passed wherever a path can."""

    path: Path

    def __init__(self, path: str | Path) -> None:
        object.__setattr__(self, "path", Path(path).expanduser().absolute())

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl as they are now. Training rows have "loss", and validation
        rows "val_loss"."""
        text = (self.path / "metrics.jsonl").read_text(encoding="utf-8")
        # A running job may have written half of the last line.
        return [json.loads(line) for line in text.split("\n")[:-1]]

    @property
    def checkpoints(self) -> list[Path]:
        """The oldest comes first."""
        return sorted(self.path.glob("checkpoints/step-*.h5"))
