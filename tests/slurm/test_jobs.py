"""The shipped scripts under a real Slurm."""

import csv
import os
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from cluster import NODES
from driver import (
    SOURCE,
    assert_same_run,
    checkpoints,
    only_error,
    pictures,
    rows,
    wait_until,
)

TRAIN = SOURCE / "slurm/train.sbatch"
SWEEP = SOURCE / "slurm/sweep.sbatch"
PAUSING_TRAINER = SOURCE / "tests/slurm/pausing_trainer.py"
TWO_NODES = ["--nodes=2", "--ntasks-per-node=1"]
LAUNCHERS = ["srun", "mpirun"]
MODEL = ["--width", 8, "--image-size", 8, "--batch-size", 4, "--proj-dim", 8, "--log-every", 1]
ENDLESS = ["--epochs", 100000]


@pytest.fixture(scope="module")
def options(images):
    return ["--data", images, *MODEL, "--epochs", 6, "--save-every", 8, "--device", "cpu"]


@pytest.fixture(scope="module")
def unbroken(slurm, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    job = slurm.submit(*TWO_NODES, f"--chdir={folder}", TRAIN, *options)
    job.log = folder / job.log.name
    assert "Job: 2 ranks" in job.ends("COMPLETED", 0)
    return folder / f"runs/slurm-{job.name}"


def folder_of(job):
    return Path(f"runs/slurm-{job.name}")


def write_script(name, text):
    path = Path(name).absolute()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def submit_and_freeze(cluster, *words, env=None):
    """Holds a job of two nodes part-way, at its first checkpoint. Returns it and its ranks."""
    programs = {"TRAINER": str(PAUSING_TRAINER), "REAL_TRAINER": cluster.environment["TRAINER"]}
    job = cluster.submit(*TWO_NODES, *words, env=programs | (env or {}))
    wait_until(lambda: checkpoints(folder_of(job)), explain=job.output)
    ranks = job.ranks()
    assert len(ranks) == 2, job.output()
    send(ranks, signal.SIGSTOP)
    return job, ranks


def send(ranks, number):
    for pid in ranks.values():
        os.kill(pid, number)


def wait_until_pending(ranks, number):
    """Until the launcher has passed this signal on to the frozen ranks."""

    def is_pending(pid):
        mask = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
        return int(mask, 16) >> (number - 1) & 1

    wait_until(lambda: all(map(is_pending, ranks.values())))


def assert_finishes_unchanged(job, unbroken, restarts=1):
    output = job.ends("COMPLETED", 0, restarts)
    assert "Resuming" in output
    assert_same_run(folder_of(job), unbroken)
    assert not list(Path().glob(f".trainer-job-{job.name}"))
    return output


def test_a_warning_saves_and_requeues_and_so_does_a_missed_one(cluster, options, unbroken):
    # Slurm looks at time limits twice a minute, so the three jobs wait for it together. The first
    # two are warned at the first look after their limit is cut. The third hangs until it is out.
    jobs = {}
    for launcher in LAUNCHERS:
        job, ranks = submit_and_freeze(
            cluster, "--time=60", TRAIN, *options, env={"TRAINER_LAUNCHER": launcher}
        )
        jobs[launcher] = job, ranks
        cluster.run("scontrol", "update", f"JobId={job.name}", "TimeLimit=2")
    late, _ = submit_and_freeze(cluster, "--time=60", "--signal=B:CONT@1", TRAIN, *options)
    cluster.run("scontrol", "update", f"JobId={late.name}", "EndTime=now+2")

    for job, ranks in jobs.values():
        job.wait_for("the time limit is near")
        cluster.run("scontrol", "update", f"JobId={job.name}", "TimeLimit=60")
        wait_until_pending(ranks, signal.SIGUSR1)
        send(ranks, signal.SIGCONT)
    late.wait_for("the time limit came before the ranks had stopped; requeueing")
    wait_until(lambda: late.fields()["Restarts"] == "1", interval=0.2)
    cluster.run("scontrol", "update", f"JobId={late.name}", "TimeLimit=60")

    for launcher, (job, _) in jobs.items():
        output = assert_finishes_unchanged(job, unbroken)
        assert f"on n[1-2]: {launcher} " in output
        saved = re.search(r"Stopped by a signal at step (\d+)", output)[1]
        assert f"from step {saved}\n" in output
    assert_finishes_unchanged(late, unbroken)
    assert late.fields()["Reason"] == "None"  # or a later scancel would pass for the time limit


def test_requeue_and_a_killed_rank_lose_nothing(cluster, options, unbroken):
    requeued, _ = submit_and_freeze(cluster, TRAIN, *options)
    cluster.run("scontrol", "requeue", requeued.name)
    killed = []
    for rank, launcher in enumerate(LAUNCHERS):
        job, ranks = submit_and_freeze(cluster, TRAIN, *options, env={"TRAINER_LAUNCHER": launcher})
        # The other stays frozen, so that it cannot be the first to report the loss.
        os.kill(ranks[rank], signal.SIGKILL)
        killed.append(job)

    assert_finishes_unchanged(requeued, unbroken)
    by_srun, by_mpirun = (assert_finishes_unchanged(job, unbroken) for job in killed)
    assert "n1: task 0: Killed" in by_srun
    assert re.search(r"rank 1 with PID \d+ on node n2 exited on signal 9", by_mpirun)


def test_preemption_with_a_grace_time(cluster, options, unbroken):
    job, _ = submit_and_freeze(cluster, TRAIN, *options)
    urgent = cluster.submit("--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    urgent.ends("COMPLETED", 0)
    assert "Stopped by a signal" in assert_finishes_unchanged(job, unbroken)


def test_a_failed_node(cluster, options, unbroken):
    job, _ = submit_and_freeze(cluster, TRAIN, *options)
    cluster.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    cluster.run("scontrol", "update", "NodeName=n2", "State=RESUME")
    assert_finishes_unchanged(job, unbroken)


def test_stalls_are_retried_up_to_the_cap(cluster, options):
    # With no saves, a slow disk cannot be what stalls.
    impatient = [*ENDLESS, "--stall-timeout", "3s", "--save-every", 0]
    job = cluster.submit(*TWO_NODES, TRAIN, *options, *impatient, env={"TRAINER_RETRIES": "1"})
    for start in (1, 2):
        job.wait_for("Job: 2 ranks", count=start)
        wait_until(lambda: "  step " in job.output().rpartition("Job: 2 ranks")[2])
        os.kill(job.ranks()[1], signal.SIGSTOP)
    output = job.ends("FAILED", 1, restarts=1)
    assert output.count("rank 1 on n2 does not answer") == 2
    assert "giving up after 1 retries" in output


def test_max_time_requeues(cluster, options):
    # An scontrol that is still there when its requeue ends the job.
    write_script("scontrol", f'{shutil.which("scontrol")} "$@" || exit; [ $1 = show ] || sleep 1')
    slow = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    job = cluster.submit(TRAIN, *options, "--max-steps", 2, "--max-time", "0.001s", env=slow)
    output = job.ends("COMPLETED", 0, restarts=1)
    assert "Stopped by --max-time at step 1" in output and "refused" not in output
    assert [row["step"] for row in rows(folder_of(job))] == [1, 2]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_scancel_bad_input_and_divergence_are_final(cluster, options, launcher):
    env = {"TRAINER_LAUNCHER": launcher}

    def submit(*more):
        return cluster.submit(*TWO_NODES, TRAIN, *options, *more, env=env)

    bad = submit("--data", "absent.h5")
    assert bad.ends("FAILED", 2).count("trainer: error: ") == 1
    diverged = submit("--optimizer", "sgd", "--lr", 1e30)
    assert "training diverged" in diverged.ends("FAILED", 1)

    cancelled, _ = submit_and_freeze(cluster, TRAIN, *options, *ENDLESS, env=env)
    # Even when it comes between the warning and the requeue.
    cluster.run("scancel", "--batch", "--signal=USR1", cancelled.name)
    cancelled.wait_for("the time limit is near")
    cluster.run("scancel", cancelled.name)
    assert "requeue" not in cancelled.ends("CANCELLED")
    # Slurm does not wait for a rank whose launcher has died first.
    wait_until(lambda: not cancelled.ranks(), timeout=30)
    assert not list(Path().glob(".trainer-job-*"))


def test_a_cancelled_job_whose_rank_hangs_leaves_nothing(cluster):
    deaf = write_script("deaf", "trap '' TERM; echo hanging; sleep 1000")
    job = cluster.submit(TRAIN, env={"TRAINER": deaf, "TRAINER_LAUNCHER": "srun"})
    job.wait_for("hanging\n")
    cluster.run("scancel", job.name)
    job.ends("CANCELLED")
    assert not list(Path().glob(".trainer-job-*"))


def test_a_sweep_gives_each_line_a_run_and_requeues_one_task_alone(cluster, options):
    Path("table").write_text(
        "# rates\n--lr 0.01\n\n--lr 0.02 --out 'a $(touch b) c'\r\n--lr 0.03 --max-time 0.001s\n"
    )
    array = cluster.submit("--array=1-3", SWEEP, "table", *options, "--max-steps", 2)
    # The last task has the array's own id.
    for task, restarts in ((3, 1), (2, 0), (1, 0)):
        array.task(task).ends("COMPLETED", 0, restarts)
    sweep = f"runs/sweep-{array.name}"
    for folder, rate in ((f"{sweep}/1", 0.01), ("a $(touch b) c", 0.02), (f"{sweep}/3", 0.03)):
        assert f"\nlr = {rate}\n" in Path(folder, "config.toml").read_text()
        assert len(rows(folder)) == 2
    assert not Path("b").exists()
    beyond = cluster.submit("--array=4", SWEEP, "table").task(4)
    assert "submit it with --array=1-3" in beyond.ends("FAILED", 2)


def test_staged_data_is_read_from_each_node_and_removed(cluster, options, images, unbroken):
    shutil.copy(images, "my images.h5")
    (cluster.disk_of("n2") / "trainer-stage-0-999999").mkdir()  # a killed job's
    staging = {"TRAINER_STAGE": "1"}
    job, ranks = submit_and_freeze(
        cluster, TRAIN, *options[2:], "--data=my images.h5:/images", env=staging
    )
    for node in NODES:
        assert [path.name for path in cluster.disk_of(node).glob("trainer-stage-*/*/*")] == [
            "my images.h5"
        ]
    send(ranks, signal.SIGCONT)
    job.ends("COMPLETED", 0)
    assert f'data = "{cluster.local_disk}/' in (folder_of(job) / "config.toml").read_text()
    assert_same_run(folder_of(job), unbroken)
    assert not [path for node in NODES for path in cluster.disk_of(node).glob("trainer-stage-*")]

    nowhere = staging | {"TRAINER_LOCAL_DISK": "/proc/absent"}
    job = cluster.submit(TRAIN, *options, "--max-steps", 1, env=nowhere)
    assert "read where it is" in job.ends("COMPLETED", 0)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    ("asked", "hosts"),
    [("--gpus-per-node=2", "n1 n1 n2 n2"), ("--ntasks=3", "n1 n1 n2"), ("--time=9", "n1 n2")],
)
def test_ranks_follow_the_allocation(cluster, launcher, asked, hosts):
    job = cluster.submit(
        "--nodes=2", asked, TRAIN, "doctor", "--device", "cpu", env={"TRAINER_LAUNCHER": launcher}
    )
    assert re.findall(r"^\d+ +(n\d) ", job.ends("COMPLETED", 0), re.M) == hosts.split()


def test_a_copy_of_the_scripts_reads_its_own_site_file_and_build(cluster):
    shutil.copytree(SOURCE / "slurm", "my clone/slurm")
    with open("my clone/slurm/site.sh", "a") as site:
        site.write("unset TRAINER\n")
    job = cluster.submit("my clone/slurm/train.sbatch", "--epochs", 1)
    assert f"no program at {Path.cwd()}/my clone/build/trainer" in job.ends("FAILED", 2)


def test_launch_mistakes_are_explained(cluster, options, images):
    program = cluster.environment["TRAINER"]

    def refused(*words):
        start = time.monotonic()
        result = cluster.run("srun", "--nodes=2", *words, status=2)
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


def test_the_scaling_job(cluster, images):
    script = SOURCE / "slurm/scaling.sbatch"
    sizes = ["--steps", 2, "--batch-per-rank", 4, "--", "--data", images, "--device", "cpu"]
    job = cluster.submit("--nodes=2", "--ntasks=3", script, *sizes, "--width", 8)
    assert "The projection is computed, not measured" in job.ends("COMPLETED", 0)
    with next(Path().glob("runs/scaling-*/scaling.csv")).open() as file:
        points = list(csv.DictReader(file))
    assert [(p["series"], p["ranks"], p["batch"]) for p in points[:6]] == [
        *[("weak", str(n), str(4 * n)) for n in (1, 2, 3)],
        *[("strong", str(n), "4") for n in (1, 2, 3)],
    ]
    assert points[-1]["ranks"] == "512" and 0 < float(points[-1]["efficiency"]) < 1
    assert all(float(p["compute_s"]) > 0 for p in points)
