import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from twinrun.errors import BadInput, Unreachable
from twinrun.fixes.folders import load_fix
from twinrun.github.commits import commits_between
from twinrun.github.pull_requests import PullRequest, commit_image, fetch_pull_request
from twinrun.patches import read_patch

BASE, MERGE_BASE, HEAD = "b" * 40, "a" * 40, "c" * 40
DIFF = "diff --git a/vllm/a.py b/vllm/a.py\n--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-a = 1\n+a = 'é'\n"
NAME = "vllm-project/vllm#7"
REPOSITORY = "/api/v3/repos/vllm-project/vllm"
PULL_PATH, DIFF_PATH = f"{REPOSITORY}/pulls/7", f"{REPOSITORY}/compare/{MERGE_BASE}...{HEAD}"
PULL = {
    "html_url": "https://github.example/vllm-project/vllm/pull/7",
    "title": '[Bugfix]: "quote" # 🐛\nimage: other',
    "head": {"sha": HEAD},
    "base": {"sha": BASE},
    "changed_files": 1,
    "additions": 1,
    "deletions": 1,
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        status, body, headers = self.server.replies.get(self.path.partition("?")[0], (404, {}, {}))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/api/v3"
        server.requests = []
        server.replies = {
            PULL_PATH: (200, PULL, {}),
            f"{REPOSITORY}/compare/{BASE}...{HEAD}": (200, {"merge_base_commit": {"sha": MERGE_BASE}}, {}),
            DIFF_PATH: (200, DIFF, {}),
        }
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("reference", [NAME, "http://127.0.0.1/vllm-project/vllm/pull/7/files"])
def test_the_diff_is_that_of_the_pinned_head(github, reference):
    pull = fetch_pull_request(reference, api_url=github.url, token="secret\n")
    assert pull == PullRequest(NAME, PULL["html_url"], PULL["title"], HEAD, MERGE_BASE, DIFF)
    assert {request["Authorization"] for request in github.requests} == {"token secret"}
    assert github.requests[-1]["Accept"] == "application/vnd.github.diff"


def test_a_renamed_repository_is_followed(github):
    github.replies["/moved"] = github.replies[PULL_PATH]
    github.replies[PULL_PATH] = (301, {}, {"Location": "/moved"})
    assert fetch_pull_request(NAME, api_url=github.url, token=None).head == HEAD


SPENT = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "3600"}


@pytest.mark.parametrize(
    ("path", "reply", "error", "message"),
    [
        (PULL_PATH, (404, {}, {}), BadInput, "has no vllm-project/vllm#7"),
        (PULL_PATH, (401, {}, {}), BadInput, "TWINRUN_GITHUB_TOKEN"),
        (PULL_PATH, (403, {}, SPENT), Unreachable, "after 01:00 UTC, or set TWINRUN_GITHUB_TOKEN"),
        (PULL_PATH, (429, {}, {"Retry-After": "60"}), Unreachable, "in 60 s"),
        (PULL_PATH, (502, "<html>", {}), Unreachable, "HTTP 502"),
        (PULL_PATH, (200, "<html>", {}), Unreachable, "unlike GitHub's"),
        (PULL_PATH, (200, PULL | {"changed_files": 301}, {}), Unreachable, "has 1 files"),
        (PULL_PATH, (200, PULL | {"additions": 2}, {}), Unreachable, "2 changed lines"),
        (DIFF_PATH, (406, {"errors": [{"code": "too_large"}]}, {}), BadInput, "too large.*--patch"),
        (DIFF_PATH, (200, "", {}), BadInput, "changes no files"),
        (DIFF_PATH, (200, DIFF, {"Content-Length": "9999"}), Unreachable, "Cannot fetch"),
    ],
)
def test_a_refused_or_partial_answer_is_explained(github, path, reply, error, message):
    github.replies[path] = reply
    with pytest.raises(error, match=message):
        fetch_pull_request(NAME, api_url=github.url, token=None)


