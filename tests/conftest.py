import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def unavailable(reason):
    """Skip a test on a developer's machine; in CI a missing part is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


# How to ask each program whether it works, and what it then prints. Some exit with 1 after their version.
_PROBES = {
    "actionlint": ("-version", r"^v?\d+\.\d+"),
    "chromium": ("--version", r"Chromium \d"),
    "diff": ("--version", r"diffutils"),
    "docker": ("compose version --short", r"^v?([2-9]|\d\d)\."),
    # Version 1 is retired, and conda-forge's build calls itself `dev`.
    "docker-compose": ("version --short", r"^(dev$|v?([2-9]|\d\d)\.)"),
    "docker-registry": ("--version", r"distribution.* v?\d"),
    "dockerd": ("--version", r"Docker version \d"),
    "git": ("--version", r"git version \d"),
    "gitea": ("--version", r"(?i)gitea version \d"),
    "initdb": ("--version", r"\(PostgreSQL\) \d"),
    "ip": ("-V", r"iproute2"),
    "nsenter": ("--version", r"util-linux"),
    "openssl": ("version", r"^OpenSSL [3-9]"),
    "pgrep": ("--version", r"procps"),
    "python3.13": ("--version", r"^Python 3\.13\."),
    "ssh": ("-V", r"OpenSSH_\d"),
    "ssh-keygen": ("-?", r"usage: ssh-keygen"),
    "sshd": ("-V", r"OpenSSH_\d"),
    "unshare": ("--net --mount --pid --fork --mount-proc echo allowed", r"^allowed"),
}


def tool(*names):
    """The path of the first of these programs that works. One on the PATH may be a shim that does not."""
    reasons = []
    for name in map(str, names):
        if not (path := shutil.which(name)):
            reasons.append(f"{name} is not installed")
            continue
        words, wanted = _PROBES[Path(name).name]
        try:
            done = subprocess.run([path, *words.split()], input="", capture_output=True, text=True)
            said = done.stdout + done.stderr
        except OSError as error:
            said = str(error)
        if re.search(wanted, said, re.MULTILINE):
            return path
        reasons.append(f"`{name} {words}` says {said.strip()[:100]!r}")
    return unavailable("; ".join(reasons))


def needs_system_libraries():
    """Real vLLM and the images of this machine's wheels take some, such as libnuma, from this machine."""
    from twinrun.errors import NodeFault
    from twinrun.local import host

    try:
        host.vllm_root()
    except NodeFault as error:
        unavailable(str(error))


def pytest_runtest_setup(item):
    if item.get_closest_marker("vllm"):
        needs_system_libraries()


def eventually(holds, seconds=300):
    began = time.monotonic()
    while not (found := holds()):
        assert time.monotonic() - began < seconds, "it never came about"
        # Asking a service costs it CPU time, so a long wait asks less often.
        time.sleep(min(0.1 + (time.monotonic() - began) / 100, 2))
    return found


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("TWINRUN_TEST_DATA")
    if not folder:
        pytest.skip("TWINRUN_TEST_DATA does not name a folder with gsm8k/, lm-eval/ and logs/")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def engine():
    import docker

    try:
        client = docker.from_env(timeout=600)
    except docker.errors.DockerException as error:
        unavailable(f"no Docker engine answers: {error}")
    yield client
    client.close()


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Command:
    """The installed `twinrun` command, with a home and a working folder of its own."""

    def __init__(self, folder):
        self.folder, self.program = folder, Path(sys.executable).with_name("twinrun")
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith("TWINRUN_") or k == "TWINRUN_CACHE"
        }
        self.env = {**inherited, "TWINRUN_HOME": str(folder / "home"), "COLUMNS": "200"}

    def start(self, *args, **env):
        return subprocess.Popen(
            # A background job inherits an ignored SIGINT, and one under nohup an ignored SIGHUP.
            ["env", "--default-signal", self.program, *map(str, args)],
            cwd=self.folder,
            env=self.env | {name: str(value) for name, value in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *args, **env):
        with self.start(*args, **env) as process:
            out, err = process.communicate()
        return Finished(process.returncode, out, err)


@pytest.fixture
def twinrun(tmp_path):
    return Command(tmp_path)


def suites_for(specs, gsm8k_dir):
    from twinrun.suites import build_suites
    from twinrun_service.jobs import workplace_for
    from twinrun_service.settings import Settings

    return build_suites(specs, replace(workplace_for(Settings(), "tests"), gsm8k_dir=gsm8k_dir), print)


def _cluster_of(item):
    mark = item.get_closest_marker("inside")
    return mark and mark.args[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process. So do all that start real vLLM, so that no two run at once."""
    # Those that need a cluster are run by tests/clusters/test_clusters.py, from inside it.
    items[:] = [item for item in items if _cluster_of(item) == os.environ.get("TEST_CLUSTER")]
    # The longest groups start first.
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("vllm", "cluster", "docker")])
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group("vllm" if item.get_closest_marker("vllm") else item.path.stem)
        )
