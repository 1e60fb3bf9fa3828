"""What the two arms' cases add up to.

Each rule of each check is a sign test over its cases. Only a test with enough differing cases can raise an
alarm at all, so those that have them share the budget. A strict rule needs no test: it is enough that stock
always keeps it and that after breaks it in two cases, on every try.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from pydantic import JsonValue
from scipy.special import bdtrc

from twinrun.records.deltas import Acceptance, Delta
from twinrun.records.samples import Sample
from twinrun.records.verdicts import Verdict
from twinrun.suites.checking import Checked
from twinrun.suites.offered import Kind
from twinrun.suites.serving.cases import Case, Check
from twinrun.suites.serving.options import ServingSpec
from twinrun.suites.serving.outcomes import Outcome
from twinrun.suites.serving.rules import GAUGES, RULES

# A doubt takes this many times less evidence than an alarm: 8 cases against none, where an alarm takes 11.
_DOUBT = 10
_FEWEST_FOR_A_TEST, _FEWEST_STRICT, _FEWEST_TO_NAME = 8, 2, 3
_EXAMPLE_CHARACTERS = 48
_WORST_FIRST = (Verdict.REGRESSED, Verdict.UNDECIDED, Verdict.IMPROVED)


def check_of(question: str) -> str:
    return question.partition("/")[0]


def skipped(samples: Iterable[Sample]) -> set[str]:
    return {check_of(sample.question) for sample in samples if Outcome.of(sample).skipped}


def suspicion(samples: Iterable[Sample]) -> str | None:
    """What no server does, whatever it supports."""
    for sample in samples:
        for rule in ("stuck", "own"):
            if not any(Outcome.of(sample).held.get(rule, [True])):
                return f"Some of after's requests {RULES[rule].broken}; the first is {sample.question}."
    return None


def figures(before: Sequence[Sample], after: Sequence[Sample]) -> dict[str, JsonValue]:
    """For each check and rule, the cases in which each arm keeps it."""
    rows: dict[tuple[str, str], dict[str, int]] = {}
    for side, samples in (("before", before), ("after", after)):
        for sample in samples:
            outcome = Outcome.of(sample)
            for rule in outcome.held:
                row = rows.setdefault((check_of(sample.question), rule), {"before": 0, "after": 0})
                row[side] += bool(outcome.keeps(rule))
    return {"kept": [{"check": check, "rule": rule, **row} for (check, rule), row in rows.items()]}


@dataclass(frozen=True)
class _Pair:
    question: str
    case: Case
    before: Outcome
    after: Outcome
    answer: str
    """After's."""

    @property
    def place(self) -> str:
        return ", ".join(filter(None, [self.case.part, self.before.where or self.case.where]))

    def reversed(self) -> "_Pair":
        return _Pair(self.question, self.case, self.after, self.before, "")

    def has(self, rule: str) -> bool:
        return all(rule in arm.held or rule in arm.gauges for arm in (self.before, self.after))

    def loses(self, rule: str) -> bool:
        if rule in GAUGES:
            return GAUGES[rule].worse(self.before.gauges[rule], self.after.gauges[rule])
        return bool(self.before.keeps(rule) and not self.after.keeps(rule))


