"""A GitHub pull request, pinned to one head commit."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, TypeVar

import httpx2
from pydantic import AliasPath, BaseModel, Field, StringConstraints, ValidationError

from twinrun.errors import BadInput, Unreachable
from twinrun.patches.patch import MAX_DIFF_BYTES
from twinrun.text import MIB

# vLLM's CI pushes one image for each commit on main, and they expire after some days.
VLLM_COMMIT_IMAGE = "public.ecr.aws/q9t5s3a7/vllm-ci-postmerge-repo:{commit}"
_VLLM = "vllm-project/vllm"
_TIMEOUT_S = 60.0
_REPOSITORY = r"(?P<repository>\w[\w-]*/(?!\.+[/#])[\w.-]+)"
_NUMBER = r"(?P<number>[1-9]\d{0,9})"
_SHORT = re.compile(rf"{_REPOSITORY}#{_NUMBER}", re.ASCII)
_LINK = re.compile(rf"https?://(?P<host>[^/]+)/{_REPOSITORY}/pull/{_NUMBER}([/?#.].*)?", re.ASCII)
_BY_HAND = "Save it with `git diff BASE...HEAD`, and give that file as `--patch`."

_Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
_Reply = TypeVar("_Reply", bound=BaseModel)


@dataclass(frozen=True)
class PullRequest:
    reference: str
    """`OWNER/REPO#N`"""
    url: str
    title: str
    head: str
    merge_base: str
    diff: str
    """From `merge_base` to `head`."""


class _Pull(BaseModel):
    html_url: str
    title: str
    head: _Commit = Field(validation_alias=AliasPath("head", "sha"))
    base: _Commit = Field(validation_alias=AliasPath("base", "sha"))
    changed_files: int | None = None
    additions: int = 0
    deletions: int = 0


class _Comparison(BaseModel):
    merge_base: _Commit = Field(validation_alias=AliasPath("merge_base_commit", "sha"))


def fetch_pull_request(reference: str, *, api_url: str, token: str | None) -> PullRequest:
    """`reference` is `OWNER/REPO#N` or the pull request's address."""
    with _client(api_url, token) as client:
        repository, number = _parse(reference.strip(), client.base_url.host)
        name = f"{repository}#{number}"
        pull = _read(client, f"repos/{repository}/pulls/{number}", name, _Pull)
        compare = f"repos/{repository}/compare"
        # The second page has the merge base without the patch of every file.
        path = f"{compare}/{pull.base}...{pull.head}?per_page=1&page=2"
        merge_base = _read(client, path, name, _Comparison).merge_base
        # The pull request's own diff would follow a push that came after the first request.
        data = _get(client, f"{compare}/{merge_base}...{pull.head}", name, "application/vnd.github.diff")
    try:
        diff = data.decode()
    except UnicodeDecodeError as error:
        raise BadInput(f"The diff of {name} is not UTF-8 text. Compare two images instead.") from error
    _require_whole(diff, pull, name)
    return PullRequest(name, pull.html_url, pull.title, pull.head, merge_base, diff)


def commit_image(pull_request: PullRequest, template: str | None) -> str:
    """The image of the merge base. In `template`, `{commit}` stands for its full hash."""
    repository = pull_request.reference.partition("#")[0]
    if template is None and repository.lower() != _VLLM:
        raise BadInput(
            f"No image is known for the commits of {repository}. Give `--image`, "
            "or set TWINRUN_COMMIT_IMAGE to a name with {commit} in it."
        )
    if template is not None and "{commit}" not in template:
        raise BadInput("TWINRUN_COMMIT_IMAGE needs {commit} in it, as in `example/vllm:{commit}`.")
    return (template or VLLM_COMMIT_IMAGE).replace("{commit}", pull_request.merge_base)


def _parse(reference: str, api_host: str) -> tuple[str, str]:
    match = _SHORT.fullmatch(reference) or _LINK.fullmatch(reference)
    if match is None:
        raise BadInput(f"{reference!r} is not a pull request. Write it as OWNER/REPO#N, such as {_VLLM}#123.")
    host = match.groupdict().get("host", api_host).lower().removeprefix("www.").partition(":")[0]
    if api_host not in (host, f"api.{host}"):
        raise BadInput(f"{reference} is on {host}, but twinrun asks {api_host}. Set TWINRUN_GITHUB_URL.")
    return match["repository"], match["number"]


