"""Launch mistakes, from the environment that each leaves. tests/slurm makes them for real."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from driver import MPI_ENVIRONMENT, only_error, unavailable
from jobs import PROMPTLY, SMALL, host, promptly

BRIEF = [*SMALL, "--max-steps", 0, "--out", "run"]
STEP_OF_FOUR = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}


def test_srun_without_pmix_is_explained_by_one_task(trainer):
    with promptly():
        message = trainer.refuses(*BRIEF, env=STEP_OF_FOUR | {"SLURM_PROCID": "0"})
        other = trainer(*BRIEF, env=STEP_OF_FOUR | {"SLURM_PROCID": "3"}, status=2)
    assert "4 tasks without PMIx" in message and "srun --mpi=pmix" in message
    assert other.stderr == "" and not Path("run").exists()


def test_worlds_of_one_rank(trainer):
    # As under the mpiexec of another MPI.
    other_mpi = {"PMI_SIZE": "4", "PMI_RANK": "0", "OMPI_MCA_ess_singleton_isolated": "1"}
    with promptly():
        message = trainer.refuses(*BRIEF, env=other_mpi)
    assert "4 processes, but each is an MPI world of one rank" in message
    assert not Path("run").exists()


def test_one_rank_in_an_allocation_of_many_tasks(trainer):
    with promptly():
        result = trainer(*SMALL, "--max-steps", 0, env={"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8"})
    assert "has 8 tasks, but the program runs as one rank" in result.stderr
    assert Path("runs/slurm-7/config.toml").exists()


def test_gpus_that_were_allocated_but_cannot_be_used(trainer):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    given = hidden | {"SLURM_GPUS_ON_NODE": "2"}
    with promptly():
        message = trainer.refuses(*BRIEF, "--device", "auto", env=given, ranks=2)
    assert f"was given GPUs, but {host()}" in message and "--device cpu" in message
    trainer(*BRIEF, "--device", "cpu", env=given)
    assert "Using the CPU" in trainer(*BRIEF, "--device", "auto", env=hidden).stdout


def test_ranks_bound_to_one_core_of_an_idle_node(trainer, monkeypatch):
    if len(os.sched_getaffinity(0)) < 2:
        unavailable("this needs two cores")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    policies = ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"]
    policies += ["PRTE_MCA_rmaps_default_mapping_policy"]  # oversubscribing would unbind them
    with promptly():
        bound = trainer("doctor", ranks=1, env=dict.fromkeys(policies, "hwthread"))
    assert re.search(r"to 1 of its \d+ cores.*--bind-to none", bound.stderr)
    assert "idle" not in trainer("doctor", ranks=1).stderr


@pytest.mark.parametrize("blind", [0, 1])
def test_a_file_that_only_some_ranks_see(trainer, images, blind):
    Path("0").mkdir()
    Path("1").mkdir()
    Path(f"{1 - blind}/images.h5").symlink_to(images)
    command = [trainer.program, "--device", "cpu", "--data", "images.h5:/images", *map(str, BRIEF)]
    result = subprocess.run(
        ["mpirun", "-np", "1", "-wdir", "0", *command, ":", "-np", "1", "-wdir", "1", *command],
        env=os.environ | MPI_ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PROMPTLY,
    )
    assert result.returncode == 2
    assert f"not for rank {blind} on {host()}" in only_error(result)


def test_a_lone_process_shares_no_session_folder_with_others(trainer):
    Path("file").touch()
    trainer(*BRIEF, env={"OMPI_MCA_orte_tmpdir_base": str(Path("file/folder").absolute())})


def test_doctor(trainer):
    with promptly():
        output = trainer("doctor", ranks=2).stdout
    assert re.findall(rf"^(\d) +{host()}\S* +\d\S* .* CPU", output, re.M) == ["0", "1"]
    assert re.search(r"MPI.* v?\d+\.\d+", output) and re.search(r"HDF5 \d+\.\d+", output)
    assert float(re.search(r"correct;.* bus bandwidth ([\d.]+) GB/s", output)[1]) > 0