class _Test:
    """One rule over the cases of one check."""

    def __init__(self, check: str, rule: str, pairs: Sequence[_Pair], accepted: Acceptance) -> None:
        self.check, self.rule, self.pairs, self._accepted = check, rule, pairs, accepted
        self.lost = [pair for pair in pairs if pair.loses(rule)]
        self.gained = sum(pair.reversed().loses(rule) for pair in pairs)
        self.kept = (
            sum(bool(p.before.keeps(rule)) for p in pairs) if rule in RULES else len(pairs) - self.gained
        )
        strict = rule in RULES and RULES[rule].strict
        acceptable = 0 if strict else int(accepted.loss_from(self.kept / len(pairs)) * len(pairs))
        self.beyond = max(len(self.lost) - acceptable, 0)
        self.least_chance = 0.5 ** (self.beyond + self.gained)
        self.chance = float(bdtrc(self.beyond - 1, self.beyond + self.gained, 0.5)) if self.beyond else 1.0

    def reversed(self) -> "_Test":
        return _Test(self.check, self.rule, [pair.reversed() for pair in self.pairs], self._accepted)

    def alarms(self, alpha: float) -> bool:
        # Cases that a team chose may be too few for a test, but do not all turn by rounding.
        all_turned = self.rule == "expected" and len(self.lost) == len(self.pairs) >= _FEWEST_TO_NAME
        return self.chance <= alpha or all_turned or len(self._proofs()) >= _FEWEST_STRICT

    def doubts(self, alpha: float) -> bool:
        steady = self.rule in RULES and self.kept >= 0.9 * len(self.pairs) and not self.gained
        half_lost = steady and 2 * len(self.lost) >= self.kept
        return self.chance <= alpha or bool(self._proofs()) or (half_lost and bool(self.beyond))

    def _proofs(self) -> list[_Pair]:
        if not (self.rule in RULES and RULES[self.rule].strict):
            return []
        proofs = []
        for place in {pair.place for pair in self.lost}:
            there = [pair for pair in self.pairs if pair.place == place]
            broken = [pair for pair in there if not any(pair.after.held[self.rule])]
            # Some releases refuse a request for what the model happened to write.
            throughout = self.rule != "taken" or self.check == "cases" or broken == there
            if throughout and all(all(pair.before.held[self.rule]) for pair in there):
                proofs += broken
        return proofs

    def sentence(self, arm: str = "after", other: str = "before") -> str:
        first, count, others = self.lost[0], len(self.pairs), len(self.pairs) - self.kept
        places = list(dict.fromkeys(pair.place for pair in self.lost))
        somewhere = all(places) and len(places) < len({pair.place for pair in self.pairs})
        where = f" ({'; '.join(places)})" if somewhere else ""
        broken = (GAUGES.get(self.rule) or RULES[self.rule]).broken
        said = f"{others + len(self.lost) - self.gained} of {arm}'s {count} requests {broken}"
        shown = first.after.finding or (first.answer and repr(first.answer[:_EXAMPLE_CHARACTERS]))
        example = f", with {shown}" if shown and self.check != "speculative" else ""
        return f"{said}{where}, against {others} of {other}'s. The first is {first.question}{example}"


