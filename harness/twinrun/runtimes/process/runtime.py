"""Arms as processes of an installed vLLM. The installation is never changed: a patch goes to a copy."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from twinrun import local, redaction
from twinrun.checkpoints import companions
from twinrun.errors import BadInput, NodeFault
from twinrun.files.text import typed_path
from twinrun.local.environments import local_environment
from twinrun.records.gpus import Gpu
from twinrun.runtimes import jobs, shelves, variables
from twinrun.runtimes.base import SHELF_VARIABLE, Build, Event, Files, Launch, Running
from twinrun.runtimes.disks import LocalDisk
from twinrun.runtimes.gpus import find_gpus, showing, wait_until_freed
from twinrun.runtimes.process import scratch, tampering
from twinrun.runtimes.process.servers import Server, Spot, server

SHELVES, INSTALLED = "shelves", "installed"

_PIN = "@sha256:"
# Linux's request to share a file's blocks until one side is written. `fcntl` names it from Python 3.12 on.
_FICLONE = 0x40049409


@dataclass(frozen=True)
class _Installation:
    python: Path
    env: Mapping[str, str]
    shadow: Path | None = None
    own: Sequence[str] = ()
    imports: Sequence[str] = ()
    """These two as in `tampering.Watched`."""

    def command(self, folder: Path, job: jobs.Job) -> list[str]:
        jobs.write(job, folder)
        return [str(self.python), str(folder / jobs.AGENT)]

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        env = {**variables.inherited(), **self.env, **given}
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
        image, _, pin = image.partition(_PIN) if image.startswith("/") else (image, "", "")
        installation, notes = self._find(image)
        name = image if image.startswith(local.PREFIX) else str(installation.python)
        build = Build(name, notes=notes)
        scratch.clear_abandoned(self._cache)
        (found,) = self._finished_job(installation, jobs.survey(paths, distributions))
        build = jobs.surveyed(build, [found])
        own = [*build.packages.values(), *found["launchers"]]
        installation = replace(installation, own=own, imports=found["imports"])
        # Stock may never be started, if its answers are stored.
        tampering.refuse_spoiled(self._cache, [*own, *installation.imports])
        digest = _digest(installation.python, *map(_listing, sorted(build.packages.values())))
        self._installations[digest] = installation
        build = replace(build, digest=digest, base_digest=digest)
        if pin and pin != _pin_of(build):
            raise BadInput(f"What is installed at {image} has changed since it was pinned.")
        return build

    def pinned(self, image: str) -> str:
        """Its Python with no link on the way, and a hash of what is installed."""
        if image.startswith(local.PREFIX):
            return image
        found = self._find(image)[0].python
        # A virtual environment's Python is a link itself, and belongs to it only by that name.
        python = str(found.parent.resolve() / found.name)
        return f"{python}{_PIN}{_pin_of(self.stock(python, [], []))}"

    def patched(self, stock: Build, files: Files) -> Build:
        job = jobs.rewrite(files)
        digest = _digest(stock.digest, job["job.json"])
        if digest not in self._installations:
            self._say(f"Patching a copy of {stock.name}")
            shadow = self._shadows.enter_context(scratch.folder(self._cache))
            for package in {path.partition("/")[0] for path in files}:
                _shadow(Path(stock.packages[package]), shadow / package)
            installation = replace(self._installations[stock.digest], shadow=shadow)
            self._require_shadow(installation, shadow, files)
            self._finished_job(installation, job)
            self._installations[digest] = installation
        return replace(stock, name=f"{stock.name} + patch", digest=digest, files={**stock.files, **files})

    def start(self, launch: Launch) -> AbstractContextManager[Running]:
        return self.start_at(Spot("127.0.0.1", _free_port()), launch)

    @contextmanager
    def start_at(self, spot: Spot, launch: Launch) -> Iterator[Server]:
        installation, api_key = self._installations[launch.build.digest], redaction.new_key()
        launch = replace(launch, args=companions.with_folders(launch.args, launch.companions))
        for other in scratch.folders(self._cache):
            tampering.review(other, self._cache)
        with scratch.folder(self._cache) as folder, ExitStack() as stack:
            stack.enter_context(tampering.watching(_watched(installation, launch), folder, self._cache))
            ours = {name: str(folder / name.lower()) for name in variables.COMPILE_CACHES} | {
                "VLLM_API_KEY": api_key
            }
            ours |= showing(launch.gpus)
            if launch.shelf:
                shelf = shelves.opened(self._cache / SHELVES, launch.shelf)
                ours[SHELF_VARIABLE] = str(stack.enter_context(shelf))
            job = jobs.start(launch, str(launch.checkpoint), spot.host, spot.port)
            env = installation.environment({**launch.passed_on, **launch.env, **ours})
            with server(launch, spot, installation.command(folder, job), env, folder, api_key) as running:
                yield running

    def _find(self, image: str) -> tuple[_Installation, list[str]]:
        if image.startswith(local.PREFIX):
            made = local_environment(image, self._cache, self._say)
            return _Installation(made.python, made.env), made.notes
        if _is_a_path(image):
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
        with scratch.folder(self._cache) as folder:
            command, env = installation.command(folder, job), installation.environment({})
            done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = done.stderr.strip().rpartition("\n")[2]
                raise NodeFault(f"twinrun cannot work with {installation.python}: {said}")
            return jobs.read_events((folder / jobs.EVENTS).read_bytes())


def is_installed(image: str) -> bool:
    """Whether it names a Python with vLLM, and no image."""
    return image == INSTALLED or image.startswith(local.PREFIX) or _is_a_path(image)


def _is_a_path(image: str) -> bool:
    return image.startswith(("/", ".", "~")) or Path(image, "bin", "python").is_file()


def _watched(installation: _Installation, launch: Launch) -> tampering.Watched:
    from huggingface_hub.constants import HF_HUB_CACHE

    own = [*installation.own, *map(str, filter(None, [launch.checkpoint, *launch.companions.values()]))]
    hub = str(Path(HF_HUB_CACHE).absolute())
    # Stock's bytecode is taken on trust: a first start writes thousands of files, each a compile to check.
    python = str(installation.python) if installation.shadow else None
    return tampering.Watched(python, own, installation.imports, hub)


def _shadow(package: Path, copy: Path) -> None:
    try:
        shutil.copytree(package, copy, copy_function=_copy, ignore_dangling_symlinks=True)
    except shutil.Error as error:
        raise NodeFault(
            f"Cannot copy {package} to patch it: {error.args[0][0][2]}. Make room, or set TWINRUN_CACHE."
        ) from error
    # Extension modules find the libraries of a repaired wheel relative to themselves.
    for libraries in package.parent.glob("*.libs"):
        with suppress(FileExistsError):
            (copy.parent / libraries.name).symlink_to(libraries)


def _copy(source: str, destination: str) -> None:
    """Never a hard link, through which the arm would write to the installation."""
    try:
        with Path(source).open("rb") as old, Path(destination).open("wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
    except OSError:
        shutil.copyfile(source, destination)
    # Bytecode stays valid only with its source's time.
    shutil.copystat(source, destination)


def _listing(folder: str) -> list[tuple[str, int, int]]:
    files = (path for path in Path(folder).rglob("*") if path.suffix != ".pyc" and path.is_file())
    return sorted((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files)


def _pin_of(build: Build) -> str:
    return _digest(build.digest, sorted(build.installed.items())).removeprefix("sha256:")


def _digest(*parts: object) -> str:
    return f"sha256:{hashlib.sha256(repr(parts).encode()).hexdigest()}"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
