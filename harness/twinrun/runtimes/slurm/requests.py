"""What a job asks of Slurm. Where the settings are silent, it takes its GPUs' share of a node."""

import re
from typing import NamedTuple

from twinrun.errors import NodeFault
from twinrun.runtimes.slurm import commands
from twinrun.runtimes.slurm.settings import SlurmSettings

_MINUTES = 4 * 60
# The most for each GPU, and for a job with none.
_CPUS, _MEMORY_MIB = 8, 64 * 1024
# A node keeps some for itself.
_USABLE = 0.9


class Nodes(NamedTuple):
    """Those of one kind."""

    cpus: int
    memory_mib: int
    gpus: int
    minutes: int | None
    """Their partition's limit."""


def nodes_of(settings: SlurmSettings) -> list[Nodes]:
    chosen = next(
        (word.partition("=")[2] for word in settings.options if word.startswith("--partition=")), None
    )
    wanted = chosen or settings.partition
    lines = commands.output(["sinfo", "--noheader", "--exact", "--format=%P|%c|%m|%l|%G"]).splitlines()
    found = [
        Nodes(int(cpus.rstrip("+")), int(memory.rstrip("+")), _gpus(resources), minutes(limit))
        for name, cpus, memory, limit, resources in (line.split("|", 4) for line in lines)
        if (name.removesuffix("*") in wanted.split(",") if wanted else name.endswith("*"))
    ]
    if not found:
        lacking = f"no partition {wanted}" if wanted else "no default partition"
        raise NodeFault(f"Slurm has {lacking}. Set `partition` to one that `sinfo` lists.")
    return found


def options(settings: SlurmSettings, gpus: int) -> list[str]:
    nodes = nodes_of(settings)
    fit = [each for each in nodes if each.gpus >= gpus] or nodes
    shares = [(each, gpus / each.gpus if 0 < gpus <= each.gpus else 1) for each in fit]
    cpus = min(_CPUS * max(gpus, 1), *(int(each.cpus * share) for each, share in shares))
    memory = min(
        _MEMORY_MIB * max(gpus, 1), *(int(each.memory_mib * share * _USABLE) for each, share in shares)
    )

    def left_to_us(*starts: str) -> bool:
        return not any(word.startswith(starts) for word in settings.options)

    given = {
        "account": settings.account,
        "partition": settings.partition,
        "qos": settings.qos,
        "constraint": settings.constraint,
        "time": settings.time or min([_MINUTES, *filter(None, (each.minutes for each in nodes))]),
        "gres": left_to_us("--gpus", "--gres=") and gpus and ":".join(_named(settings.gpu_type, gpus)),
        "cpus-per-task": left_to_us("--cpus-") and max(cpus, 1),
        # Nothing is asked for where Slurm does not keep count of memory.
        "mem": left_to_us("--mem=", "--mem-per-") and memory,
    }
    return [*(f"--{name}={value}" for name, value in given.items() if value), *settings.options]


def minutes(limit: str) -> int | None:
    """Of a limit as `sinfo` prints it."""
    if not (parts := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):\d+", limit)):
        return None
    days, hours, rest = (int(part or 0) for part in parts.groups())
    return (days * 24 + hours) * 60 + rest


def _gpus(resources: str) -> int:
    return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?![^,(])", resources)))


def _named(kind: str | None, count: int) -> list[str]:
    return ["gpu", *filter(None, [kind]), str(count)]
