"""One finding of `twinrun doctor`, and those that most runtimes make."""

from collections.abc import Callable
from typing import Literal

from twinrun.errors import TwinrunError
from twinrun.records.gpus import Gpu
from twinrun.records.values import Value

HUB_TIMEOUT_S = 10

_GIB = 1024**3
_FULL_GIB = 1


class Check(Value):
    name: str
    node: str | None = None
    status: Literal["ok", "warning", "failed"] = "ok"
    """After a warning some runs work. After a failure none does, at least on that node."""
    detail: str
    """What was found and, unless that is well, what to do."""


def tried(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except TwinrunError as error:
        return Check(name=name, status="failed", detail=str(error))


def room(name: str, free: int, wanted_gib: int, where: str, remedy: str) -> Check:
    found = f"{free / _GIB:.1f} GiB free {where}."
    if free >= wanted_gib * _GIB:
        return Check(name=name, detail=found)
    status: Literal["warning", "failed"] = "failed" if free < _FULL_GIB * _GIB else "warning"
    return Check(name=name, status=status, detail=f"{found} Make room for {wanted_gib} GiB, or {remedy}.")


def hub(trouble: str | None) -> Check:
    if trouble is None:
        return Check(name="hub", detail="The model hub answers.")
    return Check(
        name="hub",
        status="warning",
        detail=f"The model hub cannot be reached: {trouble.rstrip('.')}. Set HF_ENDPOINT to a mirror, "
        "or give checkpoints as folders and GSM8K as TWINRUN_GSM8K_DIR.",
    )


def gpus(found: list[Gpu], declared: list[Gpu] | None = None) -> Check:
    if missing := sorted({gpu.index for gpu in declared or []} - {gpu.index for gpu in found}):
        detail = f"GPU {missing[0]} is declared, but nvidia-smi does not show it. Check the node's `gpus`."
        return Check(name="gpus", status="warning", detail=detail)
    if declared == []:
        return Check(name="gpus", detail="It is declared to have none.")
    if not found:
        detail = (
            "None, so only CPU images run. If it has some, install NVIDIA's driver and Container Toolkit."
        )
        return Check(name="gpus", status="warning", detail=detail)
    names = [gpu.name for gpu in declared or found]
    models = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    return Check(name="gpus", detail=f"{models}, driver {found[0].driver}.")
