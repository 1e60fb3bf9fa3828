"""A machine of namespaces, with no route out. What it writes to system folders stays in its own folder."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from . import tools

ROOT = Path(__file__).parents[2]
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_NAMESPACES = ("--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup")
# Process 1 says its outer id, reaps orphans, and ends with the pipe that its maker holds.
_FIRST_PROCESS = """
import os, signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(os.readlink("/proc/self"), flush=True)
sys.stdin.read()
"""
_SEAL = """
mount -n -t proc proc /proc
hostname "$NAME"
ip link set lo up
for point in $(findmnt --raw --noheadings --output TARGET | grep -E '^/(run|var)/' | tac); do
    umount -n --lazy "$point" || true
done
mount -n -t tmpfs -o mode=755 none /run
mount -n -t tmpfs none /dev/shm
# The top of an overlay has the mode of its upper folder, so other users can reach a Python under /root.
for top in /etc /opt /root /usr /var; do
    install -d -m 755 "$FOLDER/changes$top" "$FOLDER/work$top"
    mount -n -t overlay -o "lowerdir=$top,upperdir=$FOLDER/changes$top,workdir=$FOLDER/work$top" none "$top"
done
rm -f /etc/hosts /etc/resolv.conf
echo "127.0.0.1 localhost $NAME" >/etc/hosts
touch /etc/resolv.conf
umount -n --lazy /sys
mount -n -t sysfs none /sys
mount -n -o remount,bind,ro /sys
mount -n -t tmpfs -o mode=755 none /sys/fs/cgroup
for each in $(cut -d: -f2 /proc/self/cgroup); do
    mkdir "/sys/fs/cgroup/${each#name=}"
    case $each in name=*) options=none,$each ;; *) options=$each ;; esac
    mount -n -t cgroup -o "$options" none "/sys/fs/cgroup/${each#name=}"
done
# Of the kernel's settings only the network's belong to these namespaces.
mount -n --bind /proc/sys /proc/sys
mount -n --bind /proc/sys/net /proc/sys/net
mount -n -o remount,bind,ro /proc/sys
"""


class Sandbox:
    def __init__(self, folder, env, *, within=False):
        self.folder, self.env = folder, env
        self.enter = "env" if within else folder / "enter"
        """A script that runs its arguments inside, as root."""

    def run(self, *words, **options):
        done = subprocess.run([self.enter, *words], capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{shlex.join(map(str, words))[:200]}\n{done.stdout}{done.stderr}"
        return done.stdout

    def shell(self, script, **variables):
        given = [f"{name}={value}" for name, value in variables.items()]
        return self.run("env", *given, "sh", "-eu", input=script)

    def daemon(self, program, *words):
        with (self.folder / f"{Path(program).name}.log").open("a") as log:
            command = [self.enter, "setsid", "--fork", program, *words]
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)

    def wait_for(self, *words, seconds=600):
        began = time.monotonic()
        while (done := subprocess.run([self.enter, *words], capture_output=True, text=True)).returncode:
            logs = "".join(f"\n{log.name}: {log.read_text()[-600:]}" for log in self.folder.glob("*.log"))
            assert time.monotonic() - began < seconds, f"{words}: {done.stderr}{logs}"
            time.sleep(1)

    def write(self, path, text):
        self.run("install", "-D", "-m", "644", "/dev/stdin", path, input=text)


@contextmanager
def sandbox(name, **env):
    """`env` may name the sandbox's folder as {folder}."""
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix=f"twinrun-{name}-", dir="/tmp"))
        stack.callback(shutil.rmtree, folder)
        folder.chmod(0o755)
        joining = "".join(f"echo $$ >{group}/cgroup.procs\n" for group in _cgroups(folder.name, stack))
        unshare = ["unshare", *_NAMESPACES, "--fork", sys.executable, "-I", "-S", "-c", _FIRST_PROCESS]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, env={})
        maker = stack.enter_context(
            subprocess.Popen(["sh", "-c", f'{joining}exec "$@"', "-", *unshare], **pipes)
        )
        first = int(maker.stdout.readline())
        stack.callback(os.kill, first, signal.SIGKILL)
        path = f"{Path(sys.executable).parent}:{_SYSTEM_PATH}:{tools.CONDA}/bin"
        env = {"PATH": path, "HOME": "/root", "LANG": "C.UTF-8"} | env
        box = Sandbox(folder, {key: value.format(folder=folder) for key, value in env.items()})
        given = shlex.join(f"{key}={value}" for key, value in box.env.items())
        entering = f'nsenter --target {first} {" ".join(_NAMESPACES)} --wdns="$PWD"'
        box.enter.write_text(f'#!/bin/sh\n{joining}exec {entering} env -i {given} "$@"\n')
        box.enter.chmod(0o755)
        box.shell(_SEAL, NAME=name, FOLDER=folder)
        yield box


def _cgroups(name, stack):
    """Below those of this process, whose limits thereby hold for the cluster too."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers:
            group = Path("/sys/fs/cgroup", controllers.removeprefix("name="), own.lstrip("/"), name)
            group.mkdir()
            stack.callback(_remove_cgroup, group)
            for setting in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
                (group / setting).write_text((group.parent / setting).read_text())
            yield group


def _remove_cgroup(group):
    """Its processes take a moment to end."""
    for _ in range(300):
        with suppress(OSError):
            for folder, _, _ in os.walk(group, topdown=False):
                Path(folder).rmdir()
            return
        time.sleep(0.1)
    raise AssertionError(f"{group} is still in use")
