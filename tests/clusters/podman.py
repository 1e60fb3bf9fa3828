"""A Podman behind Docker's API. CDI hands its containers two devices that claim to be GPUs."""

import json
from contextlib import contextmanager

from . import tools
from .sandbox import sandbox

NODE = "podman"
DRIVER = "/opt/driver"
"""With this folder on its PATH, a process finds the GPUs. Without it, the machine has none."""
CDI_SPEC = "/etc/cdi/nvidia.json"
_SOCKET = "/run/podman.sock"
# Root may lack the right to raise a limit.
_CONTAINERS = f"""
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
log_driver = "k8s-file"
[network]
firewall_driver = "nftables"
default_subnet = "192.0.2.0/24"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "{tools.CONDA}/bin/runc"
conmon_path = ["{tools.CONDA}/bin/conmon"]
helper_binaries_dir = ["{tools.CONDA}/lib/podman"]
"""
# In a container it lists the devices that the engine has put there.
_NVIDIA_SMI = """#!/usr/bin/env python3
import glob, sys
found = sorted(path[-1] for path in glob.glob("/run/nvidia[0-9]") or glob.glob("/dev/nvidia[0-9]"))
if "--query-gpu=uuid" in sys.argv:
    print(*(f"GPU-{index}" for index in found))
else:
    print("index, uuid, name, compute_cap, memory.total, memory.used, driver_version, mig.mode.current")
    for index in found:
        print(f"{index}, GPU-{index}, Stand-in, 10.0, 81559 MiB, 1 MiB, 580.1, Disabled")
"""


@contextmanager
def cluster():
    settings = {
        "CONTAINERS_CONF": "{folder}/containers.conf",
        "CONTAINERS_STORAGE_CONF": "{folder}/storage.conf",
    }
    with sandbox(NODE, DOCKER_HOST=f"unix://{_SOCKET}", **settings) as box:
        storage = f'driver = "overlay"\ngraphroot = "{box.folder}/storage"\nrunroot = "/run/containers"\n'
        box.write(box.env["CONTAINERS_CONF"], _CONTAINERS)
        box.write(box.env["CONTAINERS_STORAGE_CONF"], f"[storage]\n{storage}")
        box.write("/etc/containers/policy.json", (tools.CONDA / "etc/containers/policy.json").read_text())
        box.write(
            "/etc/containers/registries.conf", '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n'
        )
        _add_gpus(box)
        box.daemon("podman", "system", "service", "--time=0", f"unix://{_SOCKET}")
        box.wait_for("podman", "--url", f"unix://{_SOCKET}", "version")
        yield box


def _add_gpus(box):
    """Under the names that `nvidia-ctk cdi generate` gives them."""
    box.run("install", "-D", "/dev/stdin", f"{DRIVER}/nvidia-smi", input=_NVIDIA_SMI)
    names = {"all": [0, 1]}
    for index in names["all"]:
        box.run("mknod", f"/run/nvidia{index}", "c", "1", "3")
        names |= {str(index): [index], f"GPU-{index}": [index]}
    devices = []
    for name, indices in names.items():
        nodes = [{"path": f"/dev/nvidia{index}", "hostPath": f"/run/nvidia{index}"} for index in indices]
        devices.append({"name": name, "containerEdits": {"deviceNodes": nodes}})
    tool = {
        "hostPath": f"{DRIVER}/nvidia-smi",
        "containerPath": "/usr/bin/nvidia-smi",
        "options": ["ro", "bind"],
    }
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "containerEdits": {"mounts": [tool]}}
    box.write(CDI_SPEC, json.dumps(spec | {"devices": devices}))
