"""`python -m tests.clusters install`, or the name of a cluster, which then runs until it is interrupted."""

import importlib
import signal
import sys

from . import tools

if sys.argv[1] == "install":
    tools.install()
else:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with importlib.import_module(f"tests.clusters.{sys.argv[1]}").cluster() as box:
        print(f"Run commands inside with {box.enter}", flush=True)
        signal.pause()
