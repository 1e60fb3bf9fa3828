"""Which passes a trial asks for, and what it concludes from them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import simulation
from benchmarks.peer_rules import PEER_RULES
from twinrun.records.deltas import Metric
from twinrun.records.verdicts import overall
from twinrun.statistics import Ask, Rule, Trial

ACCURACY = Metric(name="acc", primary=True)
NATS = Metric(name="nll", primary=True, higher_is_better=False, tolerance=0.005)


def steady(wrong=(), failing=()):
    """An arm that always answers alike. Questions are numbered, and the spare ones follow the suite's."""
    return lambda numbers: {q: float(q not in wrong) for q in numbers if q not in failing}


def flipping(seed, borderline=100):
    random = np.random.default_rng(seed)
    return lambda numbers: {q: float(q >= borderline or random.random() < 0.5) for q in numbers}


def split(own=(100, 25, 25), added=(100, 25, 25)):
    """Two steady arms. Of every 1,000 questions so many are wrong on both, wrong before and wrong after."""

    def wrong(side):
        for question in range(8319):
            both, before, after = own if question < 1319 else added
            place = question * 617 % 1000
            if place < both or 0 <= place - (500 if side else 700) < (after if side else before):
                yield question

    return steady(set(wrong(0))), steady(set(wrong(1)))


class Played:
    def __init__(self, before, after, *, n=1319, spare=0, start_cost=None, metric=ACCURACY, **rule):
        self.arms, self.n, self.start_cost = {"before": before, "after": after}, n, start_cost
        names = [str(number) for number in range(n + spare)]
        turns = start_cost is not None
        self.trial = Trial("suite", metric, Rule(**rule), questions=names[:n], spare=names[n:], turns=turns)
        self.turns = []
        while any([self.turn("before"), self.turn("after")]):
            pass
        self.deltas = self.trial.deltas()
        self.verdict = overall(delta.verdict for delta in self.deltas if delta.decides)

    def turn(self, side):
        asks = []
        while ask := self.trial.next(side, self.start_cost or 0):
            asks.append(ask)
            numbers = [self.n + index for index in ask.added] if ask.added else range(self.n)
            self.trial.record(side, ask, {str(q): score for q, score in self.arms[side](numbers).items()})
        self.turns += [(side, asks)] if asks else []
        return asks

    def asks(self, side):
        return [ask for asked, asks in self.turns if asked == side for ask in asks]


@pytest.mark.parametrize(("after", "verdict"), [(steady(), "no_harm"), (steady(range(60)), "regressed")])
def test_a_clear_case_takes_one_pass(after, verdict):
    played = Played(steady(), after, spare=100)
    assert (played.verdict, played.turns) == (verdict, [("before", [Ask(1)]), ("after", [Ask(1)])])


def test_sixteen_questions_with_no_flips_stay_undecided():
    (delta,) = Played(steady(), steady(), n=16).deltas
    assert (delta.verdict, delta.passes_after) == ("undecided", 1)
    assert delta.detectable > 0.3
    assert "510 questions" in delta.note


def test_noise_is_averaged_away_with_more_passes():
    (delta,) = Played(flipping(1), flipping(2)).deltas
    assert delta.verdict == "no_harm"
    assert delta.passes_before == delta.passes_after > 1


def test_when_passes_run_out_the_note_says_that_more_would_help():
    (delta,) = Played(flipping(1, 300), flipping(2, 300), n=300, max_passes=3).deltas
    assert (delta.verdict, delta.passes_after) == ("undecided", 3)
    assert "More passes" in delta.note


@pytest.mark.parametrize("start_cost", [None, 0, 30])
def test_questions_are_added_when_passes_cannot_decide(start_cost):
    played = Played(*split(own=(100, 22, 22), added=(100, 22, 22)), spare=7000, start_cost=start_cost)
    own, added = played.deltas
    assert (own.suite, own.n, own.passes_after, own.decides) == ("suite", 1319, 2, False)
    assert (added.suite, added.n, added.decides) == ("suite (added questions)", 7000, True)
    assert played.verdict == "no_harm"


def test_added_questions_can_show_a_loss_and_keep_to_their_budget():
    after = steady({*range(30, 60), *range(1400, 8000, 70)})
    played = Played(steady({*range(30), *range(1401, 8000, 210)}), after, spare=7000, max_added=4000)
    assert (played.verdict, played.deltas[1].n) == ("regressed", 4000)


def test_added_questions_cannot_overrule_a_loss_beyond_the_margin_on_the_suites_own():
    played = Played(*split(own=(100, 20, 32), added=(100, 26, 26)), spare=7000)
    assert [delta.verdict for delta in played.deltas] == ["undecided", "no_harm"]
    assert played.verdict == "undecided"
    assert "lost more than the margin" in played.deltas[0].note


