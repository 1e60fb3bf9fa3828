import subprocess
import sys

import pytest

IN_A_FINALIZER = """
import signal, sys
from unittest.mock import Mock
from twinrun.runtimes.interrupts import interrupt_on_signals
from twinrun_service.execution.reporting import Reporter

class Garbage:
    def __del__(self):
        signal.raise_signal(getattr(signal, sys.argv[1]))

signal.signal(getattr(signal, sys.argv[1]), signal.SIG_DFL)
interrupt_on_signals()
reporter = Reporter(Mock())
reporter.heed()
Garbage()
print("dropped")
try:
    reporter.heed()
except KeyboardInterrupt:
    reporter.say("cleaning up")
    print("cleaned up")
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_that_python_drops_still_stops_a_run_and_not_its_cleaning_up(name):
    command = [sys.executable, "-c", IN_A_FINALIZER, name]
    out = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert out.splitlines() == ["dropped", "cleaned up"]
