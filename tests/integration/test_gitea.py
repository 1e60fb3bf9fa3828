"""The whole loop against a real Gitea: the service's bot, and the Action's own script."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.conftest import eventually, tool
from tests.integration.gitea import SECRET, Repository, free_port
from tests.standin import PACKAGE
from tests.standin.installs import BREAKS_LOADING, HARMLESS
from twinrun.errors import BadInput
from twinrun.github.pull_requests import fetch_pull_request

ROOT = Path(__file__).parents[2]
STOCK = {"vllm/model.py": (PACKAGE / "model.py").read_text()}

pytestmark = pytest.mark.slow


def changed(edit):
    return {"vllm/model.py": STOCK["vllm/model.py"].replace(*edit[1:])}


def test_a_comment_leads_to_a_verdict_through_a_push_a_restart_and_an_outage(gitea, service):
    repository, port = Repository(gitea, "bot", STOCK), free_port()
    target = dict(name="small", image=service.image, model=service.model, inspect=False, suites=["gsm8k"])
    target |= dict(limit=40, shots=1, margin=0.3)
    service.set(github_url=gitea.url, github_token=gitea.tokens["bot"], github_webhook_secret=SECRET)
    service.set(repositories=[{"name": repository.name, "targets": [target]}], lease_seconds=5)
    serving = service.serve("--port", port)
    repository.send_events_to(f"{service.url}/api/v1/webhooks/github")
    pull = repository.pull_request(changed(BREAKS_LOADING))

    pull.say("/twinrun", "stranger")
    eventually(lambda: "'stranger' has no write access" in serving.log.read_text())
    assert (service.get("runs")["runs"], pull.comments()) == ([], [])

    pull.say("/twinrun", "writer")
    comment, first = pull.comment_with("## twinrun: `broke`"), pull.head
    assert pull.statuses() == {"twinrun/small": "failure"}

    pull.push(changed(HARMLESS))
    assert pull.comment_with("## twinrun: `stale`")["id"] == comment["id"]
    assert (pull.statuses(), len(service.get("runs")["runs"])) == ({}, 1)

    # More than a page of Gitea's.
    for number in range(52):
        pull.say(f"Remark {number}", "writer")
    pull.add_label(repository.label, "writer")
    eventually(lambda: service.get("runs")["runs"][1:])
    serving.kill()
    gitea.stop()
    serving = service.serve("--port", port)
    run = service.ended(service.get("runs")["runs"][0]["id"])
    eventually(lambda: "Cannot " in serving.log.read_text())
    gitea.start()
    assert pull.comment_with("## twinrun: `no_harm`")["id"] == comment["id"]
    assert (run["asked_by"], run["patch"]["head"]) == ("github:writer", pull.head)
    assert (pull.statuses(first), pull.statuses()) == (
        {"twinrun/small": "failure"},
        {"twinrun/small": "success"},
    )

    # Gitea does not say which label was added, and ours is still there after the push.
    pull.push(changed(BREAKS_LOADING))
    pull.comment_with("## twinrun: `stale`")
    pull.add_label(repository.call("POST", "labels", name="bug", color="#336699")["id"], "writer")
    eventually(lambda: service.sql("SELECT count(*) FROM deliveries WHERE handled") == [(4,)])
    assert len(service.get("runs")["runs"]) == 2

    stored = b"".join(path.read_bytes() for path in [*service.folder.glob("home/twinrun.db*"), serving.log])
    assert [secret for secret in (SECRET, gitea.tokens["bot"]) if secret.encode() in stored] == []
    assert httpx2.post(f"{service.url}/api/v1/webhooks/github", json={}).status_code == 401


def test_the_actions_script_comments_and_sets_a_status(gitea, twinrun, standin_venv, empty_checkpoint):
    repository = Repository(gitea, "action", STOCK)
    says = ("model.py", 'return "StandInKernel"', 'raise RuntimeError("@writer </details> #1")')
    pull = repository.pull_request(changed(says))
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    (twinrun.folder / "twinrun").symlink_to(sys.prefix)
    arguments = (
        f"--runtime process --image {standin_venv} --model '{empty_checkpoint}' --no-inspect\n--suite loads"
    )
    given = {
        "ARGUMENTS": f"{arguments} --env 'A=$(touch expanded)'",
        "PULL_REQUEST": f"{pull.name}@{pull.head}",
        "TWINRUN_GITHUB_TOKEN": gitea.tokens["bot"],
    }
    assert set(given) == set(step["env"])
    runner = dict(
        RUNNER_TEMP=twinrun.folder, GITHUB_API_URL=gitea.url, GITHUB_SERVER_URL="https://forge.test"
    )
    runner |= dict(GITHUB_REPOSITORY=repository.name, GITHUB_RUN_ID="5")
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(command, cwd=twinrun.folder, env=twinrun.env | runner | given, capture_output=True)
    assert (done.returncode, pull.statuses()) == (1, {"twinrun": "failure"}), done.stderr
    body = pull.comment_with("## twinrun: `broke`")["body"]
    for part in (f"{pull.name}@{pull.head}", "(https://forge.test/owner/action/actions/runs/5)", "@writer"):
        assert part in body
    assert not (twinrun.folder / "expanded").exists()
    for said, links in (("Plain words", 0), ("@writer", 1)):
        page = httpx2.get(pull.say(said, "stranger")["html_url"], timeout=60).text
        assert (page.count('href="/writer"'), "ref-issue" in page, "RuntimeError" in page) == (
            links,
            False,
            True,
        )

    older = pull.head
    pull.push(changed(HARMLESS))
    with pytest.raises(BadInput, match="has moved on"):
        fetch_pull_request(f"{pull.name}@{older}", api_url=gitea.url, token=None)


def test_actionlint_accepts_the_example_workflow_and_its_use_of_the_action(tmp_path):
    def lint(text):
        (tmp_path / ".github" / "workflows" / "twinrun.yml").write_text(text)
        return subprocess.run([tool("actionlint")], cwd=tmp_path, capture_output=True, text=True)

    for folder in (".git", ".github/workflows", "action"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path / "action")
    example = (ROOT / "examples" / "workflow.yml").read_text()
    # actionlint reads the inputs of an action only where it is in the same repository.
    local = example.replace("your-org/twinrun@main", "./action")
    assert [(done.returncode, done.stdout) for done in map(lint, (example, local))] == [(0, "")] * 2
    assert 'missing input "arguments"' in lint(local.replace("arguments:", "python:")).stdout
