"""Open MPI and MPICH, each under srun and under its own mpirun, at a site without a default."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from cluster import NODES
from driver import BUILD, only_error, pictures
from slurm_jobs import (
    MODEL,
    TRAIN,
    TWO_NODES,
    assert_finishes_unchanged,
    send,
    stand_in,
    submit_and_freeze,
    wait_until_pending,
    with_mpich,
    write_script,
)

# What the manual asks of a user's own srun commands. Batch jobs get it from the shipped scripts.
RING_FENCE = {"SLURM_PMIX_FENCE": "ring"}


def launched_by(output):
    return re.findall(r"^trainer job: start \d+ of .*?(srun --mpi=\w+|mpirun)", output, re.M)


def test_a_preempted_job_ends_in_identical_weights_under_every_launcher(cluster, options, unbroken):
    mpich, mpirun = with_mpich(), {"TRAINER_LAUNCHER": "mpirun"}
    needs = subprocess.check_output(["readelf", "--dynamic", mpich["TRAINER"]], text=True)
    assert re.findall(r"\[(libmpi\w*)\.", needs) == ["libmpich"]
    launches = [({}, "srun --mpi=pmix"), (mpirun, "mpirun")]
    launches += [(mpich, "srun --mpi=pmi2"), (mpich | mpirun, "mpirun")]
    # Pre-emption uses up no retry.
    jobs = [
        submit_and_freeze(cluster, TRAIN, *options, env=env | {"TRAINER_RETRIES": "0"})[0]
        for env, _ in launches
    ]
    urgent = cluster.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    urgent.ends("COMPLETED", 0)
    for job, (_, launcher) in zip(jobs, launches, strict=True):
        output = assert_finishes_unchanged(job, unbroken)
        assert launched_by(output) == [launcher] * 2 and "the job is pre-empted" in output
        assert launcher == "mpirun" or "Stopped by a signal" in output
        assert job.fields()["PreemptTime"] == "None"  # or a later lost rank would pass for one


def test_the_mpirun_of_mpich_passes_on_the_warning_and_reports_a_lost_rank(
    cluster, options, unbroken
):
    env = with_mpich() | {"TRAINER_LAUNCHER": "mpirun"}
    warned, ranks = submit_and_freeze(cluster, TRAIN, *options, env=env)
    cluster.run("scancel", "--batch", "--signal=USR1", warned.name)
    wait_until_pending(ranks, signal.SIGUSR1)
    send(ranks, signal.SIGCONT)
    lost, ranks = submit_and_freeze(cluster, TRAIN, *options, env=env)
    os.kill(ranks[1], signal.SIGKILL)
    assert "the ranks have saved; requeueing" in assert_finishes_unchanged(warned, unbroken)
    assert "was lost" in assert_finishes_unchanged(lost, unbroken)


def test_the_site_plugin_comes_first_and_a_launcher_must_really_work(cluster):
    def submit(env):
        return cluster.submit(*TWO_NODES, TRAIN, env=env | stand_in("true"))

    pmi2 = {"SLURM_MPI_TYPE": "pmi2"}
    respected, unfit = submit(with_mpich() | pmi2), submit(pmi2)
    # An srun that lists PMIx, and cannot load it.
    real = shutil.which("srun")
    write_script("srun", f'[ "$1" != --mpi=pmix ] || set -- --mpi=absent true; exec {real} "$@"')
    broken = submit({"PATH": f"{Path.cwd()}:{os.environ['PATH']}"})
    output = respected.ends("COMPLETED", 0)
    assert launched_by(output) == ["srun --mpi=pmi2"] and "but not with" not in output
    assert "the ranks start with pmix, but not with pmi2" in unfit.ends("COMPLETED", 0)
    assert launched_by(broken.ends("COMPLETED", 0)) == ["mpirun"]


@pytest.mark.parametrize("node", NODES)
def test_a_node_that_is_late_in_mpi_init_is_waited_for(cluster, node):
    preload = f'[ "$(hostname)" != {node} ] || export LD_PRELOAD="{BUILD}/tests/liblate_fence.so"'
    late = write_script("late", f'{preload}\nexec "$REAL_TRAINER" "$@"')
    job = cluster.submit(*TWO_NODES, TRAIN, "--count-ranks", env={"TRAINER": late})
    output = job.ends("COMPLETED", 0)
    assert launched_by(output) == ["srun --mpi=pmix"]
    assert "the first fence is late" in output and "MPI ranks: 2" in output


def test_a_launch_that_cannot_work_ends_with_its_cause_and_is_not_retried(cluster, options):
    def fails(env, status=2):
        output = cluster.submit(*TWO_NODES, TRAIN, *options, env=env).ends("FAILED", status)
        assert "no launcher can start" in output and not launched_by(output)
        return output

    mpich, mpirun = with_mpich(), {"TRAINER_LAUNCHER": "mpirun"}
    # Rank 0 has the explanation, and is the last to start.
    late = write_script("late", '[ "$PMI_RANK" != 0 ] || sleep 0.2; exec "$REAL_TRAINER" "$@"')
    assert "belongs to another MPI" in fails(mpirun | {"PATH": mpich["PATH"], "TRAINER": late})
    output = fails(mpirun | {"TRAINER": mpich["TRAINER"]})
    assert re.search(r"world of one rank.* Use srun --mpi=pmi2, or the mpirun .*MPICH", output)
    unloadable = write_script("unloadable", "echo libmpi.so is absent >&2; exit 127")
    assert "libmpi.so is absent" in fails(mpirun | {"TRAINER": unloadable}, status=1)
    hung = {"TRAINER": write_script("hung", "exec sleep 100"), "TRAINER_LAUNCH_TIMEOUT": "1"}
    assert "no answer in 1 s" in fails(mpirun | hung)
    assert not Path("runs").exists() and not list(Path().glob(".trainer-job-*"))


@pytest.mark.parametrize(("plugin", "tasks"), [("pmix", 1), ("pmix", 4), ("pmi2", 4)])
def test_commands_in_a_shell_that_srun_started_run_alone(cluster, plugin, tasks):
    program = (with_mpich() if plugin == "pmi2" else cluster.environment)["TRAINER"]
    Path("typed").write_text(f"{program} --count-ranks\n" * 2 + "exit\n")
    shell = f"srun --mpi={plugin} --nodes=1 --ntasks={tasks} --pty bash --norc"
    terminal = f"script --quiet --return --command '{shell}' /dev/null <typed"
    assert cluster.run("sh", "-c", terminal).stdout.count("MPI ranks: 1") == 2


def test_a_script_that_wraps_each_rank_is_no_such_shell(cluster):
    wrapper = write_script("wrapper", 'timeout 100 "$TRAINER" --count-ranks; true')
    result = cluster.run("srun", "--mpi=pmix", "--nodes=2", wrapper, env=RING_FENCE)
    assert result.stdout == "MPI ranks: 2\n"


def test_launch_mistakes_are_explained(cluster, options, images):
    program = cluster.environment["TRAINER"]

    def refused(*words):
        start = time.monotonic()
        result = cluster.run("srun", "--nodes=2", *words, env=RING_FENCE, status=2)
        assert time.monotonic() - start < 60
        return only_error(result)

    assert "without PMIx" in refused("--mpi=none", program, *options)
    pmi2 = cluster.run("srun", "--nodes=2", "--mpi=pmi2", program, "doctor", status=None)
    assert pmi2.returncode == 0 or "Use srun --mpi=pmix" in pmi2.stderr
    assert "given GPUs, but n1 cannot use them" in refused(
        "--mpi=pmix", "--gpus-per-node=1", "env", "CUDA_VISIBLE_DEVICES=", program, *MODEL
    )
    for has, lacks in (NODES, reversed(NODES)):
        shutil.copy(images, cluster.disk_of(has) / f"{has}.h5")
        message = refused(
            "--mpi=pmix", program, *options, "--data", f"{cluster.local_disk}/{has}.h5"
        )
        assert f"on {lacks}; every node must see the same files" in message
    for node in NODES:
        np.save(cluster.disk_of(node) / "stale.npy", pictures(47, 16, seed=int(node[1])))
    assert "other images on n2 than on n1" in refused(
        "--mpi=pmix", program, *options, "--data", cluster.local_disk / "stale.npy"
    )

    alone = cluster.submit("--ntasks=2", f"--wrap={program} doctor --device cpu")
    assert "has 2 tasks, but the program runs as one rank" in alone.ends("COMPLETED", 0)