@pytest.mark.parametrize("start_cost", [None, 30])
@pytest.mark.parametrize(
    ("own", "added", "why"),
    [
        ((90, 20, 20), (10, 10, 10), "easier, for stock scores 98.0%"),
        ((450, 20, 20), (350, 20, 20), "easier"),
        ((90, 20, 20), (108, 2, 2), "only about 10% of a loss"),
    ],
)
def test_added_questions_that_feel_less_cannot_clear_a_patch(own, added, why, start_cost):
    played = Played(*split(own, added), spare=7000, start_cost=start_cost)
    assert [(delta.n == 1319, delta.decides) for delta in played.deltas] == [(True, True), (False, False)]
    assert played.verdict == "undecided"
    assert why in played.deltas[0].note


def test_harder_added_questions_can_clear_a_patch():
    assert Played(*split(added=(180, 25, 25)), spare=7000).verdict == "no_harm"


def test_a_few_questions_cannot_show_that_the_added_ones_are_as_hard():
    played = Played(*split(), n=40, spare=7000)
    assert played.verdict == "undecided"
    assert "do not show" in played.deltas[0].note


@pytest.mark.parametrize(("lost", "verdict", "asked"), [(5, "undecided", 3500), (10, "regressed", 7000)])
def test_easier_questions_are_asked_only_while_they_may_show_harm(lost, verdict, asked):
    played = Played(*split(added=(10, 5, lost)), spare=7000)
    assert (played.verdict, played.deltas[1].n) == (verdict, asked)


@pytest.mark.parametrize("failing", [range(40), range(1319, 1319 + 200)])
def test_added_questions_cannot_hide_failed_requests(failing):
    before, after = split()
    played = Played(before, lambda numbers: after([q for q in numbers if q not in failing]), spare=7000)
    assert played.verdict == "undecided"


@pytest.mark.parametrize(("start_cost", "banked"), [(0.1, 1), (2, 3), (float("inf"), 8)])
def test_the_first_arm_banks_passes_for_about_as_long_as_a_start(start_cost, banked):
    assert len(Played(flipping(1), flipping(2), start_cost=start_cost).turns[0][1]) == banked


def test_an_arm_that_repeats_itself_stops_banking():
    (delta,) = Played(steady(), steady(), start_cost=100).deltas
    assert (delta.verdict, delta.passes_before, delta.passes_after) == ("no_harm", 2, 1)


def test_stock_with_nothing_to_lose_is_asked_once():
    played = Played(steady(range(2000)), flipping(1), n=200, spare=1000, start_cost=100)
    assert played.turns == [("before", [Ask(1)]), ("after", [Ask(1)])]
    assert [delta.informational for delta in played.deltas] == [True]


@pytest.mark.parametrize("start_cost", [None, 100])
def test_an_arm_without_scores_gives_no_delta(start_cost):
    played = Played(steady(failing=range(50)), steady(), n=50, spare=50, start_cost=start_cost)
    assert (played.deltas, len(played.asks("before")), len(played.asks("after"))) == ([], 1, 1)


def test_a_pass_that_was_not_asked_for_gets_no_look():
    played = Played(steady(), steady(), n=16)
    played.trial.record("after", Ask(2), {str(number): 0.0 for number in range(16)})
    assert played.trial.deltas() == played.deltas


def test_log_probabilities_take_one_pass_and_then_a_bounded_number_of_added_texts():
    def level(numbers):
        return dict.fromkeys(numbers, 2.0)

    def uneven(numbers):
        return {q: 2 + 0.02 * (-1) ** q for q in numbers}

    same = Played(level, level, n=12, spare=1000, start_cost=10, metric=NATS)
    assert (same.verdict, same.asks("before")) == ("no_harm", [Ask(1)])
    everything = [Ask(1), Ask(1, range(42)), Ask(1, range(42, 84))]
    noisy = Played(level, uneven, n=12, spare=1000, start_cost=10, metric=NATS)
    assert (noisy.verdict, noisy.asks("after")) == ("no_harm", everything)
    # Where a start is dear, stock scores the spare texts in advance and is not restarted.
    banked = Played(level, uneven, n=12, spare=1000, start_cost=100, metric=NATS)
    assert (banked.verdict, banked.turns[0]) == ("no_harm", ("before", everything))
    assert len(banked.turns) == 2


def nats(faulty=(), loss=2.0):
    return lambda numbers: {q: 2 + loss * (q in faulty) for q in numbers}


@pytest.mark.parametrize("faulty", [{3}, {3, 200}])
@pytest.mark.parametrize(("n", "spare"), [(224, 224), (256, 768)])
def test_clean_added_texts_do_not_clear_a_fault_that_the_first_ones_met(faulty, n, spare):
    played = Played(nats(), nats(faulty), n=n, spare=spare, metric=NATS)
    assert (played.verdict, played.deltas[1].n) == ("undecided", n + spare)


