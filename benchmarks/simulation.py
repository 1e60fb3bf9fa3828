"""How often twinrun and its peers raise an alarm, on simulated answers whose truth is known.

Run it with `python -m benchmarks.simulation`. docs/statistics.md describes the model and holds the figures.
"""

import argparse
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks.peer_rules import PEER_RULES, Scores
from twinrun.deltas import Metric
from twinrun.samples import Side
from twinrun.statistics import Rule, Trial
from twinrun.verdicts import Verdict, overall

ACCURACY = 0.89
QUESTIONS = [f"test/{index}" for index in range(1319)]
# GSM8K's training split, less five shots.
SPARE = [f"train/{index}" for index in range(7468)]
RULE = Rule()
SIDES: tuple[Side, Side] = ("before", "after")


@dataclass(frozen=True)
class Truth:
    name: str
    settled: float = 0.0
    """The share of borderline questions whose coin each arm tosses once and for all."""
    random_loss: float = 0.0
    fixed_loss: float = 0.0


@dataclass(frozen=True)
class Setting:
    name: str
    flips: float = 0.04
    start_cost: float | None = None
    """None when both arms are up at once."""
    spare: bool = False
    tests: int = 1
    effort: float = 0.2
    """Its share of `--trials`."""


SAME = Truth("no change")
REROLLED = Truth("re-rolled for good", settled=1.0)
HALF_REROLLED = Truth("half re-rolled, half flipping", settled=0.5)
RANDOM_POINT = Truth("1 point lost at random", random_loss=0.01)
FIXED_POINT = Truth("1 point lost on fixed questions", fixed_loss=0.01)
FIXED_MORE = Truth("1.25 points lost on fixed questions", fixed_loss=0.0125)
TRUTHS = (SAME, REROLLED, HALF_REROLLED, RANDOM_POINT, FIXED_POINT, FIXED_MORE)

ONE_TEST = Setting("One test, 4% flips", effort=1.0)
SETTINGS = (
    ONE_TEST,
    Setting("Taking turns, a start costs 20 passes", start_cost=20),
    Setting("Taking turns, a start costs 2 passes", start_cost=2),
    Setting("With added questions", spare=True),
    Setting("Taking turns at 20 passes a start, with added questions", start_cost=20, spare=True),
    Setting("Four tests share the budget", tests=4),
    Setting("1% flips", flips=0.01),
    Setting("13% flips", flips=0.13),
)

GOALS = (
    (SAME, Verdict.REGRESSED, "at most", 0.012),
    (REROLLED, Verdict.REGRESSED, "at most", 0.012),
    (SAME, Verdict.NO_HARM, "at least", 0.95),
    (RANDOM_POINT, Verdict.NO_HARM, "at most", 0.05),
    (FIXED_POINT, Verdict.NO_HARM, "at most", 0.05),
    (FIXED_MORE, Verdict.REGRESSED, "at least", 0.90),
    (FIXED_POINT, Verdict.REGRESSED, "at least", 0.80),
)


@dataclass
class Tally:
    trials: int
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    alarms: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By peer rule and by how many passes it was given."""
    passes: float = 0.0
    restarts: int = 0
    added: int = 0

    def rate(self, verdict: Verdict) -> float:
        return self.verdicts[verdict] / self.trials


def draw(random: np.random.Generator, truth: Truth, flips: float, passes: int, n: int) -> dict[Side, Scores]:
    """Each arm's right and wrong answers, a row a pass. A borderline question is a fair coin."""
    kind = random.random(n)
    borderline, sure = kind < 2 * flips, kind > 1 - (ACCURACY - flips)
    settled = kind < 2 * flips * truth.settled
    right = {}
    for side in SIDES:
        coins = random.integers(2, size=(passes, n), dtype=np.bool_)
        right[side] = sure | borderline & np.where(settled, coins[0], coins)
    right["after"] &= ~(sure & (random.random(n) < truth.fixed_loss / (ACCURACY - flips)))
    right["after"] &= random.random((passes, n)) >= truth.random_loss / ACCURACY
    return {side: right[side].astype(np.float64) for side in SIDES}


