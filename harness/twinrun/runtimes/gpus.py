"""Find a machine's GPUs, and choose those that a target can use."""

import csv
import os
import subprocess
import time
from collections.abc import Callable, Sequence

from twinrun.errors import NodeFault, NodeUnfit
from twinrun.records.gpus import Gpu
from twinrun.records.targets import Hardware

_FIELDS = "index,uuid,name,compute_cap,memory.total,memory.used,driver_version,mig.mode.current"
QUERY = ("nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv")
QUERY_TIMEOUT_S = 60
VISIBLE = "CUDA_VISIBLE_DEVICES"
# The driver frees a killed server's memory within seconds, but a large one can take a minute.
_FREE_TIMEOUT_S = 120
_SLACK_MIB = 512


def parse_gpus(reply: str) -> list[Gpu]:
    """Read `nvidia-smi`'s CSV. A GPU that is split by MIG cannot be used whole, and is left out."""
    try:
        return [
            Gpu(
                index=int(index),
                uuid=uuid,
                name=name,
                compute_capability=float(capability),
                memory_mib=_mebibytes(total),
                used_mib=_mebibytes(used),
                driver=driver,
            )
            for index, uuid, name, capability, total, used, driver, mig in csv.reader(
                reply.strip().splitlines()[1:], skipinitialspace=True
            )
            if mig != "Enabled"
        ]
    except (ValueError, csv.Error) as error:
        raise NodeFault(f"nvidia-smi gave a reply that twinrun cannot read: {reply.strip()[:300]}") from error


def read_reply(exit_code: int, out: str, err: str) -> list[Gpu]:
    if exit_code:
        said = " ".join((out + err).split())
        raise NodeFault(f"nvidia-smi failed: {said} Mend the driver, or give `--gpus 0` for a CPU image.")
    return parse_gpus(out)


def find_gpus() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves, and none on a machine without `nvidia-smi`."""
    try:
        reply = subprocess.run(QUERY, capture_output=True, text=True, timeout=QUERY_TIMEOUT_S)
    except FileNotFoundError:
        return []
    except subprocess.TimeoutExpired as error:
        raise NodeFault("nvidia-smi does not answer. Check the NVIDIA driver.") from error
    return among(read_reply(reply.returncode, reply.stdout, reply.stderr), os.environ.get(VISIBLE))


def showing(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The variables with which CUDA sees only these, and numbers them as nvidia-smi does."""
    return {VISIBLE: ",".join(str(gpu.index) for gpu in gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def among(gpus: list[Gpu], visible: str | None) -> list[Gpu]:
    if visible is None:
        return gpus
    names = [name.strip() for name in visible.split(",") if name.strip()]
    return [gpu for gpu in gpus if any(n == str(gpu.index) or gpu.uuid.startswith(n) for n in names)]


def choose_gpus(gpus: Sequence[Gpu], count: int, hardware: Hardware) -> list[Gpu]:
    """The least used `count` GPUs of one model that meet the target's needs."""
    fit = [
        gpu
        for gpu in sorted(gpus, key=lambda gpu: (gpu.used_mib or 0, gpu.index))
        if gpu.compute_capability >= (hardware.compute_capability or 0)
        # A card sold as 80 GB reports 79.6 GiB.
        and (gpu.memory_mib is None or gpu.memory_mib / 1024 >= 0.97 * (hardware.memory_gib or 0))
    ]
    for name in dict.fromkeys(gpu.name for gpu in fit):
        alike = [gpu for gpu in fit if gpu.name == name]
        if len(alike) >= count:
            return alike[:count]
    needs = f"{count} GPU{'s of one model' if count > 1 else ''}"
    if hardware.compute_capability:
        needs += f", compute capability {hardware.compute_capability:.1f} or more"
    if hardware.memory_gib:
        needs += f", {hardware.memory_gib:g} GiB each"
    has = ", ".join(f"{gpu.name} ({gpu.compute_capability:.1f})" for gpu in gpus) or "no GPU"
    raise NodeUnfit(f"The target needs {needs}, and this machine has {has}.")


def wait_until_freed(gpus: Sequence[Gpu], find: Callable[[], Sequence[Gpu]] = find_gpus) -> None:
    """Wait until these GPUs hold no more memory than they did when they were chosen."""
    allowed = {gpu.uuid: (gpu.used_mib or 0) + _SLACK_MIB for gpu in gpus}
    deadline = time.monotonic() + _FREE_TIMEOUT_S
    while allowed and (
        busy := [gpu for gpu in find() if gpu.uuid in allowed and (gpu.used_mib or 0) > allowed[gpu.uuid]]
    ):
        if time.monotonic() > deadline:
            raise NodeFault(
                f"GPU {busy[0].index} still holds {busy[0].used_mib} MiB, so the arms would not get the "
                "same memory. See who uses it with nvidia-smi."
            )
        time.sleep(1)


def _mebibytes(text: str) -> int | None:
    return int(text.removesuffix(" MiB")) if text[:1].isdigit() else None
