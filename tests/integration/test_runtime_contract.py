"""What twinrun relies on in a runtime, held against every one."""

import secrets
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests import standin
from tests.clusters import kubernetes, slurm
from tests.conftest import eventually
from tests.standin import installs
from twinrun import plugins
from twinrun.checkpoints.companions import Companion
from twinrun.errors import BadInput, NodeFault, ProofFailed
from twinrun.patches import apply_patch, read_patch
from twinrun.runtimes import proof, registry
from twinrun.runtimes.base import Build, Launch, Needs, Runtime, Scheduled, Scheduler, Shelf
from twinrun.runtimes.provider import AnyProvider, Keep
from twinrun.suites.client import Client, RequestFailed

slow, docker, inside = pytest.mark.slow, pytest.mark.docker, pytest.mark.inside
OUTLIVING = [
    pytest.param("docker", marks=docker),
    pytest.param("docker", marks=inside("podman"), id="podman"),
    pytest.param("kubernetes", marks=inside("kubernetes")),
    pytest.param("slurm", marks=inside("slurm")),
]
WITH_PROCESSES = [
    pytest.param("process", marks=slow),
    pytest.param("lockfile", marks=slow),
    pytest.param("apptainer", marks=inside("slurm")),
    *OUTLIVING,
]
STARTING = [*WITH_PROCESSES, *map(pytest.param, ["memory", "bare", "cluster"])]
ALL = [*STARTING, pytest.param("endpoint")]
MODEL = "vllm/model.py"


def held(runtimes):
    return pytest.mark.parametrize("subject", runtimes, indirect=True)


@dataclass
class Subject:
    provider: AnyProvider
    runtime: Runtime
    image: str
    stock: Build
    checkpoint: str
    folder: Path
    run_id: str

    @contextmanager
    def started(self, build=None, args=(), **more):
        runtime, build = self.runtime, build or self.stock
        if runtime.starts_servers and "probe" not in more:
            more["checkpoint"] = runtime.disk.fetch(self.checkpoint, None, self.stock).folder
        log = self.folder / f"{secrets.token_hex(4)}.log"
        with ExitStack() as stack:
            if isinstance(runtime, Scheduler):
                folders = list(filter(None, [more.get("checkpoint")]))
                allocation = stack.enter_context(runtime.allocate(Needs(0, None, None, [build], folders)))
                eventually(lambda: allocation.waiting_for() is None)
                assert list(allocation.granted()) == []
            launch = Launch(build, log, args=["--served-model-name", "standin", *args], **more)
            running = stack.enter_context(runtime.start(launch))
            eventually(lambda: not isinstance(running, Scheduled) or running.waiting_for() is None)
            yield running

    def probed(self, script, **more):
        with self.started(probe=script.encode(), **more) as running:
            eventually(lambda: running.exit_code() is not None)
            return running.exit_code(), running.log().strip()

    def patched(self, edit):
        patch = read_patch([Path(installs.write_diff(self.folder / "change.diff", edit))])
        changes = apply_patch(patch, self.stock.files).changes
        return self.runtime.patched(self.stock, {c.path: c.after for c in changes}), changes


@pytest.fixture
def subject(request, cluster, tmp_path, monkeypatch, empty_checkpoint):
    name, table, run_id = request.param, {}, secrets.token_hex(6)
    with ExitStack() as stack:
        if name == "docker":
            engine = request.getfixturevalue("engine")
            image = installs.make_image(engine, f"twinrun-test:{run_id}", "USER 1234")
            stack.callback(installs.remove_image, engine, image)
            stack.callback(remove_shelf, engine, run_id)
        elif name == "endpoint":
            image, table = stack.enter_context(standin.serve(api_key="a-key")).url, {"api_key": "a-key"}
        elif name == "kubernetes":
            image = kubernetes.IMAGE
        elif name == "apptainer":
            name, image = "slurm", slurm.image()
        else:
            image = request.getfixturevalue("standin_venv")
        if name == "lockfile":
            monkeypatch.setattr(sys, "path", [*sys.path, str(request.getfixturevalue("example_runtime"))])
            table = {"file": tmp_path / "lock"}
        [provider] = registry.providers(name, table, tmp_path / "cache")
        runtime = stack.enter_context(closing(provider.open(run_id, "an owner", print)))
        stock = runtime.stock(image, [MODEL, "vllm/absent.py"], ["vllm"])
        yield Subject(provider, runtime, image, stock, empty_checkpoint, tmp_path, run_id)


