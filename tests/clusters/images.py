"""Images as the archives that `docker save` writes, made with no engine and no registry."""

import hashlib
import json
import platform
import tempfile
from pathlib import Path

from tests.standin import installs
from twinrun.local import host
from twinrun.local.archives import tar_stream

# No machine of these tests has a GPU. This one shows those that Slurm names, or else one.
NVIDIA_SMI = b"""#!/usr/bin/env python3
import os
print("index, uuid, name, compute_cap, memory.total, memory.used, driver_version, mig.mode.current")
for index in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(","):
    print(f"{index}, GPU-{index}, {os.getenv('GPU_IS', 'Stand-in')}, 10.0, 81559 MiB, 1 MiB, 580.1, Disabled")
"""


def save(archive, tag, files, env, command=("python3",)):
    with tempfile.NamedTemporaryFile() as layer:
        digest = hashlib.sha256()
        for chunk in tar_stream(files):
            layer.write(chunk)
            digest.update(chunk)
        layer.flush()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": [f"{name}={value}" for name, value in env.items()], "Cmd": list(command)},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest.hexdigest()}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
        parts = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
        with archive.open("wb") as file:
            file.writelines(tar_stream(parts | {"layer.tar": Path(layer.name)}))
    return archive


def save_standin(archive, tag, **env):
    files = installs.image_files() | {f"{host.VENV}/bin/nvidia-smi": NVIDIA_SMI}
    return save(archive, tag, host.python_root() | files, host.python_env() | env)
