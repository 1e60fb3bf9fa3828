"""Ask again only while undecided, and hold the error rates over all the looks.

Every look spends a part of `alpha`, and the parts sum to no more than the whole, however the looks depend
on each other. Passes double between looks. When they run out or stop helping, spare questions are added.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from twinrun.records.deltas import Delta, Metric
from twinrun.records.samples import Side
from twinrun.records.verdicts import Verdict
from twinrun.statistics import likeness
from twinrun.statistics.looks import Look, look_at
from twinrun.statistics.pairs import Floats, Pairs, Passes, in_order
from twinrun.statistics.rule import Rule

_SIDES: tuple[Side, Side] = ("before", "after")
# Early looks are for clear cases. The last one keeps the rest of alpha, and so nearly all the power.
_EARLY_SHARE = 0.25
# An arm's remaining passes are asked for only if they would remove this share of the variance.
_WORTH_ASKING = 0.05
# Without bounds, a fault that no question met can be of any size. A pass says so, unless it had enough
# questions to miss a fault on this share of them no more often than this.
_RARE, _MISSED = 0.02, 0.025


@dataclass(frozen=True)
class Ask:
    pass_number: int
    added: range | None = None
    """A slice of the spare questions, to be asked in place of the suite's own."""


class Trial:
    """One suite's primary metric on two arms.

    With `turns`, `before` is asked until it has nothing more to do, then `after`, then `before` once more.
    Without, the arms alternate until neither has anything to do.

    Only `record` changes a trial, so the same calls of it give the same trial again.

    For a metric with a tolerance, spare questions are more of the suite's own kind. For a score they are
    another split, which can always show harm but has to earn the right to clear a patch.
    """

    def __init__(
        self,
        suite: str,
        metric: Metric,
        rule: Rule,
        *,
        questions: Sequence[str],
        spare: Sequence[str] = (),
        turns: bool,
    ) -> None:
        self._suite, self._metric, self._rule, self._turns = suite, metric, rule, turns
        self._questions = questions
        self._same_kind = metric.tolerance is not None
        self._max_passes = rule.max_passes if metric.tolerance is None else 1
        # A metric that needs only one pass spends the others' requests on added questions, and no more.
        affordable = rule.max_added if metric.tolerance is None else (rule.max_passes - 1) * len(questions)
        # Another split can show that there is a loss, but not how large it is on the task itself.
        self._spare = () if rule.accepts_a_loss_of(metric) else spare[: min(affordable, rule.max_added)]
        count = len(self._spare)
        self._slices = [part for part in (range(count // 2), range(count // 2, count)) if part]
        # The two sets of questions share alpha as they share the requests.
        added_share = min(count / max(count + len(questions) * self._max_passes, 1), 0.5)
        self._added_alpha = rule.alpha * added_share
        self._alpha_left = rule.alpha - self._added_alpha
        self._early_alpha = 0.0

        self._passes: dict[Side, list[Floats]] = {side: [] for side in _SIDES}
        self._added: dict[Side, list[Floats]] = {side: [] for side in _SIDES}
        self._passes_due: dict[Side, int] = dict.fromkeys(_SIDES, 1)
        self._slices_due: dict[Side, int] = dict.fromkeys(_SIDES, 0)
        self._banking = turns
        self._restarted = False
        self._look: Look | None = None
        self._added_look: Look | None = None

    def next(self, side: Side, start_cost: float = 0.0) -> Ask | None:
        """What to ask this arm now. `start_cost` is how many passes fit into the time of its start."""
        passes, slices = len(self._passes[side]), len(self._added[side])
        if passes < self._passes_due[side]:
            return Ask(passes + 1)
        if side == "before" and self._banking and self._metric.tolerance is not None:
            # It has one pass, so only the spare questions could call for a restart, and they may not.
            cheap = len(self._spare) <= start_cost / 2 * len(self._questions)
            return Ask(1, self._slices[slices]) if cheap and slices < len(self._slices) else None
        if side == "before" and self._banking:
            return Ask(passes + 1) if self._worth_banking(start_cost) else None
        return Ask(1, self._slices[slices]) if slices < self._slices_due[side] else None

    def record(self, side: Side, ask: Ask, scores: Mapping[str, float]) -> None:
        """A question whose request failed is absent from `scores`."""
        if ask.added is not None:
            self._added[side].append(in_order(scores, self._spare[ask.added.start : ask.added.stop]))
            self._look_at_added(side)
            return
        self._passes[side].append(in_order(scores, self._questions))
        owed = {arm: self._passes_due[arm] - len(self._passes[arm]) for arm in _SIDES}
        if owed[side] == 0 == max(owed.values()):
            self._banking = False
            self._look_at_passes()

    def deltas(self) -> list[Delta]:
        """As of the last look: on the suite's questions, and then on the added ones, if any were asked."""
        if self._look is None:
            return []
        own = self._look.delta(self._suite)
        if self._added_look is None:
            return [self._with_its_limit(own)]
        added = self._added_look.delta(f"{self._suite} (added questions)", added=True)
        if objection := self._objection(self._added_look, self._look):
            note = f"The added questions cannot clear the patch: {objection}. {own.note}"
            shown = {"informational": True, "note": "They could only have shown harm."}
            return [own.model_copy(update={"note": note}), added.model_copy(update=shown)]
        if added.verdict is Verdict.UNDECIDED:
            return [own, added]
        note = "These questions could not decide, so the added ones did."
        if self._same_kind:
            note = "These questions could not decide, so they are counted with the added ones."
        return [own.model_copy(update={"informational": True, "note": note}), self._with_its_limit(added)]

    def _with_its_limit(self, delta: Delta) -> Delta:
        unseen = 1 - _MISSED ** (1 / delta.n)
        cleared = delta.verdict in (Verdict.NO_HARM, Verdict.IMPROVED)
        if not cleared or self._metric.tolerance is None or unseen <= _RARE:
            return delta
        note = f"These {delta.n} questions can miss a fault that touches up to {unseen:.0%} of their kind."
        return delta.model_copy(update={"note": note})

    def _objection(self, added: Look, own: Look) -> str | None:
        """Why the added questions, which show no loss, say too little about the suite's own."""
        if self._same_kind or added.verdict is Verdict.REGRESSED:
            return None
        if not (added.bounded and own.bounded):
            return "this metric cannot show that they are as hard as the suite's own"
        if likeness.easier(added.pairs, own.pairs):
            there, here = (look.pairs.before.means[look.pairs.both].mean() for look in (added, own))
            return f"they are easier, for stock scores {there:.1%} on them and {here:.1%} on the suite's own"
        if own.gains.mean() <= -own.margin:
            return "the suite's own lost more than the margin"
        if not added.clears:
            return None
        if not likeness.as_hard(added.pairs, own.pairs):
            return "stock's scores do not show that they are as hard as the suite's own"
        share = likeness.sensitivity(added.pairs, own.pairs)
        if not added.with_margin(share * added.margin).clears:
            return f"they would show only about {share:.0%} of a loss on the suite's own"
        return None

    def _worth_banking(self, start_cost: float) -> bool:
        """Passes insure against a restart, so they may take about as long as one would."""
        banked = Passes(self._passes["before"])
        if banked.count >= self._max_passes or banked.count - 0.5 > start_cost:
            return False
        if not banked.answered.any() or self._too_low(banked):
            return False
        return banked.count == 1 or banked.noise() > 0

    def _too_low(self, before: Passes) -> bool:
        return before.too_low(self._metric, self._rule.margin_for(self._metric, before.mean))

    def _look_at_passes(self) -> None:
        pairs = Pairs(Passes(self._passes["before"]), Passes(self._passes["after"]), self._metric)
        if not pairs.both.any():
            return
        if self._look is None:
            self._early_alpha = self._alpha_left * _EARLY_SHARE / max(self._most_early_looks(pairs), 1)
        informational = self._too_low(pairs.before)
        again = () if informational else self._arms_to_ask_again(pairs)
        alpha = self._early_alpha if again else self._alpha_left
        self._alpha_left -= alpha
        self._look = look_at(pairs, self._rule, alpha)
        self._slices_due = dict.fromkeys(_SIDES, 0)
        if informational or self._look.verdict is not Verdict.UNDECIDED:
            return
        for side in again:
            self._passes_due[side] = min(2 * len(self._passes[side]), self._max_passes)
        self._restarted |= again == ("before",)
        # Added questions would only dilute failures that are by themselves enough to bar `no_harm`.
        if "after" not in again and pairs.missing < self._rule.margin * len(self._questions):
            first = min(len(self._slices), 1)
            # Taking turns, `after` does not come back, so it answers whatever `before` may yet be asked.
            self._slices_due["after"] = len(self._slices) if self._turns else first
            self._slices_due["before"] = 0 if again else first

    def _most_early_looks(self, pairs: Pairs) -> int:
        arms = (pairs.before, pairs.after) if self._turns else (pairs.after,)
        return sum(math.ceil(math.log2(self._max_passes / arm.count)) for arm in arms)

    def _arms_to_ask_again(self, pairs: Pairs) -> tuple[Side, ...]:
        before, after = (self._more_passes_help(arm, pairs) for arm in (pairs.before, pairs.after))
        if not self._turns:
            return _SIDES if before or after else ()
        if after and not self._restarted:
            return ("after",)
        return ("before",) if before else ()

    def _more_passes_help(self, arm: Passes, pairs: Pairs) -> bool:
        if arm.count >= self._max_passes:
            return False
        if arm.count == 1:
            return bool(pairs.gains.any() or not arm.answered.all())
        removable = arm.noise() * (1 / arm.count - 1 / self._max_passes)
        return removable > _WORTH_ASKING * float(pairs.gains.var()) or arm.failures_pass

    def _look_at_added(self, side: Side) -> None:
        slices = min(len(self._added[arm]) for arm in _SIDES)
        if self._look is None or slices < len(self._added[side]):
            return
        # Left out, a rare fault that the suite's own questions met would be cleared by others that missed it.
        own = 1 if self._same_kind else 0
        rows = (np.concatenate(self._passes[arm][:own] + self._added[arm][:slices]) for arm in _SIDES)
        before, after = (Passes([row]) for row in rows)
        pairs = Pairs(before, after, self._metric, missing_elsewhere=0 if own else self._look.pairs.missing)
        if not pairs.both.any():
            return
        last = slices == len(self._slices)
        alpha = self._added_alpha * (1 - _EARLY_SHARE if last else _EARLY_SHARE)
        self._added_look = look_at(pairs, self._rule, alpha)
        more = self._more_added_help(self._added_look, self._look)
        self._slices_due = dict.fromkeys(_SIDES, len(self._slices) if more else slices)

    def _more_added_help(self, added: Look, own: Look) -> bool:
        if self._same_kind or added.verdict is Verdict.REGRESSED:
            return added.verdict is Verdict.UNDECIDED
        if added.bounded and own.bounded and likeness.easier(added.pairs, own.pairs):
            return added.leans_to_a_loss
        return not added.clears or self._objection(added, own) is not None
