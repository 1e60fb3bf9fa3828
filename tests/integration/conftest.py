import os
import secrets
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.integration.gitea import gitea  # noqa: F401
from tests.integration.hosts import host  # noqa: F401
from tests.integration.runtimes import cluster, example_runtime, in_memory  # noqa: F401
from tests.integration.services import database_url, docker_service, postgres, service  # noqa: F401
from tests.standin import installs, write_problems
from twinrun.checkpoints.local import local_checkpoint
from twinrun.runs.request import Request
from twinrun.runtimes.base import Launch
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun.suites.client import Client
from twinrun_service.jobs import execute
from twinrun_service.settings import Settings


class Quiet:
    def say(self, message):
        print(message)

    def count(self, label, done, total):
        pass


@pytest.fixture(scope="session")
def standin_venv(tmp_path_factory):
    return str(installs.make_venv(tmp_path_factory.mktemp("venv")))


@pytest.fixture(scope="session")
def standin_image(engine):
    tag = installs.make_image(engine, f"twinrun-test:{secrets.token_hex(4)}", 'ENTRYPOINT ["false"]')
    yield tag
    installs.remove_image(engine, tag)


@pytest.fixture(scope="session")
def sums(tmp_path_factory):
    return write_problems(tmp_path_factory.mktemp("sums"), test=150, train=150)


@pytest.fixture(scope="session")
def empty_checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    (folder / "config.json").write_text("{}")
    return str(folder)


class Bench:
    """Runs requests in this process, on the stand-in, with a store of its own."""

    progress = Quiet()

    def __init__(self, folder, image, model, gsm8k_dir):
        self.folder, self.image, self.model = folder, image, model
        self.settings = Settings().with_options(
            home=folder / "home", cache=folder / "cache", gsm8k_dir=gsm8k_dir, runtime="process", margin=0.05
        )

    def run(self, *edits, **fields):
        if edits:
            fields["patch"] = [installs.write_diff(self.folder / "change.diff", *edits)]
        defaults = {"image": self.image, "model": self.model, "args": "--enforce-eager", "inspect": False}
        defaults["suites"] = [] if "fix" in fields else ["loads"]
        return execute(Request(**defaults | fields), self.settings, self.progress)

    def target(self, *edits, **fields):
        [target] = self.run(*edits, **fields).targets
        return target

    def fix(self, edit, *targets):
        """A fix folder whose targets are given as YAML flow mappings."""
        folder = self.folder / "a-fix"
        folder.mkdir(exist_ok=True)
        installs.write_diff(folder / "change.diff", edit)
        (folder / "fix.yaml").write_text(
            f"image: unused\npatch: change.diff\ntargets: [{', '.join(targets)}]\n"
        )
        return str(folder)

    def set(self, **options):
        self.settings = self.settings.with_options(**options)


@pytest.fixture
def bench(tmp_path, standin_venv, empty_checkpoint, sums, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TWINRUN_")]:
        monkeypatch.delenv(name)
    return Bench(tmp_path, standin_venv, empty_checkpoint, sums)


@pytest.fixture(scope="module")
def real_server(engine, tmp_path_factory):
    """SmolLM2-135M in NVFP4 on real vLLM. It ends with its module, so that no two run at once."""
    cache, model = Settings().cache, "smollm2"
    with closing(DockerRuntime("tests", cache, print)) as runtime:
        launch = Launch(
            build=runtime.stock("local:vllm-0.29.0", [], []),
            log=tmp_path_factory.mktemp("vllm") / "server.log",
            checkpoint=local_checkpoint("local:smollm2-135m-nvfp4", cache, print),
            args=["--enforce-eager", "--max-model-len", "2048", "--served-model-name", model],
        )
        with (
            runtime.start(launch) as running,
            Client(running.url, api_key=running.api_key, model=model, timeout=60) as client,
        ):
            deadline = time.monotonic() + 600
            while not client.healthy():
                assert running.exit_code() is None, running.log()
                assert time.monotonic() < deadline, running.log()
                time.sleep(1)
            yield SimpleNamespace(url=running.url, api_key=running.api_key, model=model)
