"""What people do without twinrun: start a server, run `lm_eval` against it, and stop it."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import docker

from twinrun.suites.client import Client

MODEL = "model"
_POLL_S = 0.25


def lm_eval(
    url: str,
    gsm8k_dir: Path,
    folder: Path,
    *,
    concurrency: int,
    limit: int | None = None,
    chat: bool = False,
    fixed_shots: bool = False,
) -> int:
    """GSM8K with lm-eval's own task file, on local data. Gives the number of questions that it logged."""
    work = folder / f"lm-eval-{secrets.token_hex(4)}"
    work.mkdir(parents=True)
    spec = find_spec("lm_eval")
    assert spec
    task = {
        "include": str(Path(str(spec.origin)).parent / "tasks" / "gsm8k" / "gsm8k.yaml"),
        "task": "gsm8k_local",
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {s: str(gsm8k_dir / f"{s}.jsonl") for s in ("train", "test")}},
        **({"fewshot_config": {"sampler": "first_n"}} if fixed_shots else {}),
    }
    (work / "task.yaml").write_text(json.dumps(task))
    route = "chat/completions" if chat else "completions"
    model = f"model={MODEL},base_url={url}/v1/{route},num_concurrent={concurrency},timeout=3600"
    command = [
        *(sys.executable, "-m", "lm_eval", "--model", f"local-{route.replace('/', '-')}"),
        *(("--apply_chat_template", "--fewshot_as_multiturn") if chat else ()),
        *("--model_args", f"{model},tokenizer_backend=None,tokenized_requests=False"),
        *("--include_path", str(work), "--tasks", "gsm8k_local", "--log_samples", "--output_path", str(work)),
        *(("--limit", str(limit)) if limit else ()),
    ]
    with (work / "log").open("w") as log:
        subprocess.run(command, stdout=log, stderr=log, check=True)
    [results] = work.rglob("results_*.json")
    return int(json.loads(results.read_bytes())["n-samples"]["gsm8k_local"]["effective"])


@contextmanager
def served(image: str, checkpoint: Path, args: Sequence[str]) -> Iterator[str]:
    """`docker run`, and then a wait for `/health`. Gives the server's URL."""
    with closing(docker.from_env()) as engine:
        container = engine.containers.run(
            image,
            ["serve", "/checkpoint", "--served-model-name", MODEL, "--host", "0.0.0.0", *args],
            entrypoint=["vllm"],
            volumes=[f"{checkpoint}:/checkpoint:ro"],
            ports={"8000/tcp": ("127.0.0.1", 0)},
            shm_size="16g",
            detach=True,
        )
        try:
            container.reload()
            [published] = container.ports["8000/tcp"] or []
            url = f"http://127.0.0.1:{published['HostPort']}"
            with Client(url, api_key=None, model=MODEL, timeout=60) as client:
                while not client.healthy():
                    time.sleep(_POLL_S)
                    container.reload()
                    if container.status != "running":
                        sys.exit(container.logs(tail=40).decode(errors="replace"))
            yield url
        finally:
            container.remove(force=True)


@contextmanager
def served_from(venv: Path, checkpoint: Path, args: Sequence[str], caches: Path) -> Iterator[str]:
    """`vllm serve` as a process, with all of its compile caches in one folder."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [str(venv / "bin" / "vllm"), "serve", str(checkpoint), "--served-model-name", MODEL, *args]
    names = ("VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE")
    env = os.environ | {name: str(caches / name) for name in names}
    caches.mkdir(parents=True, exist_ok=True)
    url, address = f"http://127.0.0.1:{port}", ["--host", "127.0.0.1", "--port", port]
    with (
        (caches / "log").open("a") as log,
        subprocess.Popen([*command, *address], env=env, stdout=log, stderr=log) as server,
    ):
        try:
            with Client(url, api_key=None, model=MODEL, timeout=60) as client:
                while not client.healthy():
                    time.sleep(_POLL_S)
                    if server.poll() is not None:
                        sys.exit(f"The server ended. See {caches / 'log'}.")
            yield url
        finally:
            server.terminate()