def _client(api_url: str, token: str | None) -> httpx2.Client:
    headers = {"User-Agent": "twinrun", "X-GitHub-Api-Version": "2022-11-28"}
    if token := (token or "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise BadInput("TWINRUN_GITHUB_TOKEN has spaces or other characters that no token has.")
        headers["Authorization"] = f"Bearer {token}"
    try:
        url = httpx2.URL(api_url)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise BadInput("TWINRUN_GITHUB_URL must be an address that starts with https:// or http://.")
    # A renamed repository redirects. The token is not sent on to another host.
    return httpx2.Client(base_url=url, headers=headers, timeout=_TIMEOUT_S, follow_redirects=True)


def _read(client: httpx2.Client, path: str, name: str, model: type[_Reply]) -> _Reply:
    try:
        return model.model_validate_json(_get(client, path, name, "application/vnd.github+json"))
    except ValidationError as error:
        raise Unreachable(
            f"{client.base_url.host} gave a reply unlike GitHub's for {name}. Check TWINRUN_GITHUB_URL."
        ) from error


def _get(client: httpx2.Client, path: str, name: str, accept: str) -> bytes:
    body = bytearray()
    try:
        with client.stream("GET", path, headers={"Accept": accept}) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_DIFF_BYTES:
                    raise BadInput(
                        f"{name} is over the limit of {MAX_DIFF_BYTES // MIB} MiB. Compare two images."
                    )
    except httpx2.HTTPError as error:
        raise Unreachable(f"Cannot fetch {name} from {client.base_url.host}: {error}. Try again.") from error
    if response.status_code != 200:
        raise _refusal(response, body.decode(errors="replace"), name)
    return bytes(body)


def _refusal(response: httpx2.Response, body: str, name: str) -> BadInput | Unreachable:
    status, headers = response.status_code, response.headers
    spent = headers.get("x-ratelimit-remaining") == "0"
    if status == 429 or (status == 403 and (spent or "retry-after" in headers or "rate limit" in body)):
        when = "later"
        if (seconds := headers.get("retry-after", "")).isdecimal():
            when = f"in {seconds} s"
        elif spent and re.fullmatch(r"\d{1,10}", reset := headers.get("x-ratelimit-reset", "")):
            when = f"after {datetime.fromtimestamp(int(reset), UTC):%H:%M} UTC"
        more = "" if "authorization" in response.request.headers else ", or set TWINRUN_GITHUB_TOKEN"
        return Unreachable(f"GitHub's rate limit stopped the request for {name}. Try again {when}{more}.")
    if status == 404:
        return BadInput(f"GitHub has no {name}. Check it, or set TWINRUN_GITHUB_TOKEN if it is private.")
    if status in (401, 403):
        return BadInput(f"GitHub refused the request for {name} (HTTP {status}). Check TWINRUN_GITHUB_TOKEN.")
    if status in (406, 422):
        return BadInput(f"GitHub will not make the diff of {name}, which may be too large. {_BY_HAND}")
    return Unreachable(f"GitHub answered HTTP {status} for {name}. Try again.")


def _require_whole(diff: str, pull: _Pull, name: str) -> None:
    """Half of a change would get a verdict as confident as the whole."""
    if not diff.strip():
        raise BadInput(f"{name} changes no files.")
    files = len(re.findall(r"^diff --git ", diff, re.MULTILINE))
    headers = len(re.findall(r"^--- .*\n\+\+\+ .*\n@@ ", diff, re.MULTILINE))
    lines = len(re.findall(r"^[-+]", diff, re.MULTILINE)) - 2 * headers
    # GitHub does not count the lines of a very large file, so the diff may have more.
    if pull.changed_files not in (None, files) or lines < pull.additions + pull.deletions:
        raise Unreachable(
            f"GitHub's diff of {name} has {files} files and {lines} changed lines, but the pull request has "
            f"{pull.changed_files} and {pull.additions + pull.deletions}. {_BY_HAND}"
        )
