"""Where the program is, and how mpirun starts it."""

import os
import shutil
import sys
from importlib.resources import files
from pathlib import Path

from .errors import TrainerError

# As variables, because each MPI ignores those of the others but refuses their options. The user's
# own values win. MPICH allows root, oversubscribes and leaves ranks unbound without being asked.
MPI_DEFAULTS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Open MPI 4 would bind each of one or two ranks, with all its threads, to a single core.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    # The same for Open MPI 5.
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": "slot:oversubscribe",
}

# Under Slurm, mpirun starts one helper per node with srun, and the ranks inherit its cores. It must
# not wait for those that this Python holds, if that is a job step too.
SLURM_SETTINGS = {"SLURM_CPU_BIND": "none", "SLURM_OVERLAP": "1"}


def carried(name: str) -> Path:
    """A file that the build put into the wheel."""
    path = Path(str(files("simclr_trainer") / "bin" / name))
    if not path.exists():
        raise TrainerError(
            "this copy of simclr_trainer does not carry the program. Install it with pip, or set "
            "TRAINER to the path of a built trainer"
        )
    return path


def executable(name: str, variable: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise TrainerError(f"there is no program {name}. Install it, or set {variable} to its path")
    return os.path.abspath(path)


def command_line(ranks: int | None) -> list[str]:
    """The words before the program's arguments. With None, the program runs without mpirun."""
    chosen = os.environ.get("TRAINER")
    program = executable(chosen or str(carried("trainer")), "TRAINER")
    if ranks is None:
        return [program]
    usual = "mpirun" if chosen else carried("mpirun.txt").read_text()
    mpirun = executable(os.environ.get("TRAINER_MPIRUN") or usual, "TRAINER_MPIRUN")
    return [mpirun, "-n", str(ranks), program]


def environment() -> dict[str, str]:
    variables = MPI_DEFAULTS | dict(os.environ) | SLURM_SETTINGS | {"TRAINER_TAGGED_LINES": "1"}
    # In a step on fewer nodes than its job has, this list is the job's but the task counts are the
    # step's, and MPICH's mpirun crashes.
    step_nodes = variables.get("SLURM_STEP_NODELIST")
    if step_nodes and variables.get("SLURM_NNODES") != variables.get("SLURM_JOB_NUM_NODES"):
        variables["SLURM_NODELIST"] = step_nodes
    return variables


def main() -> None:
    """The command `trainer` of a pip installation, which becomes the carried program."""
    program = str(carried("trainer"))
    os.execv(program, [program, *sys.argv[1:]])
