"""Runs the built program, and reads what it writes."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

SOURCE = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("SIMCLR_BUILD", SOURCE / "build"))

# One machine, any user, more ranks than cores, and nothing beyond loopback.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    # For Open MPI 5, whose launcher refuses loopback but has no peer on one machine, and for MPICH.
    "PRTE_MCA_rmaps_default_mapping_policy": "slot:oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sysv",
}


def unavailable(reason):
    """Skips the test or the module; fails it where everything has to run, as in CI."""
    if os.environ.get("SIMCLR_SKIP_NOTHING"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def skip_under_address_sanitizer(reason="the kernels are some 50 times slower"):
    if b"__asan_init" in (BUILD / "trainer").read_bytes():
        pytest.skip(f"under AddressSanitizer {reason}")


def require(*modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            unavailable(f"the Python package {module} is not installed")


class Trainer:
    """Calling it runs the program to its end, alone or under mpirun, and checks its status."""

    def __init__(self, program=BUILD / "trainer", device="cpu"):
        self.program = program
        self.device = device
        self.jobs = []

    def start(self, *arguments, ranks=None, env=None, **options):
        words = [str(word) for word in arguments]
        computes = not words or words[0] not in ("export", "inspect", "pack")
        if self.device and computes and "--device" not in words:
            at = 1 if words and not words[0].startswith("-") else 0
            words[at:at] = ["--device", self.device]
        launcher = ["mpirun", "-np", str(ranks)] if ranks else []
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}
        job = subprocess.Popen(
            [*launcher, self.program, *words],
            env=inherited | MPI_ENVIRONMENT | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
            pipesize=1 << 20,  # so that a job whose output nobody reads yet does not stall
            **options,
        )
        self.jobs.append(job)
        return job

    def __call__(self, *arguments, status=0, timeout=300, **options):
        return finish(self.start(*arguments, **options), status, timeout)

    def refuses(self, *arguments, **options):
        """Expects status 2 and one message, which it returns."""
        return only_error(self(*arguments, status=2, **options))

    def end_jobs(self):
        for job in self.jobs:
            if job.poll() is None:
                kill(job)


def finish(job, status=0, timeout=300):
    stdout, stderr = job.communicate(timeout=timeout)
    assert status in (job.returncode, None), f"status {job.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def only_error(result):
    errors = [line for line in result.stderr.splitlines() if line.startswith("trainer: error: ")]
    assert len(errors) == 1, result.stderr
    assert "HDF5-DIAG" not in result.stderr
    return errors[0]


def children(pid):
    """The processes that a job has started; under mpirun, its ranks. MPICH has a proxy between."""
    found = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            found += map(int, (thread / "children").read_text().split())
    return [leaf for child in found for leaf in children(child) or [child]]


def kill(job):
    """SIGKILL for a job of ours and its ranks."""
    for pid in [*children(job.pid), job.pid]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    job.communicate()


def wait_until(condition, timeout=120, interval=0.01, explain=str):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain\n{explain()}"
        time.sleep(interval)


def rows(run):
    """The whole rows of a run's log, training and validation."""
    path = Path(run, "metrics.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def losses(run):
    return [row["loss"] for row in rows(run) if "loss" in row]


def untimed_rows(run):
    return [{k: v for k, v in row.items() if not k.endswith("_s")} for row in rows(run)]


def checkpoints(run):
    return sorted(Path(run, "checkpoints").glob("step-*.h5"))


def tensors(run, group="model"):
    with h5py.File(checkpoints(run)[-1]) as file:
        return {name: dataset[()] for name, dataset in file[group].items()}


# After one step under these options, the first moment in the checkpoint is the raw gradient.
ONE_RAW_STEP = ["--optimizer", "sgd", "--weight-decay", 0, "--max-steps", 1]


def gradients(run):
    return tensors(run, "optimizer/first_moment")


def relative_error(got, want):
    return float(np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-30))


def assert_close(got, want, tolerance):
    """Each tensor, in relative L2 norm. NaN fails."""
    assert want and got.keys() == want.keys()
    errors = {name: relative_error(got[name], want[name]) for name in want}
    assert not {name: error for name, error in errors.items() if not error <= tolerance}


def assert_rounded_to_bf16(got, want):
    """Sums of two terms, where the terms and the sum may each have lost 2^-8."""
    assert_close(got, want, 3 * 2**-8)
    assert not any((values.view(np.uint32) & 0xFFFF).any() for values in got.values())
    assert all((values.view(np.uint32) & 0xFFFF).any() for values in want.values())


def assert_same_run(run, other):
    """Bit for bit: weights, running statistics, momentum, any teacher, and log."""
    assert checkpoints(run)[-1].name == checkpoints(other)[-1].name
    with h5py.File(checkpoints(run)[-1]) as file:
        groups = ["model", "optimizer/first_moment", *({"teacher"} & file.keys())]
    for group in groups:
        assert_close(tensors(run, group), tensors(other, group), 0)
    assert untimed_rows(run) == untimed_rows(other) != []


def pictures(count, height, width=None, seed=0, channels=3):
    """Smooth and noisy at once, and unlike each other."""
    width = width or height
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width] / max(height, width)
    a, b, phase = random.uniform(-9, 9, (3, count, 1, 1, channels))
    waves = np.sin(a * x[..., None] + b * y[..., None] + phase)
    noise = random.normal(0, 12, waves.shape)
    return np.clip(128 + 100 * waves + noise, 0, 255).astype(np.uint8)
