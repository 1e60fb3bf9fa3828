"""The programs of the clusters. They are unpacked in the cache, so no service starts and no user is added."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "twinrun-ci")
CONDA, DEBIAN = FOLDER / "clusters", FOLDER / "clusters-debian"
_FROM_CONDA = (
    *("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "kubernetes-helm=4.2.0"),
    *("etcd=3.4.16", "cni-plugins=1.3.0", "apptainer=1.4.5", "podman=5.8.2"),
)
_FROM_DEBIAN = ("slurmctld", "slurmd", "slurm-client", "munge", "busybox-static")


def lacking():
    """Why no cluster can run here, or None."""
    if os.geteuid():
        return "a test cluster needs root"
    if not Path("/sys/fs/cgroup/memory").is_dir():
        return "a test cluster needs cgroups of version 1"
    if not ((CONDA / "bin" / "kubelet").exists() and DEBIAN.is_dir()):
        return "the clusters' programs are not installed: run `python -m tests.clusters install`"
    absent = [name for name in ("containerd", "runc", "ip", "openssl", "unshare") if not shutil.which(name)]
    return f"{absent[0]} is not installed" if absent else None


def install():
    if not (CONDA / "bin" / "kubelet").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", CONDA, "-c", "conda-forge"]
        subprocess.run([*create, *_FROM_CONDA], check=True)
    if DEBIAN.is_dir():
        return
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    rehearsal = ["apt-get", "install", "--simulate", "--reinstall", "--no-install-recommends", *_FROM_DEBIAN]
    lines = subprocess.check_output(rehearsal, text=True).splitlines()
    names = [line.split()[1] for line in lines if line.startswith("Inst ")]
    with tempfile.TemporaryDirectory(dir=FOLDER) as work:
        download = ["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", *names]
        subprocess.run(download, cwd=work, check=True)
        for package in list(Path(work).glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", package, f"{work}/root"], check=True)
        Path(work, "root").rename(DEBIAN)