def remove_shelf(engine, name):
    for volume in engine.volumes.list(filters={"label": f"twinrun.shelf={name}"}):
        volume.remove()


@contextmanager
def ready(running, **changes):
    options = {"api_key": running.api_key, "model": "standin", "timeout": 60} | changes
    with Client(running.url, **options) as client:
        eventually(lambda: running.exit_code() is not None or client.healthy())
        assert running.exit_code() is None, running.log()
        yield client


def test_every_runtime_of_twinruns_own_is_held():
    own = {name for name in registry.names() if plugins.find(registry.GROUP, name).built_in}
    assert registry.DEFAULT in own
    assert own <= {each.values[0] for each in ALL}


@held(ALL)
def test_stock_serves_behind_its_key(subject):
    assert subject.stock.versions["vllm"].startswith("0.29.0")
    with subject.started() as running, ready(running) as client:
        assert "#### 3" in client.complete("Question: 1 and 2?\nAnswer:", max_tokens=50).text
        with ready(running, api_key="wrong") as stranger, pytest.raises(RequestFailed) as refusal:
            stranger.models()
        assert refusal.value.status == 401


@held(ALL)
def test_upkeep_leaves_what_is_in_use(subject):
    provider, long_ago = subject.provider, datetime(2000, 1, 1, tzinfo=UTC)
    keep = Keep(shelves_since=long_ago, images_since=long_ago, dry_run=True)
    assert (provider.gpus() is None) == isinstance(subject.runtime, Scheduler)
    with subject.started() as running, ready(running) as client:
        assert [*provider.prune(keep), *provider.prune_cache(provider.cache, keep)] == []
        assert client.healthy()
    if not provider.pins_images:
        with pytest.raises(BadInput):
            provider.pinned(subject.image, print, moves=True)


@held(STARTING)
def test_a_digest_differs_where_the_files_do_and_only_there(subject):
    assert subject.stock.files == {MODEL: (standin.PACKAGE / "model.py").read_bytes(), "vllm/absent.py": None}
    edits = (installs.HARMLESS, installs.HARMLESS, installs.LOSES_A_TENTH)
    first, again, other = (subject.patched(edit)[0].digest for edit in edits)
    assert first == again
    assert len({first, other, subject.stock.digest}) == 3
    assert subject.runtime.stock(subject.image, [], []).digest == subject.stock.digest


@held(STARTING)
def test_each_arm_proves_its_own_files(subject):
    patched, changes = subject.patched(installs.HARMLESS)
    for build, other in ((patched, subject.stock), (subject.stock, patched)):
        watch = proof.watch_list(changes, patched=build is patched)
        with subject.started(build, watch=watch) as running, ready(running) as client:
            client.complete("Question: 1 and 2?\nAnswer:", max_tokens=50)
            events = running.events()
        proof.check_files(build, changes, events)
        with pytest.raises(ProofFailed):
            proof.check_files(other, changes, events)
        [file] = proof.patched_files(changes, events)
        assert (file.imported, [function.entered for function in file.functions]) == (True, [True])


@held(STARTING)
def test_a_death_leaves_its_code_and_its_log(subject):
    with subject.started(env={"STANDIN_DIE": "no such kernel"}) as running:
        eventually(lambda: running.exit_code() is not None)
        assert (running.exit_code(), "RuntimeError: no such kernel" in running.log()) == (1, True)
    [log] = subject.folder.glob("*.log")
    assert "RuntimeError: no such kernel" in log.read_text()


