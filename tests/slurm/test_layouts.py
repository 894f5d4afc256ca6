"""The ranks, cores and GPUs that sbatch's options lead to."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest
from cluster import Job
from driver import SOURCE, unavailable
from slurm_jobs import TRAIN, stand_in, with_mpich

# This site binds tasks to cores, and has a default plugin, which suits MPICH alone.
SLURM_SETTINGS = "TaskPlugin=task/affinity\nMpiDefault=pmi2\n"
LAUNCHERS = [(mpi, how) for mpi in ("openmpi", "mpich") for how in ("srun", "mpirun")]

# Each rank's host, its GPUs, the cores of its step on that host, and how many of this machine's
# cores it may really use.
REPORT = """echo "rank: $(hostname) ${CUDA_VISIBLE_DEVICES:-none} $SLURM_CPUS_ON_NODE \\
$(env -u OMP_NUM_THREADS nproc)"
"""


def site(mpi, launcher):
    settings = with_mpich() if mpi == "mpich" else {"SLURM_MPI_TYPE": "pmix"}
    return settings | {"TRAINER_LAUNCHER": launcher} | stand_in(REPORT)


def ranks_of(job):
    return sorted(re.findall(r"^rank: (\S+) (\S+) (\d+) (\d+)$", job.ends("COMPLETED", 0), re.M))


@pytest.mark.parametrize(("mpi", "launcher"), LAUNCHERS)
def test_the_line_in_the_readme_gives_each_rank_its_cores(cluster, mpi, launcher):
    real_cores = len(os.sched_getaffinity(0))
    if real_cores < 2:
        unavailable("this needs two cores")
    line = re.search(r"^sbatch .*", (SOURCE / "README.md").read_text(), re.M)[0]
    Path("slurm").symlink_to(SOURCE / "slurm")
    # Unless the script says otherwise, this binds each task to one core.
    env = site(mpi, launcher) | {"SLURM_CPU_BIND": "map_cpu:0"}
    job = Job(cluster, cluster.run(*line.split(), env=env).stdout.split()[-1])

    ranks = ranks_of(job)
    per_host = Counter(host for host, *_ in ranks)
    assert per_host == {"n1": 4, "n2": 4} and job.fields()["NumCPUs"] == "64"
    for host, gpus, cores, usable in ranks:
        assert gpus == "0,1,2,3" and int(cores) / per_host[host] == 8
        assert int(usable) >= min(real_cores, 8)
    assert "warning" not in job.output() and "but not with" not in job.output()


@pytest.mark.parametrize(("mpi", "launcher"), LAUNCHERS)
def test_every_rank_sees_the_jobs_gpus_on_its_node_and_no_others(cluster, mpi, launcher):
    requests = [
        "--ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=4",
        "--gpus-per-node=2 --ntasks-per-gpu=1 --cpus-per-gpu=4 --gpu-bind=single:1",
    ]
    Path("data").touch()
    env = site(mpi, launcher) | {"TRAINER_STAGE": "1"}
    jobs = [
        cluster.submit("--nodes=2", *r.split(), TRAIN, "--data=data", env=env) for r in requests
    ]
    for job in jobs:
        ranks = ranks_of(job)
        assert [rank[0] for rank in ranks] == ["n1", "n1", "n2", "n2"]
        assert {rank[1:3] for rank in ranks} in ({("0,1", "8")}, {("2,3", "8")})
        assert "copying" in job.output() and "warning" not in job.output()


@pytest.mark.parametrize(("mpi", "launcher"), LAUNCHERS)
def test_ranks_follow_the_allocation(cluster, mpi, launcher):
    hosts = {"--gpus-per-node=2": "n1 n1 n2 n2", "--ntasks=3": "n1 n1 n2", "--time=9": "n1 n2"}
    env = site(mpi, launcher)
    jobs = {asked: cluster.submit("--nodes=2", asked, TRAIN, env=env) for asked in hosts}
    for asked, job in jobs.items():
        assert [rank[0] for rank in ranks_of(job)] == hosts[asked].split()
        starved = "too few cores (1) to feed a node's GPUs (2); submit with --cpus-per-gpu=8"
        assert (starved in job.output()) == ("gpus" in asked)


def test_cpus_per_task_is_passed_on(cluster):
    env = site("mpich", "srun") | stand_in('echo "cores: $SLURM_CPUS_PER_TASK"')
    job = cluster.submit("--nodes=2", "--ntasks=2", "--cpus-per-task=3", TRAIN, env=env)
    assert job.ends("COMPLETED", 0).count("cores: 3\n") == 2


def test_uneven_layouts_are_refused_unless_each_rank_has_a_gpu(cluster):
    def submit(*asked):
        return cluster.submit("--nodes=2", *asked, TRAIN, env=site("mpich", "srun"))

    assert "unequal numbers of GPUs (4 2); use --gpus-per-node" in submit("--gpus=6").ends(
        "FAILED", 2
    )
    assert "the tasks (7 1) unlike the GPUs (4 4)" in submit(
        "--ntasks=8", "--gpus-per-node=4"
    ).ends("FAILED", 2)
    ranks = ranks_of(submit("--ntasks=3", "--gpus-per-task=1"))
    assert [rank[:2] for rank in ranks] == [("n1", "0,1"), ("n1", "0,1"), ("n2", "0")]
