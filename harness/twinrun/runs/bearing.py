"""What the comparison of modules means for a verdict: the short way to a pass, or none at all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from twinrun import server_args
from twinrun.patches import FileChange, changed_code
from twinrun.records.numerics import NOT_ASKED, Hunk, Numerics
from twinrun.records.results import PatchedFile
from twinrun.runs.acceptance import only_checkpoints_differ
from twinrun.runs.baselines import SIDES
from twinrun.runs.preparation import Prepared, PreparedArm
from twinrun.suites.inside import Dissection, Mark

_HUNK_LINES, _MOST_HUNKS = 6, 20
_NAMED = 5


@dataclass(frozen=True)
class Bearing:
    numerics: Numerics = NOT_ASKED
    short_way: bool = False
    """One pass of the other suites is enough, unless it shows harm."""
    bars_a_pass: bool = False
    why_long: str | None = None
    """Why arms that compute the same still need their interval."""
    unrecorded: bool = False
    likely_to_settle: bool = False
    """After is still to be replayed, and either finding would then leave no further pass to ask."""


def can_bear(prepared: Prepared) -> bool:
    """Whether a finding can change this target's verdict, and is not just shown."""
    return bool(prepared.changes) or prepared.of_one_pull_request or _choose_other_kernels(prepared)


def bearing(
    prepared: Prepared, found: Dissection, files: Callable[[], Sequence[PatchedFile]], *, allowed: bool
) -> Bearing:
    """`files` gives after's. `allowed` is whether the user's settings leave the short way open."""
    numerics, target = found.numerics, prepared.plan.target
    if numerics.ranking and only_checkpoints_differ(prepared):
        first = ", ".join(f"{module.name} ({module.added:.1%})" for module in numerics.ranking[:_NAMED])
        reason = (
            f"{len(numerics.ranking)} modules differ beyond rounding. "
            f"These add the most error to the residual stream: {first}."
        )
        return Bearing(numerics.model_copy(update={"reason": reason}))
    numerics = numerics.model_copy(update={"ranking": []})
    if numerics.finding == "diverged":
        hunks = list(_hunks(prepared.changes, found))[:_MOST_HUNKS]
        related = prepared.of_one_pull_request or (bool(prepared.changes) and _of_one_origin(prepared))
        return Bearing(
            numerics.model_copy(update={"hunks": hunks}), bars_a_pass=related and not target.accept_change
        )
    allowed &= not any(spec.model_fields_set & {"margin", "tolerance"} for spec in target.suites)
    allowed &= can_bear(prepared) and _alike_but_for_kernels(prepared)
    if numerics.finding == "not_checked":
        likely = (
            allowed and found.awaited and not target.accept_change and _looks_inside(prepared.changes, found)
        )
        return Bearing(numerics, unrecorded=found.unrecorded and can_bear(prepared), likely_to_settle=likely)
    if not allowed:
        return Bearing(numerics)
    why = found.gap or next(_beyond_the_replay(prepared.changes, found, files()), None)
    return Bearing(numerics, short_way=why is None, why_long=why)


def _of_one_origin(prepared: Prepared) -> bool:
    """Whether the arms have the same image, the patch aside, and the same checkpoint."""
    before, after = prepared.arms["before"], prepared.arms["after"]
    named_alike = before.plan.image == after.plan.image and _revisions(before) == _revisions(after)
    return named_alike or prepared.differ_by_patch_alone


def _alike_but_for_kernels(prepared: Prepared) -> bool:
    plans = (prepared.arms[role].plan for role in SIDES)
    before, after = (server_args.without_kernels(plan.args, plan.env) for plan in plans)
    return _of_one_origin(prepared) and before == after


def _choose_other_kernels(prepared: Prepared) -> bool:
    before, after = (prepared.arms[role].plan for role in SIDES)
    return _alike_but_for_kernels(prepared) and (before.args, before.env) != (after.args, after.env)


def _revisions(arm: PreparedArm) -> list[str | None]:
    return [each.revision for each in (arm.checkpoint, *arm.companions.values()) if each]


def _looks_inside(changes: Sequence[FileChange], stocks: Dissection) -> bool:
    """Whether stock, which ran the old functions, gives no sign that the changes lie beyond the replay."""
    codes = [(change.path, changed_code(change)) for change in changes]
    outside = any((path, name) in stocks.elsewhere for path, code in codes for name in code.functions)
    return not (stocks.gap or outside or any(code.beyond_functions for _, code in codes))


def _beyond_the_replay(
    changes: Sequence[FileChange], found: Dissection, files: Sequence[PatchedFile]
) -> Iterator[str]:
    for change in changes:
        if changed_code(change).beyond_functions:
            yield f"{change.path} is changed outside its functions"
    for mark, line in (each for change in changes for each in _marks(change)):
        place = f"line {line} in {mark[1].partition(':')[0]}"
        if mark in found.elsewhere:
            yield f"{place} runs outside the model"
        elif mark not in found.loading and mark not in found.in_modules:
            yield f"{place} ran neither while the weights loaded nor in the replay's forward passes"
    for function in (function for file in files for function in file.functions):
        if not function.ran or function.lines_not_run:
            yield f"outside the replay, the server did not run all the changes of {function.name}"


def _marks(change: FileChange) -> Iterator[tuple[Mark, int]]:
    for name, lines in changed_code(change).lines.items():
        yield from (((change.path, f"{name}:{line}"), line) for line in lines)


def _hunks(changes: Sequence[FileChange], found: Dissection) -> Iterator[Hunk]:
    for loading in (False, True):
        for change in changes:
            source = (change.after or b"").decode(errors="replace").splitlines()
            for mark, line in _marks(change):
                inside = found.numerics.module in found.in_modules.get(mark, ())
                if (mark in found.loading and not inside) if loading else inside:
                    text = "\n".join(source[line - 1 : line - 1 + _HUNK_LINES])
                    function = mark[1].partition(":")[0]
                    yield Hunk(path=change.path, function=function, line=line, text=text, loading=loading)
