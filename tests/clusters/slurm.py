"""A Slurm of one node, which claims to have one GPU, with Apptainer and the ordinary user `tester`."""

from contextlib import contextmanager
from pathlib import Path

from . import images, tools
from .sandbox import sandbox

NODE = "slurm"
AS_TESTER = ("setpriv", "--reuid=tester", "--regid=tester", "--init-groups", "--reset-env")

_SET_UP = f"""
cp -a {tools.DEBIAN}/usr/. /usr/
ldconfig
for daemon in slurmctld slurmd slurmstepd; do ln -sf $daemon-wlm /usr/sbin/$daemon; done
useradd --no-log-init --create-home --home-dir "$FOLDER/home" tester
mkdir -p /run/munge /var/lib/munge /var/log/munge /var/spool/slurmctld /var/spool/slurmd
install -d -m 700 /etc/munge
mungekey
mknod -m 666 /run/nvidia0 c 195 0
# With only a loopback address, Slurm resolves no name.
ip link add spare type bridge
ip address add 192.0.2.1/24 dev spare
ip link set spare up
# Apptainer mounts an image through FUSE, and may mount /proc only if some /proc has no part covered.
mknod -m 666 /run/fuse c 10 229
mount -n --bind /run/fuse /dev/fuse
install -d -m 700 /run/uncovered
mkdir /run/uncovered/proc
mount -n -t proc proc /run/uncovered/proc
"""
_SETTINGS = {
    "slurm.conf": (
        *("ClusterName=test", f"SlurmctldHost={NODE}(127.0.0.1)", "SlurmUser=root", "MailProg=/bin/true"),
        *("StateSaveLocation=/var/spool/slurmctld", "SlurmdSpoolDir=/var/spool/slurmd", "MpiDefault=none"),
        *("ProctrackType=proctrack/cgroup", "TaskPlugin=task/cgroup", "PropagateResourceLimits=NONE"),
        *("SelectType=select/cons_tres", "SelectTypeParameters=CR_Core_Memory", "DefMemPerCPU=64"),
        *("PreemptType=preempt/partition_prio", "PreemptMode=REQUEUE", "KillWait=5", "ReturnToService=2"),
        *("SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1", "GresTypes=gpu"),
        "SlurmdParameters=config_overrides",
        f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:fake:1",
        f"PartitionName=usual Nodes={NODE} PriorityTier=1 MaxTime=120 Default=YES",
        f"PartitionName=urgent Nodes={NODE} PriorityTier=2 PreemptMode=OFF",
    ),
    "gres.conf": ("Name=gpu Type=fake File=/run/nvidia0",),
    "cgroup.conf": ("CgroupPlugin=cgroup/v1", "ConstrainDevices=yes", "ConstrainRAMSpace=yes"),
}


@contextmanager
def cluster():
    with sandbox(NODE) as box:
        box.shell(_SET_UP, FOLDER=box.folder)
        for name, lines in _SETTINGS.items():
            box.write(f"/etc/slurm/{name}", "".join(f"{line}\n" for line in lines))
        box.run("install", "/dev/stdin", "/usr/bin/nvidia-smi", input=images.NVIDIA_SMI.decode())
        box.daemon("munged", "--foreground")
        box.wait_for("munge", "--no-input")
        box.daemon("slurmctld", "-D")
        box.daemon("slurmd", "-D")
        images.save_standin(box.folder / "home" / "standin.tar", "localhost/standin:1")
        build = ["apptainer", "--quiet", "build", "standin.sif", "docker-archive:standin.tar"]
        box.run(*as_tester(box), *build, cwd=box.folder / "home")
        box.wait_for("sh", "-c", "sinfo --noheader --partition=usual --format=%T | grep -x idle")
        yield box


def image():
    """The stand-in's, as `tester` finds it."""
    return str(Path.home() / "standin.sif")


def as_tester(box):
    """The words that come before a command."""
    return [*AS_TESTER, "env", f"PATH={box.env['PATH']}", "LANG=C.UTF-8"]
