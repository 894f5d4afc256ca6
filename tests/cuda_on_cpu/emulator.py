"""The program on emulated GPUs."""

from driver import BUILD

EMULATED = BUILD / "tests" / "emulated_trainer"


def machine(**settings):
    """The environment that describes the emulated GPUs; machine.h has the settings."""
    settings = {"gpus": 4, "multiprocessors": 1} | settings
    return {f"CUDA_ON_CPU_{name.upper()}": str(value) for name, value in settings.items()}
