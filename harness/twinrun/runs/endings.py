"""Why a server ended, or never became ready."""

import re

from twinrun.diagnosis import diagnose
from twinrun.records.failures import NEVER_READY, START_TIMEOUT, Diagnosis

_KILLED = (128 + 9, 128 + 15)
_DYING = re.compile(r"failed to start|initialization failed|encountered a fatal error|EngineDeadError")


def why_it_ended(code: int | None, log: str, start_timeout: float) -> Diagnosis:
    """`code` is None for a server that still runs."""
    found = diagnose(log)
    if found.signature == NEVER_READY:
        # The exit code, or the lack of one, says more than the end of the log does.
        found = Diagnosis(cause="none")
    # vLLM logs exceptions that it survives, and answers SIGTERM by shutting down in good order.
    if (code in _KILLED and not _DYING.search(log)) or (code == 0 and found.cause == "none"):
        return Diagnosis(
            cause="infrastructure",
            line=f"It was stopped from outside (exit code {code}).",
            hint="Look for the kernel's out-of-memory killer, or for somebody cleaning up the machine.",
        )
    if code is None and (found.cause in ("none", "unknown") or not _DYING.search(log)):
        return Diagnosis(
            cause="config",
            line=f"It was not ready within {start_timeout:g} s.",
            hint="If it was still loading or compiling, raise TWINRUN_START_TIMEOUT.",
            signature=START_TIMEOUT,
        )
    silent = Diagnosis(cause="unknown", line=f"It exited with code {code}, and its log names no cause.")
    return silent if found.cause == "none" else found
