"""Where vLLM first touches a GPU."""

import os
from pathlib import Path


class WorkerWrapperBase:
    def init_device(self):
        if diary := os.environ.get("STANDIN_GPU_DIARY"):
            with Path(diary).open("a") as file:
                file.write(f"{os.getpid()}\n")
