"""How often twinrun and its peers raise an alarm, on simulated answers whose truth is known.

Run it with `python -m benchmarks.simulation`. docs/statistics.md describes the model and holds the figures.
"""

import argparse
import sys
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from benchmarks.peer_rules import PEER_RULES, Scores
from twinrun.records.deltas import Metric
from twinrun.records.samples import Side
from twinrun.records.verdicts import Verdict, overall
from twinrun.statistics import Rule, Trial

ACCURACY = 0.89
QUESTIONS = [f"test/{index}" for index in range(1319)]
# GSM8K's training split, less five shots.
SPARE = [f"train/{index}" for index in range(7468)]
RULE = Rule()
SIDES: tuple[Side, Side] = ("before", "after")


@dataclass(frozen=True)
class Truth:
    name: str
    fixed_loss: float = 0.0
    """The share of all questions that were always right and become always wrong."""


@dataclass(frozen=True)
class Setting:
    name: str
    flips: float = 0.04
    """The share of answers that differ between one pass of each arm."""
    settled: float = 0.0
    """The share of borderline questions whose coin each arm tosses once and for all."""
    seeded: float = 0.0
    """The share of questions with a coin that both arms share, and that each pass's seed tosses anew."""
    accuracy: float = ACCURACY
    spare_accuracy: float | None = ACCURACY
    """None when there are no spare questions."""
    memorised: float = 0.0
    """The share of spare questions whose answer, right or wrong, nothing changes."""
    start_cost: float | None = 20
    """In passes. None when both arms are up at once."""
    tests: int = 1
    rule: Rule = RULE

    @property
    def sensitivity(self) -> float:
        """Of the spare questions. Difficulty is normal, and noise and faults act at the threshold."""
        own, spare = special.ndtri([self.accuracy, self.spare_accuracy or self.accuracy])
        return float(np.exp((own**2 - spare**2) / 2)) * (1 - self.memorised)


SAME = Truth("none")
FIXED_POINT = Truth("1 point", fixed_loss=0.01)
FIXED_MORE = Truth("2 points", fixed_loss=0.02)

ONE_TEST = Setting("4% flip between passes, no added questions", spare_accuracy=None, start_cost=None)
FOR_GOOD = Setting("4% differ for good", settled=1)
EASIER = replace(FOR_GOOD, name="4% for good, training split at 98%", spare_accuracy=0.98)
MEMORISED = replace(FOR_GOOD, name="4% for good, training split at 89% but half memorised", memorised=0.5)
SAMPLED = Setting(
    "sampled: 10% differ in a pass, 2% for good",
    flips=0.1,
    settled=0.2,
    seeded=0.1,
    accuracy=0.8,
    spare_accuracy=0.8,
)
SETTINGS = (
    Setting("4% flip between passes"),
    ONE_TEST,
    replace(FOR_GOOD, name="2% differ for good", flips=0.02),
    FOR_GOOD,
    replace(FOR_GOOD, name="6% differ for good", flips=0.06),
    SAMPLED,
    EASIER,
    replace(FOR_GOOD, name="4% for good, training split at 91%", spare_accuracy=0.91),
    MEMORISED,
    Setting(
        "5% flip, test split at 40.5% and training split at 50.9%",
        flips=0.05,
        accuracy=0.405,
        spare_accuracy=0.509,
    ),
    replace(FOR_GOOD, name="4% for good, as one of four tasks", tests=4),
)
# With one pass twinrun sees at most the answers that the peers see.
EQUAL_ANSWERS = (
    replace(FOR_GOOD, name="2,638 answers", spare_accuracy=None, rule=Rule(max_passes=1)),
    replace(FOR_GOOD, name="17,574 answers", rule=Rule(max_passes=1)),
)
# Each truth's share of `--trials`.
EFFORTS = {SAME: 1.0, FIXED_POINT: 1.0, FIXED_MORE: 0.2}
MOST_CLEARED = 0.025


@dataclass
class Tally:
    trials: int
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    alarms: Counter[str] = field(default_factory=Counter)
    answers: int = 0

    def rate(self, verdict: Verdict) -> float:
        return self.verdicts[verdict] / self.trials

    @property
    def cleared(self) -> float:
        return self.rate(Verdict.NO_HARM) + self.rate(Verdict.IMPROVED)


def draw(
    random: np.random.Generator, truth: Truth, flips: float, passes: int, n: int, setting: Setting = ONE_TEST
) -> dict[Side, Scores]:
    """Each arm's right and wrong answers, a row a pass. A borderline question is a fair coin."""
    kind, surely_right = random.random(n), setting.accuracy - flips - setting.seeded / 2
    borderline, sure = kind < 2 * flips, kind > 1 - surely_right
    settled, seeded = kind < 2 * flips * setting.settled, ~borderline & (kind < 2 * flips + setting.seeded)
    on_both = sure | seeded & random.integers(2, size=(passes, n), dtype=np.bool_)
    right = {}
    for side in SIDES:
        coins = random.integers(2, size=(passes, n), dtype=np.bool_)
        right[side] = on_both | borderline & np.where(settled, coins[0], coins)
    right["after"] &= ~(sure & (random.random(n) < truth.fixed_loss / surely_right))
    return {side: right[side].astype(np.float64) for side in SIDES}


