"""The replay's part inside an arm, where this is the package `twinrun_replay`.

It takes its orders from the `vllm_xargs` of ordinary requests, so it opens no route. It answers in events.
Every process of the server imports it, and only a worker that gets an order imports the rest.
"""

from __future__ import annotations

import twinrun_arm

from . import batches, workers

twinrun_arm.after_import("vllm.v1.core.sched.scheduler", batches.hold_groups)
twinrun_arm.after_import("vllm.v1.worker.worker_base", workers.attend)
twinrun_arm.onlookers.append(workers.places.note)
