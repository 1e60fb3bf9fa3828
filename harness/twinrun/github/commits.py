"""The commits between two others, and the commit whose image stands for another, from GitHub."""

import itertools
import re
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field

from twinrun.errors import BadInput, Unreachable
from twinrun.github import api

MAX_COMMITS = 5000
_PAGE = 100
# GitHub lists no more of a commit's files than this at once.
FILES_LISTED = 300
_MOST_WALKED = 20
# vLLM's CI builds nothing for a commit that changes only these.
_DOCS = re.compile(r"docs/.*|.*\.md|mkdocs\.ya?ml")
_REPOSITORY = re.compile(r"\w[\w-]*/(?!\.+$)[\w.-]+", re.ASCII)
_NAME = r"\w(?:[\w/+-]|\.(?!\.))*"
_RANGE = re.compile(rf"({_NAME})\.\.\.?({_NAME})", re.ASCII)


class _Parent(BaseModel):
    sha: api.Commit


class _Commit(_Parent):
    parents: list[_Parent]


class _File(BaseModel):
    filename: str
    previous_filename: str | None = None


class _Changes(_Commit):
    files: list[_File]

    @property
    def docs_alone(self) -> bool:
        names = [name for file in self.files for name in (file.filename, file.previous_filename) if name]
        return 0 < len(self.files) < FILES_LISTED and all(map(_DOCS.fullmatch, names))


class _Page(BaseModel):
    base: api.Commit = Field(validation_alias=AliasPath("base_commit", "sha"))
    merge_base: api.Commit = Field(validation_alias=AliasPath("merge_base_commit", "sha"))
    total_commits: int
    commits: list[_Commit]


def commits_between(repository: str, span: str, *, api_url: str, token: api.Credentials) -> list[str]:
    """`span` is `GOOD..BAD`. Both ends are included, the oldest first, and merged branches are left out."""
    if not _REPOSITORY.fullmatch(repository):
        raise BadInput(f"{repository!r} is not a repository. Write it as OWNER/REPO.")
    if (ends := _RANGE.fullmatch(span.strip())) is None:
        raise BadInput(f"{span!r} is not a range of commits. Write it as GOOD..BAD.")
    name, path = f"{repository} {span}", f"repos/{repository}/compare/{'...'.join(map(quote, ends.groups()))}"
    commits: list[_Commit] = []
    with api.connect(api_url, token) as client:
        for number in itertools.count(1):
            page = api.read(client, f"{path}?per_page={_PAGE}&page={number}", name, _Page)
            _require_a_line(page, *ends.groups())
            commits += page.commits
            if len(commits) >= page.total_commits:
                return _with_built_ends(client, repository, _first_parents(commits, page.base, name))
            if not page.commits:
                break
    raise Unreachable(
        f"GitHub lists {len(commits)} of the {page.total_commits} commits of {name}. Try again."
    )


def built_commit(client: api.Client, repository: str, commit: str) -> str:
    """This commit, or if vLLM's CI skipped it as docs alone, the last one before it that has an image."""
    for _ in range(_MOST_WALKED if repository.lower() == api.VLLM else 0):
        try:
            changes = api.read(client, f"repos/{repository}/commits/{commit}", commit, _Changes)
        except (BadInput, Unreachable):
            # Nearly every commit has an image, and the pull of one that has none says so.
            break
        if not (changes.docs_alone and changes.parents):
            break
        commit = changes.parents[0].sha
    return commit


def _with_built_ends(client: api.Client, repository: str, line: list[str]) -> list[str]:
    """A bisection can pass over any commit that has no image, except its ends."""
    good, bad = (built_commit(client, repository, commit) for commit in (line[0], line[-1]))
    if bad not in line[1:]:
        raise BadInput(f"Only docs changed from {line[0]} to {line[-1]}. Give a wider range.")
    return [good, *line[1 : line.index(bad) + 1]]


def _require_a_line(page: _Page, good: str, bad: str) -> None:
    if page.total_commits == 0:
        raise BadInput(f"{bad} does not come after {good}. Give the good commit first.")
    if page.merge_base != page.base:
        raise BadInput(f"{good} is not an ancestor of {bad}. Start from {page.merge_base}, where they part.")
    if page.total_commits > MAX_COMMITS:
        raise BadInput(f"{page.total_commits:,} commits are over the limit of {MAX_COMMITS:,}.")


def _first_parents(commits: list[_Commit], base: str, name: str) -> list[str]:
    parents = {commit.sha: [parent.sha for parent in commit.parents] for commit in commits}
    line = list(parents.keys() - {parent for each in parents.values() for parent in each})
    if len(line) != 1:
        raise Unreachable(f"GitHub's commits of {name} do not lead to one head. Try again.")
    while parents.get(line[-1]):
        line.append(parents.pop(line[-1])[0])
    if line[-1] != base:
        raise BadInput(f"The good commit of {name} is on a merged branch. Start from {line[-1]}.")
    return line[::-1]
