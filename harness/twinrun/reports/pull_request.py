"""What a pull request is told about a commit: a status for each run, and one comment on them all."""

from collections.abc import Sequence
from dataclasses import dataclass

from twinrun.github.conversation import State
from twinrun.records.results import RunResult, Status
from twinrun.records.verdicts import Verdict, overall
from twinrun.reports import phrases
from twinrun.reports.markdown import headline, module_of
from twinrun.reports.markup import MAX_COMMENT, code, folded, join, link, passage

_STATES: dict[int, State] = {0: "success", 1: "failure", 3: "error"}


@dataclass(frozen=True)
class Outcome:
    """One run, from before it is accepted."""

    name: str | None
    commit: str
    status: Status = "running"
    url: str | None = None
    run: RunResult | None = None
    """Once it has a verdict. One that is finished without was refused."""
    report: str = ""
    """That run's own comment."""
    problem: str = ""

    @property
    def context(self) -> str:
        return f"twinrun/{self.name}" if self.name else "twinrun"

    @property
    def verdict(self) -> Verdict | None:
        return ((self.run and self.run.verdict) or Verdict.ERROR) if self.status == "finished" else None

    @property
    def word(self) -> str:
        return self.verdict or ("cancelled" if self.status == "cancelled" else "running")

    @property
    def module(self) -> str | None:
        return module_of(self.run) if self.run else None

    @property
    def state(self) -> State:
        """Nothing but a pass is a success."""
        return "pending" if self.word == "running" else _STATES[(self.verdict or Verdict.ERROR).exit_code]

    @property
    def description(self) -> str:
        return f"{self.word}, first differing in {self.module}" if self.module else str(self.word)


def comment(outcomes: Sequence[Outcome], not_asked: Sequence[str] = (), notice: str = "") -> str:
    """`not_asked` are the targets that have no run on this commit."""
    if not outcomes:
        return join(["## twinrun: nothing was started", passage(notice)])
    foot = [f"This is about commit `{outcomes[0].commit}` only.", passage(notice)]
    if len(outcomes) == 1 and not not_asked:
        [only] = outcomes
        more = link("Details", only.url) if only.url and link("", only.url)[1:] not in only.report else ""
        return join([only.report or f"## twinrun: `{only.word}`", passage(only.problem), more, *foot])
    part = f", on {len(outcomes)} of {len(outcomes) + len(not_asked)} targets" if not_asked else ""
    lines = [*map(_line, outcomes), *(f"- {code(name)}: not asked" for name in not_asked)]
    head = [f"## twinrun: {_leading(outcomes)}{part}", "\n".join(lines)]
    # The worst come first, should there be no room for all.
    for each in sorted(outcomes, key=lambda each: list(Verdict).index(each.verdict or Verdict.ERROR)):
        if text := each.report or passage(each.problem):
            details = folded(f"{each.name}: {each.word}", [text])
            fits = len(join([*head, details, *foot])) <= MAX_COMMENT
            head.append(
                details if fits else f"There is no room here for the report on {code(each.name or '')}."
            )
    return join([*head, *foot])


def stale(outcomes: Sequence[Outcome], head: str, notice: str = "") -> str:
    """The reports are left out, so that nobody takes them for the new commit's."""
    said = (
        f"There has been a push since these runs on commit `{phrases.short(outcomes[0].commit)}`. "
        f"They say nothing about the head, `{phrases.short(head)}`."
    )
    return join(["## twinrun: `stale`", said, "\n".join(map(_line, outcomes)), passage(notice)])


def _leading(outcomes: Sequence[Outcome]) -> str:
    """Harm is said at once, and a pass only when every run has passed."""
    worst = overall(each.verdict for each in outcomes if each.verdict)
    for word in ("running", "cancelled"):
        if worst.exit_code != 1 and any(each.word == word for each in outcomes):
            return f"`{word}`"
    return headline(worst, next((o.module for o in outcomes if o.verdict == worst and o.module), None))


def _line(outcome: Outcome) -> str:
    named = f"{code(outcome.name)}: " if outcome.name else ""
    more = f" ({link('details', outcome.url)})" if outcome.url else ""
    return f"- {named}{headline(outcome.word, outcome.module)}{more}"