def test_a_pass_on_few_texts_says_what_they_can_miss():
    few, many = (Played(nats(), nats(), n=n, metric=NATS).deltas[0] for n in (24, 183))
    assert (few.verdict, many.verdict, many.note) == ("no_harm", "no_harm", None)
    assert "up to 14%" in few.note


def test_asking_what_is_next_changes_nothing():
    names = [str(number) for number in range(200)]
    trial = Trial("s", ACCURACY, Rule(), questions=names, turns=True)
    trial.record("before", Ask(1), dict.fromkeys(names, 1.0))
    assert trial.next("before", 0) is None
    assert trial.next("before", 30) == Ask(2)


@settings(max_examples=25)
@given(
    n=st.integers(1, 60),
    spare=st.integers(0, 60),
    borderline=st.tuples(st.integers(0, 90), st.integers(0, 90)),
    start_cost=st.none() | st.floats(0, 10),
    max_passes=st.integers(1, 9),
)
def test_any_trial_keeps_to_its_budget_and_restarts_at_most_once(
    n, spare, borderline, start_cost, max_passes
):
    before, after = flipping(1, borderline[0]), flipping(2, borderline[1])
    played = Played(before, after, n=n, spare=spare, start_cost=start_cost, max_passes=max_passes)
    for side in ("before", "after"):
        numbers = [ask.pass_number for ask in played.asks(side) if ask.added is None]
        assert numbers == list(range(1, getattr(played.deltas[0], f"passes_{side}") + 1))
        assert len(numbers) <= max_passes
    if start_cost is not None:
        assert [side for side, _ in played.turns] in (["before", "after"], ["before", "after", "before"])
    assert sum(1 - delta.confidence for delta in played.deltas) <= Rule().alpha + 1e-12
    assert all(delta.note for delta in played.deltas if delta.verdict == "undecided")


@pytest.mark.parametrize("start_cost", [None, 0])
def test_the_looks_together_spend_exactly_alpha(start_cost):
    names, spent = [str(number) for number in range(40)], {}
    trial = Trial("s", ACCURACY, Rule(), questions=names[:20], spare=names[20:], turns=start_cost is not None)
    arms = {"before": flipping(1), "after": flipping(2)}
    for side in ("before", "after") * 8:
        while ask := trial.next(side, 0):
            trial.record(side, ask, {str(q): score for q, score in arms[side](range(40)).items()})
            spent |= {
                (d.suite, d.n, d.passes_before, d.passes_after): 1 - d.confidence for d in trial.deltas()
            }
    assert len(spent) == (6 if start_cost is None else 9)
    assert sum(spent.values()) == pytest.approx(Rule().alpha)


def test_the_simulated_arms_have_the_stated_accuracy_flips_and_loss():
    arms = simulation.draw(np.random.default_rng(0), simulation.FIXED_POINT, 0.04, 2, 200_000)
    before, after = arms["before"], arms["after"]
    measured = (before.mean(), (before[0] != before[1]).mean(), before.mean() - after.mean())
    assert measured == pytest.approx((0.89, 0.04, 0.01), abs=0.0015)


def test_the_simulation_tells_a_loss_from_none():
    same, loss = (
        simulation.simulate(simulation.ONE_TEST, truth, 15, seed=0)
        for truth in (simulation.SAME, simulation.FIXED_MORE)
    )
    assert same.rate("no_harm") > 0.9
    assert loss.rate("regressed") > 0.8


@pytest.mark.parametrize(
    "setting", [simulation.FOR_GOOD, simulation.EASIER, simulation.MEMORISED, simulation.SAMPLED]
)
def test_a_simulated_loss_of_the_margin_is_seldom_cleared(setting):
    assert simulation.simulate(setting, simulation.FIXED_POINT, 80, seed=0).cleared <= simulation.MOST_CLEARED


def test_a_simulated_harmless_change_is_cleared_by_added_questions_that_are_as_hard():
    assert simulation.simulate(simulation.FOR_GOOD, simulation.SAME, 40, seed=0).cleared > 0.75


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("vLLM gate", 106),
        ("TensorRT-LLM", 43),
        ("unpaired", 34),
        ("NeMo gate", 23),
        ("NeMo compare", 7),
        ("McNemar", 5),
    ],
)
def test_each_peer_rule_starts_at_its_threshold(name, least):
    def scores(right):
        return (np.arange(1319) < right).astype(float)

    alarms = [lost for lost in range(120) if PEER_RULES[name](scores(1174), scores(1174 - lost))]
    assert alarms == list(range(least, 120))
