"""Apply the patches to each arm's files, and say which patch a finding belongs to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from twinrun.errors import AlreadyApplied, PatchNotApplied
from twinrun.patches import Application, FileChange, Patch, Status, apply_patch, changed_code
from twinrun.patches.roots import FROM_ITS_NAME, possible_paths, rooted
from twinrun.records.results import Role, StackedPatch, TargetResult
from twinrun.runs.changes import own_patches, stack_of_after
from twinrun.runtimes.base import Build


@dataclass(frozen=True)
class Stacked:
    by_role: Mapping[Role, Sequence[FileChange]] = field(default_factory=dict)
    """What each arm's image needs."""
    changes: Sequence[FileChange] = ()
    """What after has beyond the patches that both arms get."""
    patches: Sequence[StackedPatch] = ()
    own: Mapping[str, Sequence[FileChange]] = field(default_factory=dict)
    """The changes of each patch that only after gets."""
    notes: Sequence[str] = ()

    def attributions(self, result: TargetResult) -> Iterator[str]:
        if len(self.patches) < 2:
            return
        suspects = []
        for name, changes in self.own.items():
            places = [(c.path, function) for c in changes for function in changed_code(c).functions]
            named = dict.fromkeys([*(function for _, function in places), *(c.path for c in changes)])
            if idle := [each for each in named if each in result.not_run]:
                yield f"{name}: These changes are not known to have run: {', '.join(idle)}."
            if any((hunk.path, hunk.function) in places for hunk in result.numerics.hunks):
                suspects.append(name)
        if suspects:
            yield (
                f"These patches change code that ran in {result.numerics.module or 'the model'} or while the "
                f"weights loaded: {', '.join(suspects)}. `twinrun bisect --patch` finds the one."
            )


def paths_to_read(*patches: Patch | None) -> tuple[str, ...]:
    return tuple(sorted({path for patch in patches if patch for path in possible_paths(patch)}))


def stacked(patch: Patch | None, shared: Patch | None, builds: Mapping[Role, Build]) -> Stacked:
    """`shared` goes on both arms."""
    if (stack := stack_of_after(patch, shared)) is None:
        return Stacked()
    stock, own = builds["after"], own_patches(stack, shared) if patch else []
    whole = _applied(stack, stock)
    names = {part.name for part in own}
    patches = [
        StackedPatch(
            name=part.name, subject=part.subject, status=found.status.value, both_arms=part.name not in names
        )
        for part, found in whole.patches
    ]
    try:
        _require_a_place(whole, stock)
        base, before = (_beneath(shared, build) for build in (stock, builds["before"]))
        changes = _between(base.changes, whole.changes)
        if patch and not changes:
            raise _nothing_changes(patches, whole, stock)
    except PatchNotApplied as error:
        error.patches = patches
        raise
    elsewhere = [f"In {builds['before'].name}: {each}" for each in before.skipped if each not in base.skipped]
    return Stacked(
        {"before": before.changes, "after": whole.changes},
        changes,
        patches,
        {part.name: found.changes for part, found in whole.patches if part.name in names},
        [*whole.skipped, *elsewhere],
    )


def _applied(patch: Patch, stock: Build) -> Application:
    patch = rooted(patch, stock.files)
    for part in patch.patches:
        if absent := sorted(set(part.packages) - set(stock.packages)):
            which = f"The patch {part.name}" if len(patch.patches) > 1 else "The patch"
            raise PatchNotApplied(
                f"{which} changes the package {absent[0]}, which {stock.name} does not have. {FROM_ITS_NAME}"
            )
    return apply_patch(patch, stock.files)


def _beneath(shared: Patch | None, stock: Build) -> Application:
    found = _applied(shared, stock) if shared else Application(Status.APPLIES, [], [], [])
    _require_a_place(found, stock, "What both arms get")
    return found


def _require_a_place(application: Application, stock: Build, what: str = "The patch") -> None:
    if any(found.status is Status.DRIFTED for _, found in application.patches):
        raise PatchNotApplied("\n".join([f"{what} does not apply to {stock.name}.", *application.problems]))


def _nothing_changes(patches: Sequence[StackedPatch], whole: Application, stock: Build) -> PatchNotApplied:
    if any(each.status == "already_applied" and not each.both_arms for each in patches):
        return AlreadyApplied(
            f"The patch changes nothing in {stock.name}: it is already applied. Give an image from before it."
        )
    said = f"The patch does not apply to {stock.name}.", "The patch changes nothing in the installed package."
    return PatchNotApplied("\n".join([*said, *whole.skipped]))


def _between(base: Sequence[FileChange], whole: Sequence[FileChange]) -> list[FileChange]:
    stock = {change.path: change.before for change in (*base, *whole)}
    old, new = (stock | {change.path: change.after for change in changes} for changes in (base, whole))
    return [FileChange(path, old[path], new[path]) for path in sorted(stock) if old[path] != new[path]]
