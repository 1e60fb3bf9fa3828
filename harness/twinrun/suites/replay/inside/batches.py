"""Makes the scheduler form the same batches in both arms, however the requests of a shape arrive."""

from __future__ import annotations

import functools
from collections import defaultdict
from types import ModuleType
from typing import Any

from .orders import Order, order_of

# A prefill and one step of decoding.
_STEPS_BEFORE_THE_LATE_ONE = 2


def hold_groups(module: ModuleType) -> None:
    scheduler = getattr(module, "Scheduler", None)
    if scheduler is None or not all(hasattr(scheduler, name) for name in ("add_request", "schedule")):
        return
    add, schedule = scheduler.add_request, scheduler.schedule
    held: defaultdict[Order, list[Any]] = defaultdict(list)
    waiting: list[Any] = []
    """A late request, last behind a None for each step that it still waits."""

    @functools.wraps(add)
    def adding(self: Any, request: Any, *args: Any, **options: Any) -> Any:
        if (order := order_of(request)) is None:
            return add(self, request, *args, **options)
        held[order].append(request)
        if len(held[order]) == order.requests:
            group = sorted(held.pop(order), key=lambda each: (len(ids := each.prompt_token_ids), ids))
            if order.late:
                waiting[:] = [*[None] * (_STEPS_BEFORE_THE_LATE_ONE - 1), group.pop()]
            for each in group:
                add(self, each)
        return None

    @functools.wraps(schedule)
    def scheduling(self: Any, *args: Any, **options: Any) -> Any:
        step = schedule(self, *args, **options)
        if waiting and step.total_num_scheduled_tokens and (late := waiting.pop(0)) is not None:
            add(self, late)
        return step

    scheduler.add_request, scheduler.schedule = adding, scheduling
