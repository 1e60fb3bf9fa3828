"""`vllm serve`, ignoring the arguments that it does not know."""

import argparse
import os
import signal
import sys
from pathlib import Path

from . import __version__, model
from .faults import Faults
from .server import Server, log, log_exception
from .v1.worker.worker_base import WorkerWrapperBase


def main():
    parser = argparse.ArgumentParser(prog="vllm", allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--served-model-name")
    parser.add_argument("--max-model-len", type=int, default=4096)
    parser.add_argument("--chat-template")
    arguments, _ = parser.parse_known_args()
    # As a container's first process it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    log(f"vLLM API server version {__version__}")
    log(f"Initializing a V1 LLM engine (v{__version__}) with config: model={arguments.model!r}")
    if (template := arguments.chat_template) and "{" not in template:
        log(f"Using supplied chat template: {Path(template).read_text()}")
    faults = Faults.from_environment()
    try:
        WorkerWrapperBase().init_device()
        kernel = model.load(faults)
    except Exception:
        log_exception("EngineCore failed to start.")
        sys.exit("RuntimeError: Engine core initialization failed. See root cause above.")
    log(f"Using {kernel} for NVFP4 GEMM", process="EngineCore")
    with Server(
        (arguments.host, arguments.port),
        name=arguments.served_model_name or arguments.model,
        api_key=os.environ.get("VLLM_API_KEY"),
        max_model_len=arguments.max_model_len,
        faults=faults,
    ) as server:
        log("Application startup complete.")
        server.serve_forever(0.02)
    sys.exit(int(server.dead))


if __name__ == "__main__":
    main()