class Comparison:
    """One suite on two simulated arms, asked as a run asks real ones."""

    def __init__(self, random: np.random.Generator, truth: Truth, setting: Setting) -> None:
        self._own = draw(random, truth, setting.flips, RULE.max_passes, len(QUESTIONS))
        spare = SPARE if setting.spare else []
        self._spare = draw(random, truth, setting.flips, 1, len(spare))
        self._start_cost = setting.start_cost or 0.0
        self._trial = Trial(
            "gsm8k",
            Metric(name="exact_match", primary=True),
            RULE.shared(setting.tests),
            questions=QUESTIONS,
            spare=spare,
            turns=setting.start_cost is not None,
        )
        self.passes: dict[Side, int] = dict.fromkeys(SIDES, 0)
        self.added = self.restarted = False
        if setting.start_cost is None:
            while self._take_turn("before") | self._take_turn("after"):
                pass
        else:
            self._take_turn("before")
            self._take_turn("after")
            self.restarted = self._take_turn("before")
        self.verdict = overall(delta.verdict for delta in self._trial.deltas() if delta.decides)

    def peer_alarms(self) -> set[tuple[str, str]]:
        alarms = set()
        budgets = {"one": dict.fromkeys(SIDES, 1), "same": self.passes}
        for budget, passes in budgets.items():
            before, after = (self._own[side][: passes[side]].mean(axis=0) for side in SIDES)
            alarms |= {(name, budget) for name, rule in PEER_RULES.items() if rule(before, after)}
        return alarms

    def _take_turn(self, side: Side) -> bool:
        asked = False
        while ask := self._trial.next(side, self._start_cost):
            asked = True
            if ask.added is None:
                self.passes[side] = ask.pass_number
                names, scores = QUESTIONS, self._own[side][ask.pass_number - 1]
            else:
                self.added = True
                part = slice(ask.added.start, ask.added.stop)
                names, scores = SPARE[part], self._spare[side][0, part]
            self._trial.record(side, ask, dict(zip(names, scores.tolist(), strict=True)))
        return asked


def simulate(setting: Setting, truth: Truth, trials: int, seed: int) -> Tally:
    """Of several tests, a loss strikes only one, while a harmless change touches them all."""
    random = np.random.default_rng([seed, zlib.crc32(f"{setting.name}/{truth.name}".encode())])
    others = SAME if truth.fixed_loss or truth.random_loss else truth
    tally = Tally(trials)
    for _ in range(trials):
        run = [Comparison(random, each, setting) for each in (truth, *[others] * (setting.tests - 1))]
        tally.verdicts[overall(test.verdict for test in run)] += 1
        tally.alarms.update(set().union(*(test.peer_alarms() for test in run)))
        tally.passes += sum(sum(test.passes.values()) for test in run) / (2 * len(run))
        tally.restarts += any(test.restarted for test in run)
        tally.added += any(test.added for test in run)
    return tally


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")
    print(flush=True)


def _figures(setting: Setting, tally: Tally) -> dict[str, str]:
    def percent(count: int) -> str:
        return f"{100 * count / tally.trials:.1f}"

    verdicts = (Verdict.REGRESSED, Verdict.NO_HARM, Verdict.IMPROVED, Verdict.UNDECIDED)
    figures = {f"`{verdict}`": percent(tally.verdicts[verdict]) for verdict in verdicts}
    figures["Passes"] = f"{tally.passes / tally.trials:.1f}"
    if setting.start_cost is not None:
        figures["Restart"] = percent(tally.restarts)
    if setting.spare:
        figures["Added"] = percent(tally.added)
    for name in PEER_RULES:
        figures[name] = f"{percent(tally.alarms[name, 'one'])} / {percent(tally.alarms[name, 'same'])}"
    return figures


def _print_goals(tallies: dict[Truth, Tally]) -> bool:
    rows, all_met = [], True
    for truth, verdict, bound, goal in GOALS:
        rate = tallies[truth].rate(verdict)
        met = rate <= goal if bound == "at most" else rate >= goal
        all_met &= met
        error = (rate * (1 - rate) / tallies[truth].trials) ** 0.5
        measured = f"{100 * rate:.1f} ± {100 * error:.1f}"
        rows.append([truth.name, f"`{verdict}` {bound} {100 * goal:g}", measured, "met" if met else "MISSED"])
    print("### Goals for one test\n")
    print_table(["Truth", "Goal", "Measured", "Result"], rows)
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2500, help="for each truth in the first table")
    parser.add_argument("--seed", type=int, default=1319)
    options = parser.parse_args()
    if options.trials < 1 or options.seed < 0:
        parser.error("--trials must be positive, and --seed not negative")
    print("Percent of trials. A peer's alarms are given for one pass / for as many passes as twinrun took.\n")
    tallies = {}
    for setting in SETTINGS:
        trials = max(round(options.trials * setting.effort), 1)
        tallies[setting] = {truth: simulate(setting, truth, trials, options.seed) for truth in TRUTHS}
        rows = [{"Truth": truth.name, **_figures(setting, t)} for truth, t in tallies[setting].items()]
        print(f"### {setting.name} ({trials:,} trials a row)\n")
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    return 0 if _print_goals(tallies[ONE_TEST]) else 1


if __name__ == "__main__":
    sys.exit(main())
