"""twinrun's requests and the speaking stand-in's replies, against the classes in vllm-omni's wheels."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.standin import omni
from twinrun.fixes.releases import release_source
from twinrun.local.environments import local_environment
from twinrun.records.targets import SuiteSpec
from twinrun.suites import build_suites
from twinrun.suites.client import Client
from twinrun_service.jobs import workplace_for
from twinrun_service.settings import Settings

pytestmark = pytest.mark.releases


@pytest.mark.parametrize(("release", "ignored"), [("0.18.0", "ignored seed"), ("0.30.0", "ignored")])
def test_requests_and_replies_fit_the_releases_own_classes(tmp_path, release, ignored):
    settings = Settings().with_options(home=tmp_path)
    with (
        omni.serve(release) as server,
        Client(server.url, api_key=None, model="standin", timeout=30) as client,
    ):
        for way in ({"chat": chat, "stream": stream} for chat in (True, False) for stream in (False, True)):
            spec = SuiteSpec(name="speech", limit=1, seconds=10, voice="ethan", **way)
            [suite] = build_suites([spec], workplace_for(settings, "run"), print)
            assert [sample.error for sample in suite.ask(client, suite.questions)] == [None]
    exchanges = [(path, body, reply.decode("latin-1")) for path, body, reply in server.exchanges]
    vllm, vllm_omni = (release_source(name, release, settings.cache, print) for name in ("vllm", "vllm-omni"))
    # It lends its dependencies. The release's own vLLM comes first on the path.
    python = local_environment("local:vllm-0.29.0", settings.cache, print).python
    done = subprocess.run(
        [python, Path(__file__).with_name("validate_omni_exchanges.py"), vllm_omni / "vllm_omni"],
        input=json.dumps(exchanges),
        env=os.environ | {"PYTHONPATH": str(vllm), "VLLM_LOGGING_LEVEL": "ERROR"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    # vllm-omni reads these three from the request's extra keys.
    assert done.stdout.splitlines() == 2 * ["extra modalities sampling_params_list speaker"] + 2 * [ignored]
