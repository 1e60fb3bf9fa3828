"""One look at paired scores."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.emplike.descriptive import DescStatUV
from statsmodels.stats import proportion

from twinrun.records.deltas import Metric
from twinrun.statistics import Rule, Total, flip_rate, more_often, paired, unpaired, unstable

ACCURACY = Metric(name="acc", primary=True)
ERRORS = Metric(name="errors", primary=True, higher_is_better=False)
NATS = Metric(name="nll", primary=True, higher_is_better=False, tolerance=0.005)
RULE = Rule()
Z = stats.norm.isf(RULE.alpha)


def named(scores):
    return {str(index): float(score) for index, score in enumerate(scores) if score is not None}


def look(before, after, metric=ACCURACY, rule=RULE):
    return paired("suite", metric, [named(before)], [named(after)], rule)


def table(n, lost=0, gained=0, rule=RULE):
    same = [1] * (n - lost - gained)
    return look([1] * lost + [0] * gained + same, [0] * lost + [1] * gained + same, rule=rule)


def tango(n, lost, gained, change):
    """The score statistic in its published closed form."""
    linear = -gained - lost + (2 * n - gained + lost) * change
    losing = (math.sqrt(linear**2 + 8 * n * lost * change * (1 - change)) - linear) / (4 * n)
    return (gained - lost - n * change) / math.sqrt(n * (2 * losing + change * (1 - change)))


@pytest.mark.parametrize(("n", "lost", "gained"), [(160, 21, 6), (1319, 30, 26), (50, 0, 12), (20, 1, 0)])
def test_one_pass_is_the_exact_mcnemar_test_with_tangos_interval(n, lost, gained):
    delta = table(n, lost, gained)
    assert (delta.n, delta.worse, delta.better) == (n, lost, gained)
    exact = stats.binomtest(max(lost, gained), lost + gained, alternative="greater")
    assert delta.p_value == pytest.approx(exact.pvalue)
    assert [tango(n, lost, gained, end) for end in (delta.low, delta.high)] == pytest.approx([Z, -Z])


@pytest.mark.parametrize(("n", "lost"), [(16, 0), (1319, 0), (200, 9)])
def test_with_no_gains_the_lower_end_is_wilsons(n, lost):
    _, most = proportion.proportion_confint(lost, n, 2 * RULE.alpha, "wilson")
    assert table(n, lost).low == pytest.approx(-most)


def test_several_passes_agree_with_empirical_likelihood_and_the_t_test():
    random = np.random.default_rng(0)
    before, after = (random.random((4, 2000)) < chance for chance in (0.6, 0.585))
    delta = paired("suite", ACCURACY, [*map(named, before)], [*map(named, after)], RULE)
    changes = after.mean(axis=0) - before.mean(axis=0)
    assert (delta.n, delta.passes_before, delta.passes_after) == (2000, 4, 4)
    assert (delta.low, delta.high) == pytest.approx(DescStatUV(changes).ci_mean(2 * RULE.alpha), abs=1e-4)
    assert delta.p_value == pytest.approx(stats.ttest_1samp(changes, 0).pvalue / 2, rel=0.05)


def test_a_question_asked_again_is_no_new_evidence():
    before, after = named([1] * 100), named([0] * 4 + [1] * 96)
    once, often = (paired("suite", ACCURACY, [before] * k, [after] * k, RULE) for k in (1, 8))
    assert (often.low, often.high, often.p_value) == (once.low, once.high, once.p_value)


@pytest.mark.parametrize(
    ("n", "lost", "gained", "verdict"),
    [
        (1, 0, 0, "undecided"),
        (16, 0, 0, "undecided"),
        (7, 0, 6, "no_harm"),
        (500, 0, 0, "undecided"),
        (510, 0, 0, "no_harm"),
        (100, 6, 0, "undecided"),
        (100, 7, 0, "regressed"),
        (10_000, 7, 0, "regressed"),
        (100, 0, 7, "improved"),
    ],
)
def test_verdicts(n, lost, gained, verdict):
    assert table(n, lost, gained).verdict == verdict


def test_tests_share_alpha_for_alarms_and_not_for_clearing():
    shared = RULE.shared(2).part(0.1)
    cleared = table(510, rule=shared)
    assert (cleared.verdict, cleared.confidence) == ("no_harm", pytest.approx(1 - RULE.alpha))
    assert table(500, rule=shared).verdict == table(100, 7, rule=shared).verdict == "undecided"
    assert table(100, 0, 7, rule=shared).verdict != "improved"


def test_winning_a_handful_of_questions_proves_nothing():
    assert look([0] * 6, [1] * 6).low == pytest.approx(2 * RULE.alpha ** (1 / 6) - 1)


@pytest.mark.parametrize(("n", "flips"), [(5, 0.99), (16, 0.2), (40, 0.2), (600, 0.01)])
def test_a_small_run_keeps_to_alpha(n, flips):
    counts = [(lost, gained) for lost in range(13) for gained in range(13) if lost + gained <= n]
    verdicts = np.array([table(n, *count).verdict for count in counts])
    cells = [(*count, n - sum(count)) for count in counts]

    def chance(loss, *wrong):
        shares = [(flips + loss) / 2, (flips - loss) / 2, 1 - flips]
        return stats.multinomial.pmf(cells, n, shares)[np.isin(verdicts, wrong)].sum()

    assert chance(0, "regressed") <= RULE.alpha
    assert chance(RULE.margin, "no_harm", "improved") <= RULE.alpha


def test_undecided_says_what_it_could_see_and_what_would_decide():
    delta = table(1319, 26, 26)

    def power(loss):
        return stats.norm.cdf(loss * math.sqrt(1319 / (52 / 1319 + loss * (1 - loss))) - Z)

    assert delta.verdict == "undecided"
    assert delta.detectable == pytest.approx(optimize.brentq(lambda loss: power(loss) - 0.8, 0, 0.5))
    assert "About 3,800 questions" in delta.note
    assert table(3800, 75, 75).verdict == "no_harm"


@pytest.mark.parametrize("side", [0, 1])
def test_missing_pairs_count_as_losses_against_no_harm_and_stay_out_of_the_score(side):
    arms = [[1] * 1319, [1] * 1319]
    arms[side][:8] = [None] * 8
    delta = look(*arms)
    assert (delta.verdict, delta.n, delta.missing, delta.delta, delta.after) == ("undecided", 1311, 8, 0, 1)
    assert "failed requests" in delta.note


def test_one_missing_pair_in_many_does_not_bar_no_harm():
    assert look([1] * 1319, [math.nan] + [1] * 1318).verdict == "no_harm"


def test_gains_cannot_cover_for_missing_pairs():
    assert look([0] * 10 + [1] * 190, [1] * 170 + [None] * 30).verdict == "undecided"


def test_requests_that_fail_in_most_passes_count_too():
    whole, failing = named([1] * 1319), named([None] * 20 + [1] * 1299)
    assert paired("suite", ACCURACY, [whole], [whole, *[failing] * 7], RULE).verdict == "undecided"


def test_questions_that_neither_arm_answered_are_missing():
    scores = [named([1] * 1300)]
    assert paired("suite", ACCURACY, scores, scores, RULE, questions=named([1] * 1319)).missing == 19


@pytest.mark.parametrize(("before", "after"), [([], []), ([{"a": 1}], []), ([{"a": 1}], [{"b": 1}])])
def test_no_pairs_give_no_delta(before, after):
    assert paired("suite", ACCURACY, before, after, RULE) is None


@pytest.mark.parametrize(("metric", "score"), [(ACCURACY, 0), (ERRORS, 1)])
def test_stock_with_nothing_to_lose_decides_nothing(metric, score):
    assert not look([score] * 2000, [score] * 2000, metric).decides
    assert look([1 - score] * 2000, [1 - score] * 2000, metric).decides


def test_an_unbounded_metric_has_the_t_test_and_its_interval():
    changes = 0.03 + 0.02 * stats.norm.ppf(np.linspace(0.05, 0.95, 12))
    delta, expected = look([2] * 12, 2 + changes, NATS), stats.ttest_1samp(changes, 0)
    assert (delta.low, delta.high) == pytest.approx(expected.confidence_interval(1 - 2 * RULE.alpha))
    assert delta.p_value == pytest.approx(expected.pvalue / 2)
    assert (delta.verdict, delta.worse, delta.margin) == ("regressed", 11, 0.01)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ([0] * 5, "no_harm"),
        ([0] * 4, "undecided"),
        ([1] * 4, "undecided"),
        ([0.004, 0.0041] * 24, "no_harm"),
        ([0.006, 0.0061] * 24, "regressed"),
        ([-0.004, -0.0041] * 24, "no_harm"),
        ([-0.006, -0.0061] * 24, "improved"),
        ([0.05, -0.05] * 24, "undecided"),
        ([50] + [0] * 47, "undecided"),
        ([-50] + [0] * 47, "undecided"),
        ([math.inf] + [0] * 47, "undecided"),
    ],
)
def test_verdicts_beyond_a_tolerance(changes, verdict):
    assert look([2] * len(changes), np.add(2, changes), NATS).verdict == verdict


@pytest.mark.parametrize(
    "noise",
    [lambda r: r.standard_cauchy(48), lambda r: r.standard_t(2, 48), lambda r: 1 - r.exponential(size=48)],
)
def test_heavy_tails_raise_no_false_alarms(noise):
    random = np.random.default_rng(1)
    verdicts = [look([0] * 48, noise(random), NATS).verdict for _ in range(250)]
    assert verdicts.count("regressed") <= stats.binom.ppf(0.95, 250, RULE.alpha)


def test_scores_outside_the_unit_range_are_not_taken_for_fractions():
    delta = look(range(10, 40), [score - 3 - score % 2 for score in range(10, 40)])
    assert (delta.verdict, delta.unit, delta.delta) == ("regressed", "value", -3.5)


score = st.sampled_from([0.0, 1.0]) | st.floats(0, 1)
score_pairs = st.lists(st.tuples(score, score), min_size=1, max_size=40)


@settings(max_examples=25)
@given(score_pairs, st.sampled_from([ACCURACY, ERRORS, NATS]))
def test_swapping_the_arms_mirrors_the_delta(pairs, metric):
    before, after = zip(*pairs, strict=True)
    one, other = look(before, after, metric), look(after, before, metric)
    assert (one.delta, one.worse, one.p_value) == pytest.approx((-other.delta, other.better, other.p_value))
    assert one.low == (other.high if one.low is None else pytest.approx(-other.high))
    assert (one.verdict == "regressed") == (other.verdict == "improved")


@settings(max_examples=25)
@given(score_pairs, st.randoms(use_true_random=False))
def test_the_order_of_questions_and_passes_does_not_matter(pairs, random):
    first, second = map(named, zip(*pairs, strict=True))
    shuffled = dict(random.sample(sorted(first.items()), len(first)))
    expected = paired("suite", ACCURACY, [first, second], [second], RULE)
    assert paired("suite", ACCURACY, [second, shuffled], [second], RULE) == expected


@settings(max_examples=25)
@given(score_pairs)
def test_the_interval_holds_the_delta_and_agrees_with_the_verdict(pairs):
    before, after = zip(*pairs, strict=True)
    delta, stricter = look(before, after), look(before, after, rule=RULE.shared(4))
    assert -1 <= stricter.low <= delta.low <= delta.delta <= delta.high <= stricter.high <= 1
    assert delta.low < delta.high
    assert (delta.verdict == "regressed") == (delta.high < 0)
    assert delta.verdict != "regressed" or delta.p_value <= RULE.alpha


@pytest.mark.parametrize(("before", "after", "n"), [(70, 55, 160), (1174, 1100, 1319), (16, 16, 16)])
def test_unpaired_scores_have_newcombes_interval(before, after, n):
    delta = unpaired("suite", ACCURACY, Total(before / n, n), Total(after / n, n), RULE)
    ends = proportion.confint_proportions_2indep(after, n, before, n, "newcomb", alpha=2 * RULE.alpha)
    assert (delta.low, delta.high) == pytest.approx(ends)
    assert delta.verdict == ("regressed" if ends[1] < 0 else "undecided")
    if before != after:
        assert delta.p_value == pytest.approx(proportion.proportions_ztest([after, before], [n, n])[1] / 2)


def test_flips_are_counted_among_questions_answered_both_times():
    passes = [{"a": 1, "b": 1, "c": 0}, {"a": 1, "b": 0}, {"c": 1, "d": 0}]
    assert (flip_rate(*passes[:2]), flip_rate(*passes[1:])) == (0.5, None)
    assert unstable(passes) == {"b", "c"}


@pytest.mark.parametrize(
    "counts", [(7, 1326, 0, 1319), (3, 40, 2, 900), (0, 5, 4, 9), (2100, 21_000, 2000, 20_900)]
)
def test_counts_are_compared_by_fishers_exact_test(counts):
    count, tries, other, other_tries = counts
    cells = [[count, tries - count], [other, other_tries - other]]
    chance = stats.fisher_exact(cells, alternative="greater").pvalue
    assert more_often(*counts, alpha=chance * 1.0001)
    assert not more_often(*counts, alpha=chance * 0.9999)


@pytest.mark.parametrize(
    ("counts", "more"), [((10, 52, 0, 42), True), ((5, 1324, 2, 1321), False), ((0, 0, 0, 0), False)]
)
def test_every_fifth_on_one_arm_is_more_often_and_a_few_on_both_is_not(counts, more):
    assert more_often(*counts, alpha=RULE.alpha) is more


@pytest.mark.parametrize(
    ("max_loss", "verdict"), [(0.2, "no_harm"), (0.1, "undecided"), (0.08, "undecided"), (0.03, "regressed")]
)
def test_an_acceptable_loss_is_ruled_out_shown_or_neither(max_loss, verdict):
    rule = Rule(max_loss=max_loss)
    paired_, alone = table(400, 45, 5, rule), unpaired("s", ACCURACY, Total(0.7, 900), Total(0.6, 900), rule)
    assert [(d.verdict, d.margin, d.acceptable) for d in (paired_, alone)] == [(verdict, max_loss, True)] * 2


@pytest.mark.parametrize(("metric", "right", "wrong"), [(ACCURACY, 1, 0), (ERRORS, 0, 1)])
def test_a_recovery_is_a_share_of_what_before_had_right(metric, right, wrong):
    before, after = [right] * 400 + [wrong] * 1600, [right] * 360 + [wrong] * 1640
    found = {share: look(before, after, metric, Rule(min_recovery=share)) for share in (0.8, 0.9, 0.97)}
    assert [delta.verdict for delta in found.values()] == ["no_harm", "undecided", "regressed"]
    assert found[0.8].margin == pytest.approx(0.04)


def test_a_low_score_still_has_to_recover_unless_it_is_zero():
    rule = Rule(min_recovery=0.99)
    low, zero = look([1] + [0] * 199, [0] * 200, rule=rule), look([0] * 200, [0] * 200, rule=rule)
    assert (low.decides, low.verdict, zero.decides) == (True, "undecided", False)


def test_an_acceptable_loss_forgives_nothing_in_nats():
    delta = look([2.0] * 10, [2.1] * 10, NATS, Rule(max_loss=0.5))
    assert (delta.verdict, delta.acceptable) == ("regressed", False)


def test_at_exactly_the_least_recovery_neither_verdict_comes_more_often_than_alpha():
    """Summed over the outcomes. Before scores 0.6, and after loses 0.09 and gains 0.03, which leaves 0.54."""
    n, rule, passing, failing = 150, Rule(min_recovery=0.9, alpha=0.05), 0, 0
    for lost, gained in np.ndindex(32, 16):
        least, most = table(n, lost, gained, rule).losses
        kept = np.arange(n - lost - gained + 1)
        chances = stats.multinomial.pmf([lost, gained, kept[-1]], n, [0.09, 0.03, 0.88])
        chances *= stats.binom.pmf(kept, kept[-1], 0.51 / 0.88)
        margins = rule.margin_for(ACCURACY, (kept + lost) / n)
        passing, failing = passing + chances[most <= margins].sum(), failing + chances[least > margins].sum()
    assert rule.alpha / 2 < passing < rule.alpha
    assert rule.alpha / 2 < failing < rule.alpha
