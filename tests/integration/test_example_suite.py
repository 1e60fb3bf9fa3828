"""The manual's suite, installed as a package of its own, through the command line, the API and the pages."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.standin.installs import GAINS_A_TENTH, HARMLESS, LOSES_A_TENTH, write_diff

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "twinrun-example-suite"


@pytest.fixture
def site(tmp_path, service):
    """Where it is installed. Only the commands of `service` look there."""
    folder, uv = tmp_path / "site", Path(sys.executable).with_name("uv")
    options = ["--offline", "--no-deps", "--no-build-isolation", "--no-cache", "--python", sys.executable]
    subprocess.run([uv, "pip", "install", "--quiet", *options, "--target", folder, EXAMPLE], check=True)
    service.command.env["PYTHONPATH"] = os.fspath(folder)
    service.set(max_passes=1)
    return folder


def run(service, edit, *more):
    patch = write_diff(service.folder / "change.diff", edit)
    served = ["--image", service.image, "--model", service.model, "--no-inspect", "--patch", patch]
    return service.command("run", *served, "--suite", "sums", "--json", *more, "--", "--enforce-eager")


def files_of(service, run_id):
    return sorted(file.name for file in (service.folder / "home" / "artifacts" / run_id).glob("files/*/*"))


def test_the_manual_shows_the_example_whole():
    manual = (ROOT / "docs" / "writing-a-suite.md").read_text()
    assert f"```python\n{(EXAMPLE / 'twinrun_example_suite.py').read_text()}```" in manual


def test_on_the_command_line(service, site, tmp_path):
    twinrun = service.command
    assert re.search(r"sums +twinrun-example-suite 1\.0 +Sums of two numbers", twinrun("suites").out)
    assert re.search(r"digits +3 +The length of each number", twinrun("suites", "sums").out)
    assert "Did you mean sums?" in twinrun("suites", "summs").err
    refused = run(service, HARMLESS, "--set", "sums.digits=2")
    assert (refused.code, "digits: Input should be greater than or equal to 3" in refused.err) == (2, True)

    options = ("--set", "sums.digits=5", "--limit", "150", "--env", "STANDIN_ACCURACY=0.8")
    harmed = run(service, LOSES_A_TENTH, *options)
    [target] = harmed.json["targets"]
    assert (harmed.code, target["verdict"], target["deltas"][0]["suite"]) == (1, "regressed", "sums")
    assert target["suites"][0]["protocol"] == {"questions": 150, "digits": 5}
    assert "--set sums.digits=5" in harmed.json["command"]

    # The patched arm gets fewer wrong than stock, so some of this run's files can only be stock's.
    reusing = run(service, GAINS_A_TENTH, *options).json
    [target] = reusing["targets"]
    assert target["arms"]["before"]["reused"]["run"] == harmed.json["id"]
    assert len(files_of(service, reusing["id"])) == round(150 * (1 - target["deltas"][0]["before"])) > 0

    with (site / "twinrun_example_suite.py").open("a") as code:
        code.write("# changed\n")
    assert run(service, GAINS_A_TENTH, *options).json["targets"][0]["arms"]["before"]["reused"] is None

    hub = tmp_path / "hub"
    pruned = twinrun(
        "prune",
        "--keep-samples-days",
        "0",
        "--json",
        TWINRUN_REUSE_DAYS=0,
        HF_HUB_CACHE=hub,
        TWINRUN_CACHE=hub.with_name("cache"),
    ).json
    assert (len(pruned["samples"]["runs"]), pruned["samples"]["bytes"] > 0) == (3, True)
    assert [path.name for path in (tmp_path / "home" / "artifacts" / reusing["id"]).iterdir()] == ["default"]


def test_through_the_api_and_the_pages(service, site):
    service.serve()
    [offered] = [suite for suite in service.get("suites")["suites"] if suite["name"] == "sums"]
    assert offered["json_schema"]["properties"]["digits"]["maximum"] == 20
    refused = service.api.post("runs", json=service.body(suites=["sums"], options={"sums": {"digit": 4}}))
    assert (refused.status_code, "did you mean `digits`" in refused.text) == (422, True)

    run_id = service.submit(LOSES_A_TENTH, suites=["sums"], options={"sums": {"digits": 4}})
    [target] = service.ended(run_id)["targets"]
    assert (target["verdict"], target["suites"][0]["protocol"]["digits"]) == ("regressed", 4)

    def page(path):
        return service.api.get(service.url + html.unescape(path))

    answers = page(re.search(r'href="([^"]*)">Answers of sums', page(f"/runs/{run_id}").text)[1]).text
    assert ("Right" in answers, "Wrong" in answers) == (True, True)
    kept = page(re.search(r'href="([^"]*)">request<', answers)[1])
    assert target["suites"][0]["lost"][0] in json.loads(kept.text)["prompt"]

    drawing = service.folder / "home" / "artifacts" / run_id / "files" / "a.svg"
    drawing.write_text("<svg/>")
    headers = service.api.get(f"runs/{run_id}/artifacts/files/a.svg").headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"].startswith("attachment")

    assert "sums" in page("/start?kind=patch").text
    form = service.body() | {"args": "--enforce-eager", "suites": "sums", "options": "sums.digits=6\r\n\r\n"}
    started = service.api.post(f"{service.url}/forms/start/patch", data=form).headers["location"]
    assert service.ended(started.rpartition("/")[2])["targets"][0]["suites"][0]["protocol"]["digits"] == 6

    # A run stays readable where its suite is not installed.
    del service.command.env["PYTHONPATH"]
    service.serve("--no-worker")
    assert "Wrong" in page(f"/runs/{run_id}/answers").text