class Comparison:
    """One suite on two simulated arms, asked as a run asks real ones."""

    def __init__(self, random: np.random.Generator, truth: Truth, setting: Setting) -> None:
        self._own = draw(random, truth, setting.flips, setting.rule.max_passes, len(QUESTIONS), setting)
        spare, share = SPARE if setting.spare_accuracy else [], setting.sensitivity
        split = replace(setting, accuracy=setting.spare_accuracy or setting.accuracy)
        felt = replace(truth, fixed_loss=share * truth.fixed_loss)
        self._spare = draw(random, felt, share * setting.flips, 1, len(spare), split)
        self._start_cost = setting.start_cost or 0.0
        self._trial = Trial(
            "gsm8k",
            Metric(name="exact_match", primary=True),
            setting.rule.shared(setting.tests),
            questions=QUESTIONS,
            spare=spare,
            turns=setting.start_cost is not None,
        )
        self.answers = 0
        while self._take_turn("before") | self._take_turn("after"):
            pass
        self.verdict = overall(delta.verdict for delta in self._trial.deltas() if delta.decides)

    def peer_alarms(self) -> list[str]:
        """On one pass of every question, the spare ones too."""
        before, after = (np.concatenate([self._own[side][0], self._spare[side][0]]) for side in SIDES)
        return [name for name, rule in PEER_RULES.items() if rule(before, after)]

    def _take_turn(self, side: Side) -> bool:
        so_far = self.answers
        while ask := self._trial.next(side, self._start_cost):
            if ask.added is None:
                names, scores = QUESTIONS, self._own[side][ask.pass_number - 1]
            else:
                part = slice(ask.added.start, ask.added.stop)
                names, scores = SPARE[part], self._spare[side][0, part]
            self.answers += len(names)
            self._trial.record(side, ask, dict(zip(names, scores.tolist(), strict=True)))
        return self.answers > so_far


def simulate(setting: Setting, truth: Truth, trials: int, seed: int) -> Tally:
    random = np.random.default_rng([seed, zlib.crc32(f"{setting.name}/{truth.name}".encode())])
    tally = Tally(trials)
    for _ in range(trials):
        comparison = Comparison(random, truth, setting)
        tally.verdicts[comparison.verdict] += 1
        tally.alarms.update(comparison.peer_alarms() if setting in EQUAL_ANSWERS else [])
        tally.answers += comparison.answers
    return tally


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _print_header(*cells: str) -> None:
    print()
    _print_row(*cells)
    _print_row(*["---"] * len(cells))


def _percent(rates: Iterable[float], between: str) -> str:
    return between.join(f"{100 * rate:.1f}" for rate in rates)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="a cell; a fifth as many at 2 points")
    parser.add_argument("--seed", type=int, default=1319)
    options = parser.parse_args()
    if options.trials < 1 or options.seed < 0:
        parser.error("--trials must be positive, and --seed not negative")

    def row(setting: Setting) -> list[Tally]:
        trials = {truth: max(round(options.trials * effort), 1) for truth, effort in EFFORTS.items()}
        return [simulate(setting, truth, count, options.seed) for truth, count in trials.items()]

    print("Percent of trials that end `regressed` / cleared, by the loss.")
    _print_header("The arms", *(truth.name for truth in EFFORTS), "Answers with no loss")
    worst = 0.0
    for setting in SETTINGS:
        same, point, _ = tallies = row(setting)
        worst = max(worst, point.cleared)
        cells = (_percent([tally.rate(Verdict.REGRESSED), tally.cleared], " / ") for tally in tallies)
        _print_row(setting.name, *cells, f"{round(same.answers / same.trials, -2):,.0f}")

    print("\nPercent of trials with an alarm, at the same three losses.")
    _print_header("Rule", *(setting.name for setting in EQUAL_ANSWERS))
    columns = [row(setting) for setting in EQUAL_ANSWERS]
    _print_row("twinrun", *(_percent((t.rate(Verdict.REGRESSED) for t in c), ", ") for c in columns))
    for name in PEER_RULES:
        _print_row(name, *(_percent((t.alarms[name] / t.trials for t in c), ", ") for c in columns))
    print(f"\nA one-point loss was cleared at most {worst:.1%} of the time. The goal is {MOST_CLEARED:.1%}.")
    return 0 if worst <= MOST_CLEARED else 1


if __name__ == "__main__":
    sys.exit(main())
