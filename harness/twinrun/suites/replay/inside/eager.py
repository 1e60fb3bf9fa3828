"""Makes a compiled engine run one step through the model's Python, and leaves it as it was."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

_FIRST_RUNNERS = "_determine_batch_execution_and_padding"
_SECOND_RUNNERS = "dispatch_cg_and_sync_dp"


@contextmanager
def uncompiled(runner: Any, modules: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_without_graphs(runner))
        for module in modules:
            if "do_not_compile" in vars(module):
                stack.callback(setattr, module, "do_not_compile", module.do_not_compile)
                module.do_not_compile = True
        # For the functions that have a `torch.compile` of their own.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _without_graphs(runner: Any) -> Any:
    homes = (sys.modules[kind.__module__] for kind in type(runner).__mro__)
    if hasattr(runner, _FIRST_RUNNERS):
        return patch.object(runner, _FIRST_RUNNERS, _with(getattr(runner, _FIRST_RUNNERS), force_eager=True))
    if home := next((home for home in homes if hasattr(home, _SECOND_RUNNERS)), None):
        return patch.object(home, _SECOND_RUNNERS, _with(getattr(home, _SECOND_RUNNERS), need_eager=True))
    raise LookupError(f"replay does not know the model runner {type(runner).__name__}")


def _with(function: Callable[..., Any], **forced: bool) -> Callable[..., Any]:
    return lambda *args, **options: function(*args, **{**options, **forced})
