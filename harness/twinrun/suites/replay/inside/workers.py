"""Stands between vLLM's executor and each worker, and hands the steps that carry an order to the replay."""

from __future__ import annotations

import functools
import gc
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any

import twinrun_arm

from .orders import order_of
from .places import ELSEWHERE, LOADING, SERVING, Places

if TYPE_CHECKING:
    from .acts import Act

places = Places()
_ATTENDED = ("load_model", "execute_model", "sample_tokens")


def attend(module: ModuleType) -> None:
    wrapper = getattr(module, "WorkerWrapperBase", None)
    if wrapper is None or not hasattr(wrapper, "init_worker"):
        return
    init = wrapper.init_worker

    @functools.wraps(init)
    def initing(self: Any, *args: Any, **options: Any) -> Any:
        result, worker = init(self, *args, **options), getattr(self, "worker", None)
        if all(hasattr(worker, name) for name in _ATTENDED):
            attendant = Attendant(worker)
            for name in _ATTENDED:
                setattr(worker, name, functools.partial(getattr(attendant, name), getattr(worker, name)))
        return result

    wrapper.init_worker = initing


class Attendant:
    """Whatever goes wrong in the replay is reported, and vLLM's step goes on without it."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._act: Act | None = None
        self._requests: set[str] = set()
        self._step: ExitStack | None = None

    def load_model(self, load: Callable[..., Any], *args: Any, **options: Any) -> Any:
        places.now = LOADING
        try:
            result = load(*args, **options)
        finally:
            places.now = SERVING
        try:
            ranks, obstacle = self._worker.vllm_config.parallel_config.world_size, _obstacle(self._worker)
        except AttributeError as error:
            ranks, obstacle = 1, f"replay does not know this vLLM's worker ({error})"
        twinrun_arm.report(suite="replay", ready=ranks, obstacle=obstacle)
        return result

    def execute_model(self, execute: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self._end_step()
        step = next(iter([*args, *options.values()]), None)
        if getattr(step, "total_num_scheduled_tokens", 0):
            self._guarded(self._begin_step, step)
        result = execute(*args, **options)
        # With None, the logits may still be to come.
        if result is not None:
            self._end_step()
        return result

    def sample_tokens(self, sample: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            return sample(*args, **options)
        finally:
            self._end_step()

    def _begin_step(self, step: Any) -> None:
        for request in step.scheduled_new_reqs:
            if order := order_of(request):
                if order.act == "report":
                    self._report(order.ticket)
                    continue
                if self._act is None or self._act.order.ticket != order.ticket:
                    from .acts import Act

                    self._act, self._requests = None, set()
                    self._act = Act(order, self._worker, places)
                if order != self._act.order:
                    self._act.turn_to(order)
                    self._requests.clear()
                self._requests.add(request.req_id)
        ordered = self._act is not None and self._requests.issuperset(step.num_scheduled_tokens)
        places.now, places.replaying = ELSEWHERE if ordered else SERVING, ordered
        if self._act and ordered:
            self._step = ExitStack()
            # A step makes so many objects that Python would search them for cycles again and again.
            if gc.isenabled():
                gc.disable()
                self._step.callback(gc.enable)
            self._step.enter_context(self._act.step(list(step.num_scheduled_tokens.values())))

    def _end_step(self) -> None:
        if step := self._step:
            self._step = None
            self._guarded(step.close)
        places.replaying = False

    def _report(self, ticket: str) -> None:
        act, self._act = self._act, None
        found = act.report() if act and act.order.ticket == ticket else {"trouble": "no step reached it"}
        twinrun_arm.report(suite="replay", ticket=ticket, **found)

    def _guarded(self, work: Callable[..., None], *args: Any) -> None:
        try:
            work(*args)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            said = f"{type(error).__name__} in {last.name}, line {last.lineno}: {error}"
            twinrun_arm.report(suite="replay", trouble=said)


def _obstacle(worker: Any) -> str | None:
    config = worker.vllm_config
    parallel = config.parallel_config
    obstacles = {
        "speculative decoding": config.speculative_config,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "data parallelism": parallel.data_parallel_size > 1,
    }
    return next((f"replay cannot follow {name}" for name, used in obstacles.items() if used), None)
