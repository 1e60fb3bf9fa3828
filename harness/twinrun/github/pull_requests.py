"""A GitHub pull request, pinned to one head commit."""

import re
from dataclasses import dataclass

from pydantic import AliasPath, BaseModel, Field

from twinrun.errors import BadInput, Unreachable
from twinrun.github import api, gitea
from twinrun.github.commits import FILES_LISTED, built_commit

# vLLM's CI pushes one image for each commit on main, and they expire after some days.
VLLM_COMMIT_IMAGE = "public.ecr.aws/q9t5s3a7/vllm-ci-postmerge-repo:{commit}"
# Those are CI's test images, which set this to `error`. vLLM takes no value for "off".
CI_ENV = {"VLLM_GPU_SYNC_CHECK": "warn"}
CI_NOTE = (
    "vLLM's CI images stop the engine when the GPU and the CPU synchronise, which releases do not. twinrun "
    "set VLLM_GPU_SYNC_CHECK=warn on each arm that did not set it. Give the variable with --env to choose."
)
_CI_IMAGE = re.compile(r"vllm-ci-(postmerge|test)-repo[:@]")
_REPOSITORY = r"(?P<repository>\w[\w-]*/(?!\.+[/#])[\w.-]+)"
_NUMBER = r"(?P<number>[1-9]\d{0,9})"
_SHORT = re.compile(rf"{_REPOSITORY}#{_NUMBER}(@(?P<commit>[0-9a-f]{{40}}))?", re.ASCII)
_LINK = re.compile(rf"https?://(?P<host>[^/]+)/{_REPOSITORY}/pull/{_NUMBER}([/?#.].*)?", re.ASCII)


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
    built_base: str | None = None
    """Where the merge base changed docs alone, the last commit before it that has an image."""

    @property
    def pinned(self) -> str:
        return f"{self.reference}@{self.head}"


class _Pull(BaseModel):
    html_url: str
    title: str
    head: api.Commit = Field(validation_alias=AliasPath("head", "sha"))
    base: api.Commit = Field(validation_alias=AliasPath("base", "sha"))
    changed_files: int | None = None
    additions: int = 0
    deletions: int = 0
    merge_base: api.Commit | None = None
    """Only Gitea has it."""


class _File(BaseModel):
    additions: int
    deletions: int


class _Comparison(BaseModel):
    merge_base: api.Commit = Field(validation_alias=AliasPath("merge_base_commit", "sha"))
    files: list[_File] = []


def fetch_pull_request(reference: str, *, api_url: str, token: api.Credentials) -> PullRequest:
    """`reference` is `OWNER/REPO#N`, the same with `@COMMIT`, or the pull request's address."""
    with api.connect(api_url, token) as client:
        repository, number, commit = parse_reference(reference, client.base_url.host)
        name = f"{repository}#{number}"
        pull = api.read(client, f"repos/{repository}/pulls/{number}", name, _Pull)
        if merge_base := pull.merge_base:
            built, data = (
                merge_base,
                gitea.diff_at(client, repository, number, pull.head, commit or pull.head),
            )
        else:
            compare = f"repos/{repository}/compare"
            if commit and commit != pull.head:
                pull = _as_it_was(client, compare, pull, commit, name)
            # The second page has the merge base without the patch of every file.
            path = f"{compare}/{pull.base}...{pull.head}?per_page=1&page=2"
            merge_base = api.read(client, path, name, _Comparison).merge_base
            built = built_commit(client, repository, merge_base)
            # The pull request's own diff would follow a push that came after the first request.
            path = f"{compare}/{merge_base}...{pull.head}"
            data = api.get(client, path, name, "application/vnd.github.diff")
    try:
        diff = data.decode()
    except UnicodeDecodeError as error:
        raise BadInput(f"The diff of {name} is not UTF-8 text. Compare two images instead.") from error
    _require_whole(diff, pull, name)
    built_base = None if built == merge_base else built
    return PullRequest(name, pull.html_url, pull.title, pull.head, merge_base, diff, built_base)


def commit_image(pull_request: PullRequest, template: str | None) -> str:
    """The image of the merge base. In `template`, `{commit}` stands for its full hash."""
    commit = pull_request.built_base or pull_request.merge_base
    return image_of(pull_request.reference.partition("#")[0], commit, template)


def head_image(pull_request: PullRequest, template: str | None) -> str:
    """vLLM's CI keeps the images of pull requests beside those of main, under another name."""
    image = image_of(pull_request.reference.partition("#")[0], pull_request.head, template)
    return image.replace("vllm-ci-postmerge-repo", "vllm-ci-test-repo")


def is_ci_image(image: str) -> bool:
    """Whether vLLM's CI built it, so that it needs `CI_ENV` to serve as a release would."""
    return bool(_CI_IMAGE.search(image))


def image_of(repository: str, commit: str, template: str | None) -> str:
    if template is None and repository.lower() != api.VLLM:
        raise BadInput(
            f"No image is known for the commits of {repository}. Name the image yourself, "
            "or set TWINRUN_COMMIT_IMAGE to a name with {commit} in it."
        )
    if template is not None and "{commit}" not in template:
        raise BadInput("TWINRUN_COMMIT_IMAGE needs {commit} in it, as in `example/vllm:{commit}`.")
    return (template or VLLM_COMMIT_IMAGE).replace("{commit}", commit)


def parse_reference(reference: str, api_host: str) -> tuple[str, str, str | None]:
    """The repository, the number, and the commit if one is named."""
    match = _SHORT.fullmatch(reference := reference.strip()) or _LINK.fullmatch(reference)
    if match is None:
        raise BadInput(
            f"{reference!r} is not a pull request. Write it as OWNER/REPO#N, such as {api.VLLM}#123, "
            "or with a commit's full hash as OWNER/REPO#N@COMMIT."
        )
    host = match.groupdict().get("host", api_host).lower().removeprefix("www.").partition(":")[0]
    if api_host not in (host, f"api.{host}"):
        raise BadInput(f"{reference} is on {host}, but twinrun asks {api_host}. Set TWINRUN_GITHUB_URL.")
    return match["repository"], match["number"], match.groupdict().get("commit")


def _as_it_was(client: api.Client, compare: str, pull: _Pull, commit: str, name: str) -> _Pull:
    """The pull request's own counts are those of its head."""
    path = f"{compare}/{pull.base}...{commit}?per_page=1"
    files = api.read(client, path, f"{name}@{commit}", _Comparison).files
    if len(files) >= FILES_LISTED:
        raise BadInput(f"GitHub does not list all the files of {name} at {commit}. {api.BY_HAND}")
    lines = {key: sum(getattr(file, key) for file in files) for key in ("additions", "deletions")}
    return pull.model_copy(update={"head": commit, "changed_files": len(files), **lines})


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
            f"{pull.changed_files} and {pull.additions + pull.deletions}. {api.BY_HAND}"
        )
