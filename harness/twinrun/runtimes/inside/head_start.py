"""Starts vLLM's inspection of the model together with the server, so that both import at the same time.

In an arm this is the package `twinrun_head_start`. The command is vLLM's own, and waits for its input.
"""

from __future__ import annotations

import subprocess
import sys
from typing import Any

COMMAND = [sys.executable, "-m", "vllm.model_executor.models.registry"]


def give() -> None:
    run, pipe = subprocess.run, subprocess.PIPE
    waiting = [subprocess.Popen(COMMAND, stdin=pipe, stdout=pipe, stderr=pipe)]

    def running(*args: Any, **options: Any) -> Any:
        if waiting and args == (COMMAND,) and options.keys() == {"input", "capture_output"}:
            early = waiting.pop()
            said = early.communicate(options["input"])
            # Only a failure of the process that vLLM starts itself counts against the arm.
            if not early.returncode:
                return subprocess.CompletedProcess(COMMAND, 0, *said)
        return run(*args, **options)

    subprocess.run = running


if "serve" in getattr(sys, "orig_argv", ()):
    give()
