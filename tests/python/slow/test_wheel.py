"""The wheel that pip builds, in a new virtual environment."""

from driver import require

require("pip", "scikit_build_core")

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from driver import BUILD, SOURCE, pictures, unavailable

CACHE = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))

USE = """
import importlib.util, numpy, simclr_trainer as st
images = numpy.load("images.npy")
run = st.train(data=images, out="runs/a", ranks=2, epochs=1, width=8, batch_size=10, device="cpu")
numpy.save("features.npy", st.embed(run, images, device="cpu"))
assert not importlib.util.find_spec("torch")
try:
    st.load_encoder(run)
except ImportError as error:
    print(error)
"""


def output_of(*words, status=0):
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == status, done.stdout
    return done.stdout


def pip_wheel(monkeypatch, defines, status=0):
    """Beside this build and with its settings, each compiler command is the same to ccache."""
    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    monkeypatch.setenv("CMAKE_GENERATOR", CACHE["CMAKE_GENERATOR"])
    ours = r"SIMCLR_(CUDA|WERROR|UNITY_BUILD|WITHOUT_FORMATS)|\w+_COMPILER(_LAUNCHER)?"
    same = {name: value for name, value in CACHE.items() if re.fullmatch(ours, name) and value}
    settings = [f"-Ccmake.define.{name}={value}" for name, value in (same | defines).items()]
    with tempfile.TemporaryDirectory(prefix="build-wheel-", dir=BUILD.parent) as folder:
        offline = ["--no-build-isolation", "--no-index", "--no-deps", f"-Cbuild-dir={folder}"]
        pip = [sys.executable, "-m", "pip", "wheel", "--wheel-dir=dist"]
        return output_of(*pip, *offline, *settings, SOURCE, status=status)


def test_it_carries_the_program_and_trains_on_an_array(monkeypatch, trainer):
    if "ccache" not in CACHE.get("CMAKE_CXX_COMPILER_LAUNCHER", "") or CACHE["SIMCLR_SANITIZE"]:
        unavailable("without ccache, or with sanitizers, the whole program would be compiled again")
    pip_wheel(monkeypatch, {})
    (wheel,) = Path("dist").iterdir()
    assert wheel.name.startswith(f"simclr_trainer-{CACHE['CMAKE_PROJECT_VERSION']}-py3-none-linux")
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {f"simclr_trainer/{path.name}" for path in SOURCE.glob("python/simclr_trainer/*.py")}
    carried = {f"simclr_trainer/{name}" for name in ("py.typed", "bin/trainer", "bin/mpirun.txt")}
    assert names == sources | carried
    networks = zipfile.ZipFile(wheel).read("simclr_trainer/networks.py")
    assert networks == (SOURCE / "python/simclr_model.py").read_bytes()

    for name in ("TRAINER", "PYTHONPATH"):
        monkeypatch.delenv(name)
    programs = Path("my venv/bin").absolute()
    output_of(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    output_of(*pip, "install", "--no-index", "--no-deps", wheel)
    (packages,) = programs.parent.glob("lib/python*/site-packages")
    (packages / "numpy").symlink_to(Path(np.__file__).parent)
    launched = output_of(
        "mpirun", "--allow-run-as-root", "-n", "1", programs / "trainer", "--count-ranks"
    )
    assert launched == "MPI ranks: 1\n"

    # The first mpirun on the PATH may be of another MPI.
    (programs / "mpirun").symlink_to("/bin/false")
    np.save("images.npy", pictures(30, 16))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(programs), prepend=os.pathsep)
        printed = output_of(programs / "python", "-c", USE)
    assert "Job: 2 ranks" in printed and "load_encoder needs PyTorch" in printed
    trainer("embed", "--from", "runs/a", "--data", "images.npy", "--out", "expected.npy")
    np.testing.assert_allclose(np.load("features.npy"), np.load("expected.npy"), equal_nan=False)


def test_pip_names_the_missing_system_packages(monkeypatch):
    hidden = {"lzf_LIBRARY": "OFF", "csv_LIBRARY": "OFF", "SIMCLR_DOWNLOAD": "OFF"}
    printed = pip_wheel(monkeypatch, hidden, status=1)
    assert "apt-get install liblzf-dev libcsv-dev" in printed
    assert "pip install -C cmake.define.SIMCLR_DOWNLOAD=ON" in printed
