"""What Gitea gives in another way than GitHub does."""

from pydantic import AliasPath, BaseModel, Field

from twinrun.errors import BadInput, Unreachable
from twinrun.github import api


class _Ref(BaseModel):
    commit: api.Commit = Field(validation_alias=AliasPath("object", "sha"))


class Happening(BaseModel):
    id: int
    type: str
    body: str = ""
    user: str = Field("", validation_alias=AliasPath("user", "login"))
    label: str | None = Field(None, validation_alias=AliasPath("label", "name"))


def diff_at(client: api.Client, repository: str, number: str, head: str, commit: str) -> bytes:
    """Gitea has no diff between commits. The pull request's own follows a ref, which lags behind a push."""
    name = f"{repository}#{number}"
    if commit != head:
        raise BadInput(f"{name} has moved on to {head}, and Gitea has no diff of {commit}. {api.BY_HAND}")

    def require_the_head() -> None:
        refs = api.read(client, f"repos/{repository}/git/refs/pull/{number}/head", name, list[_Ref])
        if [ref.commit for ref in refs] != [head]:
            raise Unreachable(f"Gitea is taking in a push to {name}. Try again.")

    require_the_head()
    diff = api.get(client, f"repos/{repository}/pulls/{number}.diff", name, "text/plain")
    require_the_head()
    return diff


def labelling(client: api.Client, repository: str, number: str, label: str) -> Happening | None:
    """Who has added this label since the last push. Gitea's event does not say which label has changed."""
    path, found = f"repos/{repository}/issues/{number}/timeline", None
    # Asked for no page, it gives the whole.
    for each in api.read(client, path, f"{repository}#{number}", list[Happening]):
        if each.type == "pull_push" or (each.type == "label" and each.label == label):
            found = each if each.type == "label" and each.body == "1" else None
    return found