@held(STARTING)
def test_nothing_outlives_an_interrupted_start(subject):
    def ours():
        return [each for each in subject.provider.started() if each.run_id == subject.run_id]

    with suppress(KeyboardInterrupt), subject.started() as running, ready(running):
        assert {each.owner for each in ours()} <= {"an owner"}
        raise KeyboardInterrupt
    with Client(running.url, api_key=running.api_key, model="standin", timeout=60) as client:
        assert (client.healthy(), ours()) == (False, [])


@held([*OUTLIVING, "cluster"])
def test_what_could_outlive_twinrun_is_listed_and_can_be_removed(subject):
    with subject.started() as running, ready(running):
        [ours] = [each for each in subject.provider.started() if each.run_id == subject.run_id]
        for _ in range(2):
            subject.provider.remove(ours.id)
        assert ours not in subject.provider.started()


@held(STARTING)
def test_a_checkpoint_that_is_not_there_is_refused(subject):
    with pytest.raises((BadInput, NodeFault), match="absent"):
        subject.runtime.disk.fetch(str(subject.folder / "absent"), None, subject.stock)


@held(WITH_PROCESSES)
def test_an_arm_reads_a_file_of_ours_and_its_image_says_which_it_has(subject):
    (template := subject.folder / "my template.jinja").write_text("brought along")
    wanted = Companion(str(template), None, "path")
    folders = {wanted: subject.runtime.disk.companion(wanted, subject.stock).folder}
    with (
        subject.started(args=["--chat-template", wanted.name], companions=folders) as running,
        ready(running),
    ):
        eventually(lambda: "chat template: brought along" in running.log(), 60)
    found = subject.runtime.stock(subject.image, ["/dev/null", "./absent"], []).files
    assert found == {"/dev/null": b"", "./absent": None}


@held(WITH_PROCESSES)
def test_a_probe_has_its_variables_and_none_of_our_secrets(subject, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "token-1-of-ours")
    script = "import os; print(os.environ['GIVEN'], os.getenv('HF_TOKEN'), os.environ['A_TOKEN']); exit(7)"
    found = subject.probed(script, env={"GIVEN": "$(a) 'b'"}, passed_on={"A_TOKEN": "token-2-of-ours"})
    assert found == (7, "$(a) 'b' None ***")


@held(WITH_PROCESSES)
def test_a_suites_code_is_imported_inside_the_arm(subject):
    inside = {"of_a_suite.py": b"import os; os.environ['SEEN'] = 'inside'"}
    assert subject.probed("import os; print(os.environ['SEEN'])", inside=inside) == (0, "inside")


@held(WITH_PROCESSES)
def test_after_reads_stocks_shelf_and_no_later_arm_reads_what_after_wrote(subject):
    def on_the_shelf(code, writable):
        script = f"import os, pathlib\nfile = pathlib.Path(os.environ['TWINRUN_SHELF'], 'a')\n{code}"
        try:
            return subject.probed(script, shelf=Shelf(subject.run_id, writable))
        except ProofFailed:
            return None, "noticed"

    assert on_the_shelf("file.write_text('stock')", writable=True) == (0, "")
    assert on_the_shelf("print(file.read_text())", writable=False) == (0, "stock")
    assert on_the_shelf("file.write_text('after')", writable=False)[0] != 0
    assert on_the_shelf("print(file.exists() and file.read_text())", False)[1] in ("stock", "False")
    for year, goes in ((2000, False), (2200, True)):
        keep, provider = Keep(datetime(year, 1, 1, tzinfo=UTC), dry_run=True), subject.provider
        in_the_cache = [x for kind in registry.working() for x in kind.prune_cache(provider.cache, keep)]
        assert (("shelf", subject.run_id) in [*provider.prune(keep), *in_the_cache]) == goes
