"""The shipped scripts under a real Slurm."""

import csv
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from cluster import NODES
from driver import SOURCE, assert_same_run, rows, wait_until
from slurm_jobs import (
    TRAIN,
    TWO_NODES,
    assert_finishes_unchanged,
    folder_of,
    send,
    stand_in,
    submit_and_freeze,
    wait_until_pending,
    write_script,
)

SWEEP = SOURCE / "slurm/sweep.sbatch"
LAUNCHERS = ["srun", "mpirun"]
ENDLESS = ["--epochs", 100000]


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


def test_a_new_checkpoint_resets_the_retries_and_io_errors_are_retried(cluster, options):
    # Each job may retry once. Two keep losing their rank, but only one gets further each time.
    def lost(steps):
        script = f"""start=${{SLURM_RESTART_COUNT:-0}}
            TRAINER_OUTCOME_FILE= "$REAL_TRAINER" "$@" --max-steps {steps} && [ $start = 2 ]"""
        return stand_in(script)

    note = '"$TRAINER_OUTCOME_FILE"'
    programs = {
        "advancing": lost("$((start + 1))"),
        "stuck": lost(1),
        "io": stand_in(f"echo io-error >{note}; exit 1"),  # as if the launcher had hidden the 75
        # Neither the program nor the script can write a note until the next start.
        "mute": stand_in("touch down-$SLURM_JOB_ID-$SLURM_RESTART_COUNT; exit 75")
        | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"},
    }
    write_script("mv", '[ ! -e down-$SLURM_JOB_ID-$SLURM_RESTART_COUNT ] && exec /bin/mv "$@"')
    jobs = {
        name: cluster.submit(TRAIN, *options, env=program | {"TRAINER_RETRIES": "1"})
        for name, program in programs.items()
    }
    assert "giving up" not in jobs["advancing"].ends("COMPLETED", 0, restarts=2)
    assert "was lost (status 1); giving up" in jobs["stuck"].ends("FAILED", 1, restarts=1)
    assert "I/O error did not pass; giving up" in jobs["io"].ends("FAILED", 75, restarts=1)
    assert "could not write why; giving up" in jobs["mute"].ends("FAILED", 75, restarts=1)


def test_ranks_that_cannot_connect_are_retried_only_after_an_earlier_start(cluster):
    def submit(first):
        script = f"""word={first}; [ -z "$SLURM_RESTART_COUNT" ] || word=not-connected
            echo $word >"$TRAINER_OUTCOME_FILE"; exit 1"""
        return cluster.submit(TRAIN, env=stand_in(script) | {"TRAINER_RETRIES": "1"})

    at_once, later = submit("not-connected"), submit("out-of-time")
    assert "NCCL could not connect the ranks" in at_once.ends("FAILED", 1, restarts=0)
    assert "could not connect the ranks; giving up" in later.ends("FAILED", 1, restarts=2)


def test_a_requeued_job_waits_for_the_file_system(cluster):
    # The outage begins with the second start, and lasts for that many of the script's pauses.
    write_script("sleep", "echo >>pauses-$SLURM_JOB_ID")
    is_over = '[ "$(cat pauses-$SLURM_JOB_ID | wc -l)" -ge $OUTAGE ]'
    write_script("mv", f'[ -z "$SLURM_RESTART_COUNT" ] || {is_over} && exec /bin/mv "$@"')
    env = stand_in('[ "$SLURM_RESTART_COUNT" ] || exit 75')
    env |= {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    short, long = (cluster.submit(TRAIN, env=env | {"OUTAGE": n}) for n in ("10", "100"))
    assert "waiting up to 15 minutes" in short.ends("COMPLETED", 0, restarts=1)
    assert "still cannot be written" in long.ends("FAILED", 75, restarts=1)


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
    job = cluster.submit(TRAIN, env=stand_in("trap '' TERM; echo hanging; sleep 1000"))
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


def test_a_copy_of_the_scripts_reads_its_own_site_file_and_build(cluster):
    shutil.copytree(SOURCE / "slurm", "my clone/slurm")
    with open("my clone/slurm/site.sh", "a") as site:
        site.write("unset TRAINER\n")
    job = cluster.submit("my clone/slurm/train.sbatch", "--epochs", 1)
    assert f"no program at {Path.cwd()}/my clone/build/trainer" in job.ends("FAILED", 2)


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