@pytest.mark.parametrize("reference", ["7", "vllm#7", "a/b#0", "a/..#7", "https://other.example/a/b/pull/7"])
def test_a_bad_reference_is_refused_without_a_request(github, reference):
    with pytest.raises(BadInput):
        fetch_pull_request(reference, api_url=github.url, token=None)
    assert github.requests == []


def test_the_image_is_that_of_the_merge_base():
    vllm, omni = (
        PullRequest(name, "", "", HEAD, MERGE_BASE, DIFF) for name in (NAME, "vllm-project/vllm-omni#7")
    )
    assert commit_image(vllm, None).endswith(f"/vllm-ci-postmerge-repo:{MERGE_BASE}")
    assert commit_image(omni, "mirror/omni:{commit}-x86") == f"mirror/omni:{MERGE_BASE}-x86"
    for pull, template in ((omni, None), (vllm, "mirror/vllm:latest")):
        with pytest.raises(BadInput, match="TWINRUN_COMMIT_IMAGE"):
            commit_image(pull, template)


def history(github, *changes):
    """The merge base and the commits before it, newest first, each with the files that it changes."""
    line = [MERGE_BASE, *(f"{number:040}" for number in range(len(changes)))]
    for commit, parent, files in zip(line, line[1:], changes, strict=False):
        listed = [{"filename": file} if isinstance(file, str) else file for file in files]
        reply = {"sha": commit, "parents": [{"sha": parent}], "files": listed}
        github.replies[f"{REPOSITORY}/commits/{commit}"] = (200, reply, {})
    return line


@pytest.mark.parametrize(
    ("changes", "walked"),
    [
        ([["docs/a.py", "README.md"], ["mkdocs.yaml"], ["docs/b.md", "vllm/b.py"]], 2),
        ([["tests/test_a.py"], ["docs/a.md"]], 0),
        ([[{"filename": "docs/a.py", "previous_filename": "vllm/a.py"}]], 0),
        ([[f"docs/{number}.md" for number in range(300)]], 0),
    ],
)
def test_a_merge_base_of_docs_alone_takes_the_image_before_it(github, changes, walked):
    line = history(github, *changes)
    pull = fetch_pull_request(NAME, api_url=github.url, token=None)
    assert (pull.merge_base, commit_image(pull, None).rpartition(":")[2]) == (MERGE_BASE, line[walked])


def test_the_ends_of_a_bisection_are_commits_with_images(github):
    line = history(github, ["docs/a.md"], ["vllm/a.py"], ["docs/b.md"], ["vllm/b.py"])

    def between(good):
        commits = [{"sha": line[at], "parents": [{"sha": line[at + 1]}]} for at in range(good)]
        base = {key: {"sha": line[good]} for key in ("base_commit", "merge_base_commit")}
        reply = base | {"total_commits": good, "commits": commits}
        github.replies[f"{REPOSITORY}/compare/{line[good]}...{line[0]}"] = (200, reply, {})
        span = f"{line[good]}..{line[0]}"
        return commits_between("vllm-project/vllm", span, api_url=github.url, token=None)

    assert between(2) == [line[3], line[1]]
    with pytest.raises(BadInput, match="Only docs changed"):
        between(1)


def test_a_fix_starts_from_a_pull_request(github, twinrun, tmp_path):
    settings = {"TWINRUN_GITHUB_URL": github.url, "TWINRUN_COMMIT_IMAGE": "mirror/vllm:{commit}"}
    assert twinrun("fix", "new", "mine", "--pr", NAME, **settings).code == 0
    fix = load_fix(tmp_path / "mine")
    assert (fix.file.image, fix.file.summary) == (
        f"mirror/vllm:{MERGE_BASE}",
        PULL["title"].replace("\n", " "),
    )
    assert fix.file.links[0].endswith(HEAD)
    assert read_patch(fix.patch_paths).text == DIFF
