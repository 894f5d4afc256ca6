"""A real Slurm of two nodes, n1 and n2, on the loopback device of a private network namespace.

Each node has its own host name, 32 nominal cores, four nominal GPUs, and a
disk that the other cannot see. The daemons run in a private process namespace too, so nothing that
they start outlives the cluster.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from driver import BUILD, MPI_ENVIRONMENT, wait_until

NODES = {"n1": "127.0.0.2", "n2": "127.0.0.3"}
PROGRAMS = ["slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare", "nsenter"]
NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]

# cred_expire is how long a requeued job must wait: two minutes by default. ReturnToService=1 keeps
# a node that a test took down from coming back by itself, before the test resumes it.
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket={state}/munge.socket,cred_expire=5
StateSaveLocation={state}/controller
SlurmctldPidFile={state}/controller.pid
SlurmdSpoolDir={state}/%n
SlurmdPidFile={state}/%n.pid
TmpFS={state}/local
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=1
KillWait=10
MessageTimeout=60
GresTypes=gpu
NodeName=n1 NodeAddr=127.0.0.2 Port=6821 CPUs=32 Gres=gpu:4
NodeName=n2 NodeAddr=127.0.0.3 Port=6822 CPUs=32 Gres=gpu:4
PartitionName=normal Nodes=n1,n2 Default=YES PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
"""

# The first process of the namespaces. The cluster ends when its standard input does.
BOOT = """\
set -e
hostname head
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # getaddrinfo wants an address besides 127.0.0.1
mount --bind hosts /etc/hosts
# The daemons sync their state, and a busy disk must not hold them past cred_expire.
for folder in controller n1 n2; do mount -t tmpfs -o mode=755 none $folder; done
mungekey --create --keyfile="$PWD/munge.key"
munged --foreground --force --socket="$PWD/munge.socket" --key-file="$PWD/munge.key" \
  --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed" &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D &
for node in n1 n2; do
  unshare --uts --mount sh -ec \
    "hostname $node; mount --bind $node-disk local; exec slurmd -D -N $node" &
done
touch booted
read -r _
"""


def why_not():
    missing = [name for name in PROGRAMS if shutil.which(name) is None]
    if missing:
        return f"{', '.join(missing)} not found; scripts/setup --ci installs Slurm"
    if os.geteuid() != 0 or subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        return "the test cluster needs root, and the right to make namespaces"
    return None


class Cluster:
    def __init__(self, settings=""):
        """`settings` are further lines of slurm.conf."""
        self.state = Path(tempfile.mkdtemp(prefix="slurm-"))  # short, for the sockets in it
        self.local_disk = self.state / "local"
        self.write_configuration(settings)
        ours = ("SLURM", "SBATCH", "SRUN", "TRAINER")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self.environment |= MPI_ENVIRONMENT | {
            "SLURM_CONF": str(self.state / "slurm.conf"),
            "TRAINER": str(BUILD / "trainer"),
            "REAL_TRAINER": str(BUILD / "trainer"),  # for the tests' wrappers
            "TRAINER_LOCAL_DISK": str(self.local_disk),
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMP_NUM_THREADS": "1",
        }
        del self.environment["OMPI_MCA_rmaps_base_oversubscribe"]
        with open(self.state / "log", "w") as log:
            self.boot = subprocess.Popen(
                [*NAMESPACES, "bash", "-c", BOOT],
                cwd=self.state,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def write_configuration(self, settings):
        self.state.chmod(0o755)
        for name in ("controller", "local", *NODES, *(f"{node}-disk" for node in NODES)):
            (self.state / name).mkdir()
        for gpu in range(4):
            (self.state / f"gpu{gpu}").symlink_to("/dev/null")
        (self.state / "gres.conf").write_text(f"Name=gpu File={self.state}/gpu[0-3]\n")
        (self.state / "slurm.conf").write_text(CONFIGURATION.format(state=self.state) + settings)
        hosts = {"localhost head": "127.0.0.1"} | NODES
        (self.state / "hosts").write_text("".join(f"{a} {name}\n" for name, a in hosts.items()))

    def wait_until_idle(self):
        def idle():
            assert self.boot.poll() is None, (self.state / "log").read_text()
            count = ["sinfo", "-h", "-pnormal", "-tidle", "-o%D"]
            return (self.state / "booted").exists() and self.run(
                *count, status=None
            ).stdout == "2\n"

        wait_until(idle, interval=0.2)

    def cancel_all_jobs(self):
        self.run("scancel", "--user=root")
        wait_until(lambda: not self.run("squeue", "--noheader").stdout, interval=0.2)

    def close(self):
        self.boot.communicate(timeout=60)
        shutil.rmtree(self.state)

    def disk_of(self, node):
        """What that node sees at local_disk."""
        return self.state / f"{node}-disk"

    def run(self, *words, env=None, status=0):
        """Runs a command on the login node."""
        spaces = f"/proc/{self.boot.pid}/ns"
        enter = [f"--{kind}={spaces}/{kind}" for kind in ("net", "uts")]
        enter += [f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        result = subprocess.run(
            ["nsenter", *enter, "env", f"--chdir={Path.cwd()}", *map(str, words)],
            env=self.environment | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert status in (result.returncode, None), result.stdout + result.stderr
        return result

    def submit(self, *words, env=None):
        return Job(self, self.run("sbatch", "--parsable", *words, env=env).stdout.strip())

    def processes(self):
        """The ids, as seen from outside, of all processes in the cluster."""
        ours = os.readlink(f"/proc/{self.boot.pid}/ns/pid_for_children")
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if os.readlink(folder / "ns/pid") == ours:
                    yield int(folder.name)
            except OSError:
                continue


class Job:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.log = Path(f"slurm-{name}.out").absolute()

    def task(self, number):
        return Job(self.cluster, f"{self.name}_{number}")

    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def fields(self):
        text = self.cluster.run("scontrol", "show", "job", self.name).stdout
        return dict(re.findall(r"(\w+)=(\S*)", text))

    def wait_for(self, text, count=1):
        wait_until(lambda: self.output().count(text) >= count, explain=self.output)

    def ranks(self):
        """The process of each running rank, by its number."""
        found = {}
        for pid in self.cluster.processes():
            try:
                if Path(f"/proc/{pid}/comm").read_text() != "trainer\n":
                    continue
                words = Path(f"/proc/{pid}/environ").read_text().split("\0")
            except OSError:
                continue
            if f"SLURM_JOB_ID={self.name}" in words:
                rank = next(word for word in words if re.match("PMIX?_RANK=", word))
                found[int(rank.partition("=")[2])] = pid
        return found

    def ends(self, state, status=None, restarts=0):
        """Waits until Slurm is done with the job, checks how it ended, and returns its output."""
        busy = ("PENDING", "RUNNING", "COMPLETING", "REQUEUED", "CONFIGURING")
        wait_until(lambda: self.fields()["JobState"] not in busy, 240, 0.3, self.output)
        fields = self.fields()
        assert fields["JobState"] == state, self.output()
        assert status is None or fields["ExitCode"] == f"{status}:0", self.output()
        assert restarts in (int(fields["Restarts"]), None), self.output()
        return self.output()
