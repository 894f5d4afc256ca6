"""What stage.sh makes of a command line. Shell functions stand in for Slurm."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from driver import SOURCE, pictures, require

require("PIL")
from PIL import Image  # noqa: E402

STAGE = """
say() { echo "$*" >&2; }
srun() { while [[ $1 == --* ]]; do shift; done; "$@"; }
squeue() { echo 1; }
export -f squeue
source "$1"
shift
options=("$@")
stage
printf '%s\\n' "${options[@]}"
"""


@pytest.fixture
def stage(trainer):
    for folder in ("local", "scans", "shards"):
        Path(folder).mkdir()
    for i, pixels in enumerate(pictures(3, 8)):
        Image.fromarray(pixels).save(f"scans/{i}.png")
        with tarfile.open(f"shards/{i}.tar", "w") as shard:
            shard.add(f"scans/{i}.png")
    Path("t.csv").write_text("\ufeffid,fold\n0,0\n1,1\n2,1\n")
    env = {
        "PATH": os.environ["PATH"],
        "TRAINER_LOCAL_DISK": str(Path("local").resolve()),
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NUM_NODES": "1",
    }

    def run(*options):
        command = ["bash", "-uc", STAGE, "bash", SOURCE / "slurm/stage.sh", *options]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        return done.stdout.splitlines(), done.stderr

    return run


def test_the_images_of_a_table_are_staged_by_their_root(stage, trainer):
    table = ["--data", "t.csv:fold!=0", "--path-template", "{id}.png"]
    options, said = stage(*table)
    assert options == table and "give their folder as --image-root" in said
    options, said = stage(*table, "--image-root=scans")
    shutil.rmtree("scans")
    assert "warning" not in said and trainer("inspect", *options[1:]).stdout.startswith("2 images")


def test_tar_shards_are_staged_by_their_folder(stage, trainer):
    options, said = stage("--data", "shards", "--val-data", "shards/{0..1}.tar")
    assert options[3] == "shards/{0..1}.tar" and "{0..1}.tar is not staged" in said
    one, _ = stage("--data", "shards/0.tar", "--val-data", "shards")
    shutil.rmtree("shards")
    assert trainer("inspect", one[1]).stdout.startswith("1 images")
    assert trainer("inspect", one[3]).stdout.startswith("3 images")
