"""A repository as an operator writes it. Nothing in a pull request can add to it."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from twinrun.records.targets import Name, Text
from twinrun.records.values import Value, repeated
from twinrun_service.orders import Submission

_NOT_FOR_A_TARGET = ("fix", "targets", "local", "patch", "pr", "null")


class Configured(Submission):
    """A run, but for its pull request."""

    name: Name
    model: Text

    @model_validator(mode="after")
    def _tests_the_pull_request(self) -> Self:
        if given := [key for key in _NOT_FOR_A_TARGET if key in self.model_fields_set]:
            raise ValueError(f"takes no `{given[0]}`, since its patch is the pull request")
        return self


class Repository(Value):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]*/[A-Za-z0-9_.-]+$")]
    label: Text = "twinrun"
    targets: list[Configured] = Field(min_length=1, max_length=20)

    @field_validator("targets")
    @classmethod
    def _are_named_apart(cls, targets: list[Configured]) -> list[Configured]:
        _distinct([target.name for target in targets])
        return targets


def find_repository(repositories: list[Repository], name: str) -> Repository | None:
    return next((each for each in repositories if each.name.lower() == name.lower()), None)


def _distinct(names: list[str]) -> None:
    """A forge knows no case, in a repository's name or in a status's."""
    if twice := repeated(name.lower() for name in names):
        raise ValueError(f"the name `{twice}` is used twice")


def _named_apart(repositories: list[Repository]) -> list[Repository]:
    _distinct([repository.name for repository in repositories])
    return repositories


Repositories = Annotated[list[Repository], AfterValidator(_named_apart)]
