"""The example `slurm.sbatch` under a real Slurm of one node."""

import getpass
import os
import shutil
import socket
from pathlib import Path

import pytest

import sweeper
from tests.conftest import REPOSITORY, write
from tests.end_to_end.clusters import private_cluster
from tests.processes import wait_for

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not (shutil.which("slurmd") and shutil.which("munged")), reason="needs Slurm"),
]

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
MailProg=/bin/true
KillWait=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
"""


def start_munge(cluster):
    """Start the daemon that Slurm authenticates with, on a key made for this test."""
    folder = cluster.folder
    key = write(folder / "munge.key", os.urandom(64).hex())
    key.chmod(0o600)
    files = [
        f"--key-file={key}",
        f"--socket={folder}/munge.socket",
        f"--pid-file={folder}/munge.pid",
        f"--seed-file={folder}/munge.seed",
    ]
    cluster.start("munged", "munged", "--foreground", "--force", "--origin=127.0.0.1", *files, ready="work thread")


@pytest.fixture
def slurm():
    """Yield a cluster in which Slurm runs."""
    with private_cluster() as cluster:
        host = socket.gethostname().partition(".")[0]
        settings = SLURM_CONF.format(host=host, user=getpass.getuser(), folder=cluster.folder)
        cluster.env["SLURM_CONF"] = str(write(cluster.folder / "slurm.conf", settings))
        cluster.env["RAY_TMPDIR"] = str(cluster.folder)
        # Slurm looks addresses up only where the machine has one besides 127.0.0.1.
        cluster.run("ip", "address", "add", "127.0.0.9/8", "dev", "lo").check_returncode()
        start_munge(cluster)
        cluster.start("slurmctld", "slurmctld", "-D", ready="Running as primary")
        cluster.start("slurmd", "slurmd", "-D", ready="started on")
        yield cluster
        # A step's daemon is no child of slurmd, and would wait for it for ever.
        wait_for(lambda: slurm_is_idle(cluster))


def slurm_is_idle(cluster):
    """Tell whether no step of a job is left on the node."""
    return cluster.run("scontrol", "listpids").returncode != 0


def test_a_job_runs_a_sweep_on_what_it_was_given(slurm):
    write("own.py", "def train(params, trial):\n    return {'score': params['x']}\n")
    example = (REPOSITORY / "scripts/cluster/slurm.sbatch").read_text()
    script = write("job.sbatch", example.replace("#SBATCH --gpus", "# "))
    allocation = ("--nodes=1", "--cpus-per-task=2", "--mem=8G")
    sweep = ("objective=own.py:train", "x=1,2", "seeds=1", "mlflow.enabled=false")
    request = ("resources.cpus=2", "resources.memory_gb=6")

    done = slurm.run("sbatch", "--wait", "--output=job.log", *allocation, script, *sweep, *request)

    assert done.returncode == 0, done.stderr + Path("job.log").read_text()
    assert sweeper.load().cells.score.tolist() == [1, 2]
