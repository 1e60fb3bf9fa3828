"""What the pages call a verdict and a finding. Each tone has a shape of its own, besides its colour."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from twinrun.records.results import RunResult, RunSummary, TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.reports import titles
from twinrun.reports.phrases import duration as duration
from twinrun_service.nightly.findings import Finding

Tone = Literal["good", "bad", "unsure", "note", "same", "idle", "busy"]


@dataclass(frozen=True)
class Badge:
    tone: Tone
    label: str


FINDINGS: dict[Finding | None, Badge] = {
    # The worst first.
    "regressed": Badge("bad", "Regressed"),
    "drifted": Badge("note", "Patch drifted"),
    "unconfirmed": Badge("unsure", "Not confirmed"),
    "unknown": Badge("unsure", "Not known"),
    None: Badge("busy", "Under way"),
    "already_applied": Badge("note", "Already applied"),
    "no_longer_fails": Badge("note", "No longer fails"),
    "still_needed": Badge("good", "Still needed"),
    "held": Badge("good", "Held"),
    "unchanged": Badge("same", "Same image"),
}
CHANGES = {
    "lost": Badge("bad", "Lost"),
    "gained": Badge("good", "Gained"),
    "unstable": Badge("unsure", "Flips anyway"),
}
INFORMATIONAL = Badge("idle", "Decides nothing")
NOT_CHECKED = Badge("idle", "Not checked")
SET_ASIDE = Badge("unsure", "Set aside")
NUMERICS = {
    "identical": Badge("good", "Identical"),
    "rounding": Badge("good", "Rounding"),
    "diverged": Badge("note", "Diverged"),
    "not_checked": NOT_CHECKED,
}

_TONES: dict[int, Tone] = {0: "good", 1: "bad", 3: "unsure"}
_SENTENCES = {
    Verdict.BROKE: "{change} breaks {where}.",
    Verdict.STILL_BROKEN: "{change} leaves {where} broken.",
    Verdict.REGRESSED: "{change} makes {where} worse, beyond noise.",
    Verdict.ERROR: "Nothing was learned about {where}.",
    Verdict.NOT_REPRODUCED: "The expected failure did not show on {where}.",
    Verdict.UNDECIDED: "There is not enough evidence on {where} to decide.",
    Verdict.FIXED: "{change} fixes {where}.",
    Verdict.IMPROVED: "{change} makes {where} better, beyond noise.",
    Verdict.NO_HARM: "{change} does no harm to {where}, within the margin.",
}
_BY_THE_REPLAY = "{change} does no harm to {where}, going by the replay."
_BY_CHECKS = "{change} breaks no check on {where}. Accuracy was not measured."
_DIVERGED = "{change} makes {where} compute something else. Whether that does harm is undecided."
_WITHOUT_A_VERDICT = {
    "queued": "This run is waiting for a worker.",
    "running": "This run is under way.",
    "cancelled": "This run was cancelled, and has no verdict.",
}


def verdict_badge(verdict: Verdict) -> Badge:
    return Badge(_TONES[verdict.exit_code], label(verdict))


def run_badge(run: RunSummary) -> Badge:
    if run.verdict:
        return verdict_badge(run.verdict)
    return Badge("busy" if run.status == "running" else "idle", label(run.status))


def sentence(run: RunResult) -> str:
    if run.verdict is None:
        return _WITHOUT_A_VERDICT[run.status]
    deciding = [target for target in run.targets if target.verdict is run.verdict]
    if not deciding:
        return "This run ended in an error."
    where = _subject(deciding[0]) if len(deciding) == 1 else f"{len(deciding)} targets"
    change = "The patch" if run.patch and all(map(_served_alike, deciding)) else "The change"
    return _said_of(deciding).format(change="Running stock again" if run.null else change, where=where)


def _said_of(targets: list[TargetResult]) -> str:
    """They have one verdict."""
    verdict = targets[0].verdict
    if any(target.took_the_short_way for target in targets):
        return _BY_THE_REPLAY
    if any(target.rests_on == "checks" for target in targets):
        return _BY_CHECKS
    if verdict is Verdict.UNDECIDED and all(target.numerics.finding == "diverged" for target in targets):
        return _DIVERGED
    return _SENTENCES[verdict]


def label(word: str) -> str:
    return word.replace("_", " ").capitalize()


def image(reference: str) -> str:
    return titles.abridged(reference)


def moment(when: datetime) -> str:
    return f"{when.day} {when:%b %Y, %H:%M} UTC"


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def _subject(target: TargetResult) -> str:
    return titles.model_name(target.arms.after.model) or f"the target {target.name}"


def _served_alike(target: TargetResult) -> bool:
    before, after = (
        arm.model_dump(include={"base_digest", "model", "revision", "args", "env"})
        for arm in (target.arms.before, target.arms.after)
    )
    return before == after
