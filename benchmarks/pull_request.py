"""The bot from end to end: a real Gitea, a real service, and real vLLM on a CPU.

Run it with `python -m benchmarks.pull_request FOLDER` and `gitea` on the PATH. FOLDER must be new, and gets
the service's logs and each comment. docs/pull-requests.md has the method and the figures.
"""

import argparse
import re
import time
from collections.abc import Callable
from pathlib import Path

import httpx2

from benchmarks.planted_faults import PLANTED, print_table
from tests.conftest import eventually
from tests.integration.gitea import SECRET, PullRequest, Repository, a_gitea
from tests.integration.services import Service, a_service
from twinrun.local.packages import packages_of
from twinrun.local.releases import find_release
from twinrun.patches import apply_to_folder, read_patch
from twinrun_service.settings import load_settings

IMAGE = "local:vllm-0.29.0"
TARGET = {
    "name": "smollm2",
    "image": IMAGE,
    "model": "local:smollm2-135m-nvfp4",
    # A float32 head is several times faster on a CPU that lacks BF16.
    "args": """--enforce-eager --max-model-len 2048 --hf-overrides '{"head_dtype": "float32"}'""",
    "suites": ["replay", "logprobs"],
    "options": {"replay": {"late_position": 256}, "logprobs": {"limit": 24, "long_tokens": 256}},
}
# Both change the same file, so the second commit takes the first one's place.
FAULT, HARMLESS = "faults/swapped-nibbles.yaml", "harmless/same-bits.yaml"
_PATIENCE_S = 1800


def files_of(patch: str) -> tuple[dict[str, str], dict[str, str]]:
    """The release's file that it changes, before and after."""
    source = packages_of(find_release(IMAGE))[1].folder(load_settings().cache, print)
    [change] = apply_to_folder(read_patch([PLANTED / patch]), source).changes
    assert change.before
    assert change.after
    return {change.path: change.before.decode()}, {change.path: change.after.decode()}


def shown(step: str, pull: PullRequest, service: Service, began: float) -> list[str]:
    """What the forge and the service have after this step."""
    comments = pull.comments()
    for comment in comments:
        (service.folder / f"{step}.md").write_text(comment["body"])
    said = "; ".join(f"{each['id']}: {each['body'].splitlines()[1]}" for each in comments)
    runs = str(len(service.get("runs")["runs"]))
    return [step, runs, said, ", ".join(pull.statuses().values()), f"{time.monotonic() - began:.0f}"]


def approve(pull: PullRequest) -> None:
    def has_a_verdict() -> bool:
        return any(
            pull.head in each["body"] and not re.search(r"twinrun: `(running|stale)`", each["body"])
            for each in pull.comments()
        )

    pull.say("/twinrun", "writer")
    eventually(has_a_verdict, _PATIENCE_S)


def wrongly_signed(pull: PullRequest, service: Service) -> int:
    """A writer's command that never was."""
    comment = {"id": 999, "body": "/twinrun", "created_at": "2100-01-01T00:00:00Z"}
    delivery = {
        "action": "created",
        "repository": {"full_name": pull.name.partition("#")[0]},
        "issue": {"number": pull.number, "pull_request": {"merged": False}},
        "comment": comment | {"user": {"login": "writer"}},
    }
    headers = {"X-Hub-Signature-256": f"sha256={'0' * 64}"}
    return httpx2.post(f"{service.url}/api/v1/webhooks/github", json=delivery, headers=headers).status_code


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder.absolute()).mkdir(parents=True)
    (stock, faulty), (_, harmless) = files_of(FAULT), files_of(HARMLESS)
    with a_gitea() as gitea, a_service(folder, IMAGE, str(folder), margin=None) as service:
        repository = Repository(gitea, "vllm", stock)
        service.set(github_url=gitea.url, github_token=gitea.tokens["bot"], github_webhook_secret=SECRET)
        service.set(runtime="process", repositories=[{"name": repository.name, "targets": [TARGET]}])
        log = service.serve().log
        repository.send_events_to(f"{service.url}/api/v1/webhooks/github")
        pull = repository.pull_request(faulty)

        def stranger() -> None:
            pull.say("/twinrun", "stranger")
            eventually(lambda: "'stranger' has no write access" in log.read_text())

        def push() -> None:
            pull.push(harmless)
            pull.comment_with("## twinrun: `stale`")

        steps: dict[str, Callable[[], None]] = {
            "wrong-signature": lambda: print(f"A wrong signature gets {wrongly_signed(pull, service)}."),
            "stranger": stranger,
            "fault-approved": lambda: approve(pull),
            "harmless-pushed": push,
            "harmless-approved": lambda: approve(pull),
        }
        rows = []
        for name, step in steps.items():
            began = time.monotonic()
            step()
            rows.append(shown(name, pull, service, began))
            print(rows[-1], flush=True)
    print_table(["Step", "Runs so far", "The bot's comments", "Status of the head", "Seconds"], rows)


if __name__ == "__main__":
    main()
