"""How scripts/demo launches the program on machines with different numbers of GPUs."""

import os
import shutil
import subprocess

import pytest
from driver import SOURCE


@pytest.mark.parametrize(
    ("gpus", "visible", "ranks"),
    [(0, None, 2), (1, None, 1), (2, None, 2), (8, "3", 1), (8, "0,1", 2), (1, "", 2), (0, "0", 2)],
)
def test_one_gpu_gets_one_rank(tmp_path, gpus, visible, ranks):
    scripts = tmp_path / "scripts"
    scripts.mkdir()
    shutil.copy(SOURCE / "scripts/demo", scripts)
    listing = "".join(f"echo 'GPU {index}: NVIDIA H100'\n" for index in range(gpus)) or "exit 9"
    for name, text in {
        "setup": "",
        "build": "",
        "mpirun": 'echo "$@"',
        "nvidia-smi": listing,
    }.items():
        (scripts / name).write_text(f"#!/bin/sh\n{text}\n")
        (scripts / name).chmod(0o755)
    env = {"PATH": f"{scripts}:{os.environ['PATH']}"}
    env |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    launch = subprocess.check_output([scripts / "demo"], env=env, text=True)
    assert launch.startswith(f"-np {ranks} --bind-to none build/trainer ")
    assert "--device" not in launch
