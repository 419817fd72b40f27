"""scripts/cluster/slurm.sbatch under a real Slurm of one node, in a network namespace of its own."""

import getpass
import os
import shutil
import socket
import subprocess

import pytest

import sweeper
from tests.conftest import REPOSITORY, write
from tests.end_to_end.clusters import private_cluster
from tests.processes import wait_for

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={temp}/munge.socket
StateSaveLocation={temp}/state
SlurmdSpoolDir={temp}/spool
SlurmctldPidFile={temp}/slurmctld.pid
SlurmdPidFile={temp}/slurmd.pid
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


@pytest.mark.skipif(not (shutil.which("slurmd") and shutil.which("munged")), reason="needs Slurm")
def test_a_job_runs_a_sweep_on_what_it_was_given(here):
    write("own.py", "def train(params, trial):\n    return {'score': params['x']}\n")
    with private_cluster() as cluster:
        temp, host = cluster.temp, socket.gethostname().partition(".")[0]
        write(temp / "munge.key", os.urandom(64).hex()).chmod(0o600)
        cluster.env["SLURM_CONF"] = str(
            write(temp / "slurm.conf", SETTINGS.format(host=host, user=getpass.getuser(), temp=temp))
        )
        cluster.env["RAY_TMPDIR"] = str(temp)
        files = [
            f"--{name}={temp}/munge.{name.partition('-')[0]}"
            for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        cluster.start_head("munged", "--foreground", "--force", "--origin=127.0.0.1", *files, ready="work thread")
        # Slurm looks addresses up only where the machine has one besides loopback's.
        subprocess.run([*cluster.inside, "ip", "address", "add", "127.0.0.9/8", "dev", "lo"], check=True)
        cluster.spawn("slurmctld", *cluster.inside, "slurmctld", "-D", ready="Running as primary")
        cluster.spawn("slurmd", *cluster.inside, "slurmd", "-D", ready="started on")
        script = write(
            "job.sbatch", (REPOSITORY / "scripts/cluster/slurm.sbatch").read_text().replace("#SBATCH --gpus", "# ")
        )

        def submit(*words):
            command = [
                *cluster.inside,
                "sbatch",
                "--wait",
                "--nodes=1",
                "--cpus-per-task=2",
                "--mem=8G",
                "-o",
                "job.log",
            ]
            words = ["objective=own.py:train", "x=1,2", "seeds=1", "mlflow.enabled=false", *words]
            done = subprocess.run([*command, script, *words], env=os.environ | cluster.env, timeout=240)
            return done.returncode, (here / "job.log").read_text()

        code, log = submit("resources.cpus=2", "resources.memory_gb=6")
        # A step's daemon is no child of slurmd, and would wait for it for ever.
        steps = [*cluster.inside, "scontrol", "listpids"]
        wait_for(lambda: subprocess.run(steps, env=os.environ | cluster.env, capture_output=True).returncode)
        assert code == 0, log
        assert sweeper.load().cells.score.tolist() == [1, 2]