class Comparison:
    def __init__(
        self,
        spec: ServingSpec,
        checks: Mapping[str, Check],
        cases: Mapping[str, Case],
        before: Sequence[Sample],
        after: Sequence[Sample],
        alike: bool,
    ) -> None:
        self._spec, self._checks = spec, checks
        self._pairs: dict[str, list[_Pair]] = {name: [] for name in checks}
        self._stocks: dict[str, list[Outcome]] = {name: [] for name in checks}
        afters = {sample.question: sample for sample in after if not sample.error}
        for was in (sample for sample in before if not sample.error):
            name, stocks = check_of(was.question), Outcome.of(was)
            self._stocks[name].append(stocks)
            # A server of another length gets other prompts, and one that gave no answer has none.
            if (now := afters.get(was.question)) and len({was.prompt, now.prompt} - {""}) < 2:
                calls = " ".join(str(call.get("function")) for call in now.tool_calls)
                answer = now.answer or calls or now.reasoning or ""
                pair = _Pair(was.question, cases[was.question], stocks, Outcome.of(now), answer)
                if alike or pair.before.keeps("taken") == pair.after.keeps("taken"):
                    self._pairs[name].append(pair)

    def checked(self, alpha: float, accepted: Acceptance) -> Checked:
        tests = [
            _Test(name, rule, fitting, accepted)
            for name, pairs in self._pairs.items()
            for rule in (*RULES, *GAUGES)
            if (fitting := [pair for pair in pairs if pair.has(rule)])
        ]
        to_alarm, to_doubt = (_shared(level, tests) for level in (alpha, _DOUBT * alpha))
        found: dict[str, list[tuple[Verdict, _Test]]] = {}
        named = []
        for test in tests:
            if test.alarms(to_alarm):
                found.setdefault(test.check, []).append((Verdict.REGRESSED, test))
            elif test.doubts(to_doubt):
                found.setdefault(test.check, []).append((Verdict.UNDECIDED, test))
            elif test.reversed().alarms(to_alarm):
                found.setdefault(test.check, []).append((Verdict.IMPROVED, test))
            elif test.lost and (
                test.rule == "expected" or len(test.lost) >= _FEWEST_TO_NAME + 3 * test.gained
            ):
                within = "noise" if test.beyond == len(test.lost) else "the acceptable loss and noise"
                named.append(f"Within {within}, in {self._title(test.check)}: {test.sentence()}.")
        worst = [
            min(each, key=lambda it: (_WORST_FIRST.index(it[0]), -len(it[1].lost))) for each in found.values()
        ]
        left = {name: self._left_out(name) for name in self._checks}
        left |= {name: "" for name in found if left[name] == self._title(name)}
        shown = [name for name in self._checks if name not in found and self._parts_that_can_show(name)]
        return Checked(
            deltas=[self._delta(*each) for each in worst],
            lost=[
                p.question for verdict, test in worst if verdict is not Verdict.IMPROVED for p in test.lost
            ],
            held=list(map(self._title, shown)),
            left_out={kind: left[name] for name, check in self._checks.items() if (kind := check.kind)},
            notes=[*self._acceptance(), *self._cases_unasked(), *named],
        )

    def _title(self, name: str) -> str:
        return str(self._checks[name].kind or "your cases")

    def _delta(self, verdict: Verdict, test: _Test) -> Delta:
        count, lost, mended = len(test.pairs), len(test.lost), verdict is Verdict.IMPROVED
        change, title = (test.gained - lost) / count, self._title(test.check)
        sentence = test.reversed().sentence("before", "after") if mended else test.sentence()
        return Delta(
            suite=self._spec.name,
            metric=test.check,
            primary=True,
            informational=self._spec.informational,
            before=test.kept / count,
            after=(test.kept + test.gained - lost) / count,
            delta=change,
            low=None,
            high=None,
            p_value=(test.reversed() if mended else test).chance,
            n=count,
            worse=lost,
            better=test.gained,
            verdict=verdict,
            finding=f"in {title}, {sentence}",
        )

    def _parts_that_can_show(self, name: str) -> set[str]:
        """Those in which stock keeps the case's rule so well that after's breaking it would be seen."""
        parts = set()
        for part, each in groupby(
            sorted(self._pairs[name], key=lambda p: p.case.part), lambda p: p.case.part
        ):
            pairs = list(each)
            rule = pairs[0].case.rule
            kept = [keeps for pair in pairs if (keeps := pair.before.keeps(rule)) is not None]
            flawless = bool(kept) and all(kept) and (RULES[rule].strict or name == "cases")
            if sum(kept) >= (min(_FEWEST_STRICT, len(pairs)) if flawless else _FEWEST_FOR_A_TEST):
                parts.add(part)
        return parts

    def _left_out(self, name: str) -> str:
        """Nothing, where stock does not offer it."""
        stocks, cases, title = self._stocks[name], self._checks[name].cases, self._title(name)
        if len(stocks) == len(cases) and all(stock.keeps("taken") is False for stock in stocks):
            return ""
        if any(stock.skipped for stock in stocks):
            return f"{title} (stock died of it)"
        if not (able := self._parts_that_can_show(name)):
            return title
        if self._checks[name].kind is Kind.LONG_CONTEXT:
            longer = max(stock.room for stock in stocks) > self._spec.context_tokens
            return f"prompts of over {self._spec.context_tokens:,} tokens" if longer else ""
        parts = [part for part in dict.fromkeys(case.part for case in cases) if part not in able]
        return f"{title} ({', '.join(parts)})" if parts else ""

    def _acceptance(self) -> Iterator[str]:
        if pairs := [pair for pair in self._pairs.get("speculative", ()) if pair.has("acceptance")]:
            before = fmean(pair.before.gauges["acceptance"][0] for pair in pairs)
            after = fmean(pair.after.gauges["acceptance"][0] for pair in pairs)
            yield f"By /metrics, the drafts' acceptance rate is {before:.0%} before and {after:.0%} after."

    def _cases_unasked(self) -> Iterator[str]:
        stocks = self._stocks.get("cases", [])
        if failed := [stock.finding for stock in stocks if stock.finding]:
            yield f"Stock does not answer {len(failed)} of your {len(stocks)} cases. The first: {failed[0]}"
        if missed := sum(stock.keeps("expected") is False for stock in stocks):
            yield f"Stock lacks the expected answer in {missed} of your {len(stocks)} cases."


def _shared(alpha: float, tests: Sequence[_Test]) -> float:
    return alpha / max(sum(test.least_chance <= alpha for test in tests), 1)
