"""The program on emulated GPUs or, with SIMCLR_REAL_GPU=1, on this machine's own."""

import os

import pytest
from driver import BUILD

ON_REAL_GPU = bool(os.environ.get("SIMCLR_REAL_GPU"))
EMULATED = BUILD / "tests" / "emulated_trainer"


def require_emulator():
    if ON_REAL_GPU:
        pytest.skip("needs the emulator")


def machine(**settings):
    """The environment that describes the emulated GPUs; machine.h has the settings."""
    if ON_REAL_GPU and not settings:
        return {"SIMCLR_SHARE_GPU": "1", "NCCL_SOCKET_IFNAME": "lo"}
    require_emulator()
    settings = {"gpus": 4, "multiprocessors": 1} | settings
    return {f"CUDA_ON_CPU_{name.upper()}": str(value) for name, value in settings.items()}
