"""Images as Apptainer's files, which are read-only and lie on the cluster's shared disk."""

import csv
import hashlib
import io
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from twinrun import redaction
from twinrun.errors import BadInput, NodeFault, NodeUnfit
from twinrun.files.text import typed_path
from twinrun.local.cache import sole_builder
from twinrun.runtimes import jobs, layout, shelves, variables
from twinrun.runtimes.base import Build, Files, Launch
from twinrun.runtimes.process import scratch
from twinrun.runtimes.process.runtime import SHELVES
from twinrun.runtimes.process.servers import Server, Spot, server
from twinrun.runtimes.provider import Say
from twinrun.runtimes.sealed import SealedImages

SUFFIX = ".sif"

_MAGIC = b"SIF_MAGIC"
# It holds an id that each build is given, and the time of the last change.
_HEADER_BYTES = 128
_SHELF = "/twinrun-shelf"
_SOURCE = re.compile(r"[a-z]+://|(docker|oci)-(archive|daemon):")
# These would show an arm more of the node than it is to see.
_OPENINGS = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|OVERLAY|HOME|WRITABLE.*))")


class Apptainer:
    def __init__(self, cache: Path, say: Say) -> None:
        self._cache, self._say = cache, say
        self.images = SealedImages()

    def stock(self, image: str, paths: Sequence[str], distributions: Sequence[str]) -> Build:
        file = self._file(image)
        build = Build(image, digest=(digest := _digest(file)), base_digest=digest)
        with scratch.folder(self._cache) as folder:
            jobs.write(jobs.survey(paths, distributions), folder / "job")
            words = [*_executing(file, folder, {}, {}), *layout.AGENT]
            done = subprocess.run(words, env=_environment(), capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = done.stderr.strip().rpartition("\n")[2]
                if "executable file not found" in said:
                    raise BadInput(f"The image {image} has no python3, and so no vLLM.")
                raise NodeFault(f"twinrun cannot work inside {image}: {said}")
            events = jobs.read_events((folder / "job" / jobs.EVENTS).read_bytes())
        return self.images.add(jobs.surveyed(build, events), str(file))

    def patched(self, stock: Build, files: Files) -> Build:
        return self.images.patched(stock, files)

    def pinned(self, image: str, *, moves: bool) -> str:
        """A copy that is named after its contents."""
        file = self._file(image, anew=moves)
        kept = self._folder / f"{_digest(file).removeprefix('sha256:')[:24]}{SUFFIX}"
        if not kept.exists():
            with scratch.folder(self._cache) as folder:
                ours = file.parent == self._folder
                (os.link if ours else shutil.copyfile)(file, folder / kept.name)
                (folder / kept.name).rename(kept)
        return str(kept)

    @contextmanager
    def start_at(self, spot: Spot, launch: Launch) -> Iterator[Server]:
        file, api_key = Path(self.images.reference(launch.build)), redaction.new_key()
        if not file.exists() or _digest(file) != launch.build.base_digest:
            raise NodeFault(f"{file} was replaced during the run, so the arms would not be alike.")
        with scratch.folder(self._cache) as folder, ExitStack() as stack:
            shown, writable = dict[str, Path](), dict[str, Path]()
            if launch.checkpoint:
                Path(HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)
                shown = {layout.HUB_CACHE: Path(HF_HUB_CACHE), **layout.parts(launch.checkpoint)}
                shown |= layout.brought_parts(launch)
            if launch.shelf:
                shelf = stack.enter_context(shelves.opened(self._cache / SHELVES, launch.shelf))
                (writable if launch.shelf.writable else shown)[_SHELF] = shelf
            job, words = self.images.start(launch, layout.CHECKPOINT, (spot.host, spot.port), api_key, _SHELF)
            jobs.write(job, folder / "job")
            command = [*_executing(file, folder, shown, writable, gpus=bool(launch.gpus)), *words]
            with server(launch, spot, command, _environment(), folder / "job", api_key) as running:
                yield running

    @property
    def _folder(self) -> Path:
        (folder := self._cache.absolute() / "apptainer").mkdir(parents=True, exist_ok=True)
        return folder

    def _file(self, image: str, *, anew: bool = False) -> Path:
        if image.endswith(SUFFIX) and not _SOURCE.match(image):
            return typed_path(image).resolve()
        source = image if _SOURCE.match(image) else f"docker://{image}"
        file = self._folder / f"pulled-{hashlib.sha256(source.encode()).hexdigest()[:24]}{SUFFIX}"
        with sole_builder(file, self._say), scratch.folder(self._cache) as folder:
            if anew or not file.exists():
                self._say(f"Pulling {image} with Apptainer")
                words = [program(), "--quiet", "build", str(folder / file.name), source]
                done = subprocess.run(words, input="", capture_output=True, text=True, errors="replace")
                if done.returncode:
                    said = redaction.hidden(done.stderr.strip().rpartition("\n")[2])
                    raise NodeUnfit(f"The image {image} cannot be pulled: {said}")
                (folder / file.name).rename(file)
        return file


def program() -> str:
    if found := shutil.which("apptainer") or shutil.which("singularity"):
        return found
    raise NodeUnfit("An image needs Apptainer. Load its module, or give a virtual environment as --image.")


def _digest(file: Path) -> str:
    header = b""
    with suppress(OSError), file.open("rb") as opened:
        header = opened.read(_HEADER_BYTES)
    if _MAGIC not in header:
        raise BadInput(f"{file} {'is not an image of Apptainer' if header else 'cannot be read'}.")
    return f"sha256:{hashlib.sha256(header + str(file.stat().st_size).encode()).hexdigest()}"


def _executing(
    file: Path, folder: Path, shown: Mapping[str, Path], writable: Mapping[str, Path], *, gpus: bool = False
) -> list[str]:
    """Without `--no-eval` the arguments would pass through a shell, and without `--workdir` /tmp is tiny."""
    mounts = [_mount(inside, path, "ro") for inside, path in shown.items()]
    mounts += [
        _mount(inside, path) for inside, path in {f"/{jobs.FOLDER}": folder / "job", **writable}.items()
    ]
    (folder / "work").mkdir()
    options = ["--containall", "--no-eval", f"--workdir={folder.absolute() / 'work'}", *["--nv"] * gpus]
    return [program(), "--quiet", "exec", *options, *mounts, str(file)]


def _mount(inside: str, path: Path, *more: str) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(
        ["type=bind", f"src={path.absolute()}", f"dst={inside}", *more]
    )
    return f"--mount={line.getvalue()}"


def _environment() -> dict[str, str]:
    return {name: value for name, value in variables.inherited().items() if not _OPENINGS.fullmatch(name)}
