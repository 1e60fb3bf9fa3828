"""Arms as processes of an installed vLLM. The installation is never changed: a patch goes to a copy."""

import hashlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from twinrun import local
from twinrun.errors import BadInput, NodeFault
from twinrun.gpus import Gpu, find_gpus, wait_until_freed
from twinrun.local.environments import local_environment
from twinrun.runtimes import jobs
from twinrun.runtimes.base import Build, Event, Files, Launch, Running
from twinrun.runtimes.disks import LocalDisk
from twinrun.runtimes.interrupts import uninterrupted
from twinrun.text import typed_path

# The keys of these caches do not cover every source file, so a shared one could hide a patch.
_COMPILE_CACHES = (
    "VLLM_CACHE_ROOT",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
)
# Time for vLLM to release its shared memory, which outlives a killed process.
_GRACE_S = 15


@dataclass(frozen=True)
class _Installation:
    python: Path
    env: Mapping[str, str]
    shadow: Path | None = None

    def command(self, folder: Path, job: jobs.Job) -> list[str]:
        for name, data in job.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(data)
        return [str(self.python), str(folder / jobs.AGENT)]

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        env = {**os.environ, **self.env, **given}
        if self.shadow:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.shadow), env.get("PYTHONPATH")]))
        return env


class ProcessRuntime:
    name = "process"
    starts_servers = True

    def __init__(self, cache: Path, say: Callable[[str], None]) -> None:
        self.disk = LocalDisk(cache, say)
        self._cache = cache
        self._say = say
        self._installations: dict[str | None, _Installation] = {}
        self._shadows = ExitStack()

    def close(self) -> None:
        self._shadows.close()

    def gpus(self) -> list[Gpu]:
        return find_gpus()

    def wait_until_freed(self, gpus: Sequence[Gpu]) -> None:
        wait_until_freed(gpus)

    def stock(self, image: str, paths: Sequence[str], distributions: Sequence[str]) -> Build:
        installation, notes = self._find(image)
        name = image if image.startswith(local.PREFIX) else str(installation.python)
        build = Build(name, notes=notes)
        build = jobs.surveyed(build, self._finished_job(installation, jobs.survey(paths, distributions)))
        digest = _digest(installation.python, *map(_listing, sorted(build.packages.values())))
        self._installations[digest] = installation
        return replace(build, digest=digest, base_digest=digest)

    def patched(self, stock: Build, files: Files) -> Build:
        job = jobs.rewrite(files)
        digest = _digest(stock.digest, job["job.json"])
        if digest not in self._installations:
            self._say(f"Patching a copy of {stock.name}")
            shadow = self._shadows.enter_context(self._folder())
            for package in {path.partition("/")[0] for path in files}:
                _shadow(Path(stock.packages[package]), shadow / package)
            installation = replace(self._installations[stock.digest], shadow=shadow)
            self._require_shadow(installation, shadow, files)
            self._finished_job(installation, job)
            self._installations[digest] = installation
        return replace(stock, name=f"{stock.name} + patch", digest=digest, files={**stock.files, **files})

    @contextmanager
    def start(self, launch: Launch) -> Iterator[Running]:
        installation = self._installations[launch.build.digest]
        api_key, port = secrets.token_urlsafe(), _free_port()
        with self._folder() as folder, launch.log.open("wb") as log, ExitStack() as stack:
            ours = {name: str(folder / name.lower()) for name in _COMPILE_CACHES} | {"VLLM_API_KEY": api_key}
            ours["CUDA_VISIBLE_DEVICES"] = ",".join(str(gpu.index) for gpu in launch.gpus)
            # CUDA then numbers the GPUs as nvidia-smi does.
            ours["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            with uninterrupted():
                process = subprocess.Popen(
                    installation.command(
                        folder, jobs.start(launch, str(launch.checkpoint), "127.0.0.1", port)
                    ),
                    env=installation.environment({**launch.env, **ours}),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                stack.callback(_stop, process)
                stack.enter_context(_watchdog(process.pid))
            yield _RunningProcess(f"http://127.0.0.1:{port}", api_key, process, launch.log, folder)

    def _find(self, image: str) -> tuple[_Installation, list[str]]:
        if image.startswith(local.PREFIX):
            made = local_environment(image, self._cache, self._say)
            return _Installation(made.python, made.env), made.notes
        if image.startswith(("/", ".", "~")) or Path(image, "bin", "python").is_file():
            path = typed_path(image).absolute()
            python = path / "bin" / "python" if path.is_dir() else path
            if not (python.is_file() and os.access(python, os.X_OK)):
                raise BadInput(f"{image} is neither a virtual environment nor a Python.")
            return _Installation(python, {}), []
        script = shutil.which("vllm")
        beside = script and shutil.which("python3", path=Path(script).resolve().parent)
        if not (script and (found := beside or shutil.which("python3"))):
            raise NodeFault(
                "The process runtime found no `vllm` command. Install twinrun[vllm], "
                "or give the folder of a virtual environment that has vLLM as --image."
            )
        return _Installation(Path(found), {}), [f"The installed vLLM ran in place of the image {image}."]

    def _require_shadow(self, installation: _Installation, shadow: Path, files: Files) -> None:
        """An import hook can outrank PYTHONPATH, and the patch would then land in the installation."""
        (found,) = self._finished_job(installation, jobs.survey(list(files), []))
        for package in {path.partition("/")[0] for path in files}:
            if not Path(found["folders"][package]).is_relative_to(shadow):
                raise NodeFault(
                    f"{installation.python} imports {package} past PYTHONPATH, so it cannot be patched."
                )

    def _finished_job(self, installation: _Installation, job: jobs.Job) -> list[Event]:
        with self._folder() as folder:
            command, env = installation.command(folder, job), installation.environment({})
            done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = done.stderr.strip().rpartition("\n")[2]
                raise NodeFault(f"twinrun cannot work with {installation.python}: {said}")
            return jobs.read_events((folder / jobs.EVENTS).read_bytes())

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        self._cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="arm-", dir=self._cache, ignore_cleanup_errors=True) as name:
            yield Path(name)


@dataclass(frozen=True)
class _RunningProcess:
    url: str
    api_key: str
    _process: subprocess.Popen[bytes]
    _log: Path
    _folder: Path

    def exit_code(self) -> int | None:
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    def log(self) -> str:
        if self.exit_code() is not None and not shutil.disk_usage(self._log).free:
            raise NodeFault(f"The disk of {self._log} is full, so the log may lack why the server ended.")
        return self._log.read_text(errors="replace")

    def events(self) -> list[Event]:
        return jobs.read_events((self._folder / jobs.EVENTS).read_bytes())


@contextmanager
def _watchdog(group: int) -> Iterator[None]:
    """Ends the server if twinrun is killed, which closes this pipe."""
    command = ["sh", "-c", f"read -r _ || kill -s KILL -- -{group}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _stop(process: subprocess.Popen[bytes]) -> None:
    with uninterrupted():
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _shadow(package: Path, copy: Path) -> None:
    def link_or_copy(source: str, destination: str) -> None:
        try:
            os.link(source, destination)
        except OSError:
            shutil.copy2(source, destination)

    shutil.copytree(package, copy, copy_function=link_or_copy, ignore_dangling_symlinks=True)
    # Extension modules find the libraries of a repaired wheel relative to themselves.
    for libraries in package.parent.glob("*.libs"):
        with suppress(FileExistsError):
            (copy.parent / libraries.name).symlink_to(libraries)


def _listing(folder: str) -> list[tuple[str, int, int]]:
    files = (path for path in Path(folder).rglob("*") if path.suffix != ".pyc" and path.is_file())
    return sorted((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files)


def _digest(*parts: object) -> str:
    return f"sha256:{hashlib.sha256(repr(parts).encode()).hexdigest()}"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
