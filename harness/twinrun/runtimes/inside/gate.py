"""Lets a server do all of its start that needs no GPU, and then holds it until a file appears.

In an arm this is the package `twinrun_gate`.
"""

from __future__ import annotations

import functools
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import twinrun_arm

OPEN = Path(__file__).with_name("open")


def hold(owner: Any, name: str, **event: bool) -> None:
    held = getattr(owner, name, None)
    if held is None:
        return

    @functools.wraps(held)
    def holding(*args: Any, **options: Any) -> Any:
        with socket.socket() as keeper:
            if event:
                keep_its_port(args[0], keeper)
                twinrun_arm.report(**event)
            while not OPEN.exists():
                time.sleep(0.05)
        setattr(owner, name, held)
        return held(*args, **options)

    setattr(owner, name, holding)


def keep_its_port(wrapper: Any, keeper: socket.socket) -> None:
    """Some releases have by now chosen a free port, on which the first rank listens only behind the gate."""
    with suppress(AttributeError, OSError, ValueError):
        address = urlsplit(wrapper.worker.distributed_init_method)
        if address.port and wrapper.worker.rank == 0:
            keeper.bind((address.hostname, address.port))


twinrun_arm.after_import(
    "vllm.v1.worker.worker_base",
    lambda module: hold(getattr(module, "WorkerWrapperBase", None), "init_device", at_the_gate=True),
)
if not OPEN.exists():
    # Even a context takes memory, and an import may ask for one.
    twinrun_arm.after_import("torch.cuda", lambda module: hold(module, "_lazy_init"))
