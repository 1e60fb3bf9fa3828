"""A file of anchored edits: its format, and what follows when one of them misses."""

import re
import textwrap
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from twinrun.files.text import MIB
from twinrun.patches.anchors import Change, edited
from twinrun.patches.code import Code
from twinrun.patches.paths import reason_to_skip
from twinrun.patches.steps import Findings, Miss, Texts
from twinrun.records.values import Value

Fragment = Annotated[str, AfterValidator(lambda text: textwrap.dedent(text).strip("\n").rstrip())]
_ACTIONS = ("replace", "before", "after", "delete")
# Each edit that is made has its file read anew, so their sizes are summed.
_MOST_REWRITTEN = 16 * MIB


class Form(Value):
    """A place, and what to do there."""

    file: str | None = None
    scope: Annotated[str, StringConstraints(pattern=r"^\w+(\.\w+)*$")] | None = Field(None, alias="in")
    find: Fragment | None = None
    through: Fragment | None = None
    fingerprint: str | None = None
    replace: Fragment | None = None
    before: Fragment | None = None
    after: Fragment | None = None
    delete: bool = False

    @field_validator("file")
    @classmethod
    def _is_in_a_package(cls, path: str | None) -> str | None:
        if path is not None and (reason := reason_to_skip(path)):
            raise ValueError(f"an edit to {path} would test nothing: {reason}")
        return path

    def change(self, outer: "Form") -> Change:
        """Raises ValueError if the keys do not go together."""
        path, scope = self.file or outer.file, self.scope or outer.scope
        actions = [name for name in _ACTIONS if getattr(self, name) not in (None, False)]
        if path is None:
            raise ValueError("give `file`")
        python = path.endswith((".py", ".pyi"))
        if len(actions) != 1:
            raise ValueError("give exactly one of `replace`, `before`, `after` and `delete: true`")
        if self.find is None and (scope is None or self.through is not None):
            raise ValueError("give `find`" if self.through else "give `find`, `in` or both")
        if scope and not python:
            raise ValueError("`in` names a class or function, so it needs a Python file")
        for key in ("find", "through", "replace", "before", "after"):
            if (text := getattr(self, key)) is not None and not Code(text, python=python).tokens:
                raise ValueError(f"`{key}` holds no code, and comments do not count")
        text = self.replace or self.before or self.after or ""
        side: Literal["before", "after"] | None = "before" if self.before else "after" if self.after else None
        if side and self.through:
            raise ValueError(f"`through` goes with `replace` or `delete`, not with `{side}`")
        if self.fingerprint and (side or (self.find and not self.through)):
            raise ValueError("`fingerprint` is for replacing or deleting a range or a whole definition")
        return Change(path, python, scope, self.find, self.through, self.fingerprint, text, side)


class Edit(Form):
    name: str | None = None
    optional: bool = False
    one_of: list[Form] | None = Field(None, min_length=2)
    """The same edit for releases whose code differs. They inherit `file` and `in`."""

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.one_of and (own := self.model_fields_set & (set(Form.model_fields) - {"file", "scope"})):
            raise ValueError(f"`{min(own)}` belongs inside `one_of`")
        self.changes()
        return self

    @property
    def deletes(self) -> bool:
        return any(form.delete for form in self.one_of or [self])

    def changes(self) -> list[Change]:
        return [form.change(self) for form in self.one_of or [self]]


@dataclass(frozen=True)
class _Fit:
    path: str
    text: str | None
    """None when the file already has the edit."""


class EditFile(Value):
    edits: list[Edit] = Field(min_length=1)
    format: Literal["1"] = "1"

    @model_validator(mode="after")
    def _something_is_required(self) -> Self:
        if all(edit.optional for edit in self.edits):
            raise ValueError("every edit is optional, so a miss could go unnoticed; make one required")
        return self

    @property
    def paths(self) -> list[str]:
        return [change.path for edit in self.edits for change in edit.changes()]

    def apply(self, texts: Texts, findings: Findings) -> None:
        made, rewritten = [], 0
        for name, edit in self._named():
            if rewritten > _MOST_REWRITTEN:
                findings.problems.append(
                    f"The edits before {name} rewrote over {_MOST_REWRITTEN // MIB} MiB, counting each "
                    "one's whole file. Give so large a change as a diff."
                )
                return
            if findings.full:
                return
            try:
                fit = _fit(edit, texts, hinted=findings.wants_hints and not edit.optional)
            except Miss as miss:
                if edit.optional:
                    findings.skipped.append(f"Skipped the optional {name}: {_first_sentence(miss)}")
                else:
                    findings.problems.append(f"The required {name} does not fit {miss}")
                continue
            if fit.text is not None:
                texts[fit.path] = fit.text
                rewritten += len(fit.text)
                made.append((name, edit))
                findings.made.append(name)
            elif edit.optional:
                reason = "the code that it deletes is not there" if edit.deletes else "it is already made"
                findings.skipped.append(f"Skipped the optional {name}: {reason}.")
            else:
                findings.present.append(name)
        findings.problems += [
            f"Once made, {name} cannot be recognised, so it could be made twice. Its new text must "
            "occur once in its scope, and no later edit may change it. Narrow `in`, or quote more code."
            for name, edit in made
            if not _is_made(edit, texts)
        ]

    def take_back(self, texts: Texts, findings: Findings) -> bool:
        for name, edit in self._named():
            if not _is_made(edit, texts):
                if not edit.optional:
                    return False
                findings.skipped.append(f"The files lack the optional {name}.")
        findings.skipped += [
            f"The code that {name} deletes is not there: it was either deleted or rewritten."
            for name, edit in self._named()
            if edit.deletes and not edit.optional
        ]
        return True

    def _named(self) -> list[tuple[str, Edit]]:
        return [
            (f"edit {number} ({edit.name})" if edit.name else f"edit {number}", edit)
            for number, edit in enumerate(self.edits, 1)
        ]


def _fit(edit: Edit, texts: Texts, *, hinted: bool = False) -> _Fit:
    fits: list[tuple[Change, _Fit]] = []
    misses = []
    for change in edit.changes():
        try:
            fits.append((change, _Fit(change.path, edited(change, texts[change.path]))))
        except Miss as miss:
            misses.append(f"{change.place}: {miss.told(hinted=hinted)}")
    # Every form of a deletion that is meant for another release finds nothing to delete.
    telling = [fit for change, fit in fits if change.text or fit.text is not None]
    if len(telling) > 1:
        raise Miss(f"{telling[0].path}: {len(telling)} of its forms match, and exactly one must.")
    if not telling and misses:
        raise Miss("\nor ".join(misses))
    return telling[0] if telling else fits[0][1]


def _is_made(edit: Edit, texts: Texts) -> bool:
    try:
        return _fit(edit, texts).text is None
    except Miss:
        return False


def _first_sentence(miss: Miss) -> str:
    return re.split(r"(?<=\.)\s", str(miss), maxsplit=1)[0]
