"""Runtimes whose arms are threads of this process. Each start runs its own copy of the stand-in's source."""

import hashlib
import importlib
import io
import secrets
import sys
import threading
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from importlib.machinery import ModuleSpec

from pydantic import SecretStr

from twinrun import redaction
from twinrun.errors import BadInput
from twinrun.records.values import Value
from twinrun.runtimes.base import Build
from twinrun.runtimes.disks import LocalDisk
from twinrun.runtimes.provider import Provider, Started

from . import PACKAGE

ENTRY_POINTS = f"""[twinrun.runtimes]
memory = {__name__}:MemoryProvider
cluster = {__name__}:ClusterProvider
bare = {__name__}:MemoryRuntime
"""


def install(folder):
    """Once `folder` is on the path, they are found as any package's are."""
    (info := folder / "standin_runtimes-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: standin-runtimes\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return folder


class MemoryRuntime:
    name = "memory"
    starts_servers = True

    def __init__(self, cache, say):
        self.disk = LocalDisk(cache, say)

    def gpus(self):
        return []

    def wait_until_freed(self, gpus):
        pass

    def close(self):
        pass

    def stock(self, image, paths, distributions):
        """Every image holds the stand-in as it is."""
        return Build(
            name=image,
            digest=_sha256(image.encode()),
            files={path: _sources().get(path) for path in paths},
            packages={"vllm": "vllm"},
            versions={name: "0.29.0" if name == "vllm" else None for name in distributions},
            surroundings="memory",
            processor="memory",
        )

    def patched(self, stock, files):
        digest = _sha256(repr((stock.digest, sorted(files.items()))).encode())
        return replace(stock, name=f"{stock.name} + patch", digest=digest, files={**stock.files, **files})

    @contextmanager
    def start(self, launch):
        """It has no shelf, and runs no suite's code."""
        if launch.probe is not None:
            raise BadInput("A probe needs a process.")
        with _Arm(launch).running() as arm:
            yield arm


class MemoryProvider(Provider):
    default_image = "stand-in"

    def open(self, run_id, owner, say):
        return MemoryRuntime(self.cache, say)


class _Arm:
    def __init__(self, launch):
        self.url, self.api_key = "http://127.0.0.1:0", redaction.new_key()
        self._launch, self._files = launch, {**_sources(), **launch.build.files}
        self._package, self._output = f"standin_{secrets.token_hex(6)}", io.StringIO()
        self._events = [{"read_back": {path: _sha256(self._files.get(path)) for path in launch.watch}}]
        self._entered, self._code, self._server = set(), None, None

    def exit_code(self):
        return self._code

    def log(self):
        return self._output.getvalue()

    def events(self):
        return [*self._events, *({"entered": path, "name": name} for path, name in self._entered.copy())]

    @contextmanager
    def running(self):
        sys.meta_path.insert(0, self)
        loading = threading.Thread(target=self._watched, args=[self._load])
        loading.start()
        loading.join()
        sys.meta_path.remove(self)
        serving = threading.Thread(target=self._serve, daemon=True)
        serving.start()
        try:
            yield self
        finally:
            if self._server and serving.is_alive():
                self._server.shutdown()
            serving.join()
            self._launch.log.write_text(self.log())
            for name in [name for name in list(sys.modules) if name.startswith(self._package)]:
                del sys.modules[name]

    def find_spec(self, name, *_):
        package, _, module = name.partition(".")
        path = f"vllm/{module or '__init__'}.py"
        if package != self._package or self._files.get(path) is None:
            return None
        return ModuleSpec(name, self, origin=path, is_package=not module)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        path = module.__spec__.origin
        if path in self._launch.watch:
            self._events.append({"used": path, "sha256": _sha256(self._files[path])})
        module.print = partial(print, file=self._output)
        exec(compile(self._files[path], path, "exec"), vars(module))

    def _load(self):
        try:
            model, server, faults = (
                importlib.import_module(f"{self._package}.{name}") for name in ("model", "server", "faults")
            )
            given = {f: self._launch.env.get(f"STANDIN_{f.name.upper()}") for f in fields(faults.Faults)}
            chosen = faults.Faults(**{f.name: f.type(value) for f, value in given.items() if value})
            server.log(f"Using {model.load(chosen)} for NVFP4 GEMM", process="EngineCore")
        except Exception:
            traceback.print_exc(file=self._output)
            return
        args = dict(zip(self._launch.args, self._launch.args[1:], strict=False))
        self._server = server.Server(
            ("127.0.0.1", 0),
            name=args.get("--served-model-name", str(self._launch.checkpoint)),
            api_key=self.api_key,
            max_model_len=int(args.get("--max-model-len", 4096)),
            faults=chosen,
        )
        self._server.finish_request = partial(self._watched, self._server.finish_request)
        self.url = self._server.url

    def _serve(self):
        if self._server:
            with self._server:
                self._server.serve_forever(0.005)
        self._code = int(not self._server or self._server.dead)

    def _watched(self, work, *args):
        """A trace function ends with its thread."""
        sys.settrace(self._trace if self._launch.watch else None)
        work(*args)

    def _trace(self, frame, event, _):
        path, name = frame.f_code.co_filename, frame.f_code.co_qualname
        if name not in self._launch.watch.get(path, ()):
            return None
        self._entered.add((path, f"{name}:{frame.f_lineno}" if event == "line" else name))
        return self._trace


@dataclass
class Cluster:
    """A scheduler that a test scripts."""

    gpus: list = field(default_factory=list)
    """What it grants, whatever is asked for."""
    queue: list = field(default_factory=list)
    """Reasons to wait, one for each time that it is asked. One that is a function is called for it."""
    at_start: dict = field(default_factory=dict)
    """By the number of a start, changes to the two above. That start then queues again."""
    jobs: dict = field(default_factory=dict)
    history: list = field(default_factory=list)

    def waiting_for(self):
        reason = self.queue.pop(0) if self.queue else None
        return reason() if callable(reason) else reason

    def granted(self):
        return self.gpus


class ClusterSettings(Value):
    partition: str = "default"
    ticket: SecretStr | None = None


class ClusterProvider(Provider):
    Settings = ClusterSettings
    default_image = "stand-in"
    cluster = Cluster()

    def open(self, run_id, owner, say):
        return _ClusterRuntime(self.cluster, (run_id, owner), self.cache, say)

    def started(self):
        return [Started(id, *labels) for id, labels in self.cluster.jobs.items()]

    def remove(self, id):
        self.cluster.jobs.pop(id, None)


class _ClusterRuntime(MemoryRuntime):
    name = "cluster"

    def __init__(self, cluster, labels, cache, say):
        super().__init__(cache, say)
        self._cluster, self._labels = cluster, labels

    def gpus(self):
        raise AssertionError("A scheduler is not asked for its GPUs.")

    def offers_gpus(self):
        return bool(self._cluster.gpus)

    @contextmanager
    def allocate(self, needs):
        cluster, id = self._cluster, secrets.token_hex(4)
        cluster.jobs[id] = self._labels
        cluster.history.append(f"allocate {needs.gpus}")
        try:
            yield cluster
        finally:
            cluster.history.append("release")
            cluster.jobs.pop(id, None)

    @contextmanager
    def start(self, launch):
        cluster = self._cluster
        cluster.history.append("start")
        changes = cluster.at_start.get(cluster.history.count("start"))
        with super().start(launch) as arm:
            if changes:
                vars(cluster).update(changes)
                arm.waiting_for, arm.granted = cluster.waiting_for, cluster.granted
            yield arm


@cache
def _sources():
    return {f"vllm/{file.name}": file.read_bytes() for file in PACKAGE.glob("*.py")}


def _sha256(data):
    return None if data is None else hashlib.sha256(data).hexdigest()
