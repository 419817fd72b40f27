"""Sweeps under a real Slurm of three nodes. Each node has a network of its own, and declares two GPUs."""

import getpass
import json
import os
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

import sweeper
from tests.conftest import REPOSITORY, write
from tests.end_to_end.clusters import HOLD_NAMESPACE, private_cluster, wait_while_running
from tests.processes import wait_for

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not (shutil.which("slurmd") and shutil.which("munged")), reason="needs Slurm"),
]

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(10.9.0.254)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
MailProg=/bin/true
KillWait=5
NodeName=n[1-3] NodeAddr=10.9.0.[1-3] CPUs=2 RealMemory=8000 Gres=gpu:2
PartitionName=cpu Nodes=ALL Default=YES
PartitionName=gpu Nodes=ALL MaxTime=60
"""

# Each attempt notes where it runs. It saves every half second, and ends once the file `go-X` or `go` exists.
PATIENT = """
import json, os, time
from pathlib import Path

BOARD = Path(__file__).parent

def train(params, trial):
    step = trial.restore() or 0
    trial.save(step + 1)
    where = {"x": params["x"], "resumed": step > 0, "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
    where |= {"job": os.environ.get("SLURM_JOB_ID"), "node": os.environ.get("SLURMD_NODENAME")}
    with open(BOARD / "started", "a") as board:
        print(json.dumps(where), file=board)
    while not ((BOARD / "go").exists() or (BOARD / f"go-{params['x']}").exists()):
        step += 1
        trial.save(step)
        time.sleep(0.5)
    return {"score": params["x"] ** 2 + trial.seed}
"""
SWEEP = ("objective=patient.py:train", "metric=score", "seeds=1", "mlflow.enabled=false", "trial.retries=0")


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


def start_node(cluster, number):
    """Start the node 10.9.0.`number`, in a network that is linked to the cluster's bridge and to nothing else."""
    holder = cluster.start(f"network{number}", "unshare", "--net", "sh", "-c", HOLD_NAMESPACE, ready="holding")
    inside = ("nsenter", f"--net=/proc/{holder.pid}/ns/net")
    link = f"ip link add name to{number} master bridge0 up type veth peer name eth0 netns {holder.pid}"
    cluster.run(*link.split()).check_returncode()
    address = f"ip address add 10.9.0.{number}/24 dev eth0 && ip link set eth0 up"
    cluster.run(*inside, "sh", "-c", address).check_returncode()
    cluster.start(f"n{number}", *inside, "slurmd", "-D", "-N", f"n{number}", ready="started on")


@pytest.fixture(scope="module")
def slurm():
    """Yield a cluster in which Slurm runs. Its own network is the login node's."""
    with private_cluster() as cluster:
        folder = cluster.folder
        settings = SLURM_CONF.format(host=socket.gethostname().partition(".")[0], user=getpass.getuser(), folder=folder)
        cluster.env["SLURM_CONF"] = str(write(folder / "slurm.conf", settings))
        cluster.env["RAY_TMPDIR"] = str(folder)
        cluster.env["RAY_health_check_period_ms"] = "3000"
        (folder / "gpu0").symlink_to("/dev/null")
        (folder / "gpu1").symlink_to("/dev/zero")
        write(folder / "gres.conf", f"Name=gpu File={folder}/gpu[0-1]\n")
        bridge = "ip link add name bridge0 up type bridge && ip address add 10.9.0.254/24 dev bridge0"
        cluster.run("sh", "-c", bridge).check_returncode()
        start_munge(cluster)
        cluster.start("slurmctld", "slurmctld", "-D", ready="Running as primary")
        for number in (1, 2, 3):
            start_node(cluster, number)
        yield cluster
        # A step's daemon is no child of slurmd, and would wait for it for ever.
        cluster.run("scancel", f"--user={getpass.getuser()}")
        wait_for(lambda: not queue(cluster))


def queue(cluster):
    """Return the state of each job that has not ended, by its id."""
    return dict(line.split() for line in cluster.run("squeue", "--noheader", "--format=%i %T").stdout.splitlines())


def started():
    """Return what each attempt noted when it started."""
    return [json.loads(line) for line in Path("started").read_text().splitlines()]


@pytest.fixture
def on_login_node(slurm, start):
    """Write the patient objective, and return a function that launches it on the login node."""
    write("patient.py", PATIENT)
    write("started", "")
    return lambda *words: start("launch", *SWEEP, "cluster=slurm", *words, prefix=slurm.inside, env=slurm.env)


def test_work_starts_with_the_first_worker_and_a_killed_launch_leaves_no_job(slurm, on_login_node):
    words = ("slurm.options.nodelist=n2", "x=1,2", "slurm.partition=gpu", "slurm.workers=2", "resources.gpus=2")
    launch = on_login_node(*words)
    wait_while_running(launch, started)
    assert [(trial["node"], set(trial["gpu"].split(","))) for trial in started()] == [("n2", {"0", "1"})]
    assert sorted(queue(slurm).values()) == ["PENDING", "RUNNING"]
    launch.process.kill()
    wait_for(lambda: not queue(slurm))


@pytest.mark.slow
def test_a_job_that_slurm_would_not_take_is_refused(on_login_node):
    answer = on_login_node("slurm.options.constraint=no_such_feature", "x=1").answer(expect=2)
    assert "Invalid feature specification" in answer.text


@pytest.mark.slow
def test_a_sweep_survives_its_queue_and_gives_the_table_of_an_inline_run(slurm, on_login_node, launch):
    def wait_for_attempts(count):
        wait_for(lambda: len(started()) >= count or driver not in queue(slurm), seconds=400)
        assert len(started()) == count, Path("driver.log").read_text()

    words = (*SWEEP, "x=1,2,3")
    command = shlex.join([sys.executable, "-m", "sweeper", "launch", *words, "cluster=slurm", "slurm.workers=3"])
    as_job = ("sbatch", "--parsable", "--requeue", "--mem=2G", "--open-mode=append", "--output=driver.log")
    driver = slurm.run(*as_job, f"--wrap=exec {command}").stdout.strip()
    wait_for_attempts(3)
    first = started()
    assert len({trial["job"] for trial in first}) == 3
    assert len({trial["node"] for trial in first}) == 2, "two workers share a node"

    slurm.run("scancel", first[0]["job"]).check_returncode()
    slurm.run("scontrol", "update", f"JobId={first[1]['job']}", "TimeLimit=1").check_returncode()
    wait_for_attempts(5)
    assert "JobState=TIMEOUT" in slurm.run("scontrol", "show", "job", first[1]["job"]).stdout
    assert {(trial["x"], trial["resumed"]) for trial in started()[3:]} == {(trial["x"], True) for trial in first[:2]}

    old_workers = queue(slurm).keys() - {driver}
    slurm.run("scontrol", "requeue", driver).check_returncode()
    wait_for_attempts(8)
    assert all(trial["resumed"] for trial in started()[5:])
    assert old_workers.isdisjoint(queue(slurm))

    write("go-1", "")
    write("go-2", "")
    wait_for(lambda: len(queue(slurm)) == 2)
    write("go", "")
    wait_for(lambda: not queue(slurm))
    assert "ExitCode=0:0" in slurm.run("scontrol", "show", "job", driver).stdout, Path("driver.log").read_text()
    inline = sweeper.load(launch(*words, "out=inline").dir)
    assert sweeper.load("sweeps").cells.score.tolist() == inline.cells.score.tolist() == [1, 4, 9]


@pytest.mark.slow
def test_the_example_runs_a_sweep_in_a_fixed_allocation(slurm):
    write("own.py", "def train(params, trial):\n    return {'score': params['x']}\n")
    example = (REPOSITORY / "scripts/cluster/slurm.sbatch").read_text()
    script = write(
        "job.sbatch", example.replace("#SBATCH --gpus", "# ").replace('"${nodes[0]}" | awk', "10.9.0.1 | awk")
    )
    allocation = ("--nodes=1", "--nodelist=n1", "--cpus-per-task=2", "--mem=7G")
    sweep = ("objective=own.py:train", "x=1,2", "seeds=1", "mlflow.enabled=false")
    request = ("resources.cpus=2", "resources.memory_gb=5")

    done = slurm.run("sbatch", "--wait", "--output=job.log", *allocation, script, *sweep, *request)

    assert done.returncode == 0, done.stderr + Path("job.log").read_text()
    assert sweeper.load().cells.score.tolist() == [1, 2]
