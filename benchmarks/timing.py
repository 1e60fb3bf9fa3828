"""Run the `twinrun` command, and see what the whole process cost."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# A process inherits its parent's peak memory, so a small one stands between.
_TIMER = """
import os, sys, time
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
cpu = usage.ru_utime + usage.ru_stime
print(f"\\n{os.waitstatus_to_exitcode(status)} {time.monotonic() - began} {cpu} {usage.ru_maxrss}", end="")
"""


@dataclass(frozen=True)
class Cost:
    code: int
    out: str
    wall_s: float
    cpu_s: float
    peak_bytes: float


def twinrun(*args: object, **variables: object) -> Cost:
    command = [sys.executable, "-c", _TIMER, str(Path(sys.executable).with_name("twinrun")), *map(str, args)]
    env = os.environ | {name: str(value) for name, value in variables.items()}
    timed = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
    out, _, usage = timed.stdout.rpartition("\n")
    code, wall_s, cpu_s, kibibytes = map(float, usage.split())
    return Cost(int(code), out, wall_s, cpu_s, kibibytes * 1024)
