import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from twinrun.statistics.clips import CLIPS, Tally, decays, fewest

RATE, ALPHA = 0.05, 0.012


def fails(arm, other=None, rate=RATE):
    return decays(Tally(*arm), other and Tally(*other), false_alarm_rate=rate, alpha=ALPHA)


@given(st.integers(2, 40), st.integers(0, 40), st.integers(0, 40), st.integers(1, 40))
def test_the_tests_are_scipys(damaged, sound, other_damaged, other_sound):
    alone = stats.binomtest(damaged, damaged + sound, RATE, "greater").pvalue <= ALPHA / 2
    table = [[damaged, sound], [other_damaged, other_sound]]
    worse = stats.fisher_exact(table, "greater").pvalue <= ALPHA / 2
    arm, other = (damaged, damaged + sound), (other_damaged, other_damaged + other_sound)
    assert (fails(arm), fails(arm, other)) == (alone, alone and worse)


def test_one_clip_never_decides_even_under_a_perfect_judge():
    assert not fails((1, 1), rate=0)
    assert fails((2, 2), rate=0)


def test_the_fewest_clips_that_can_decide():
    assert fewest(ALPHA) == 5
    assert (fails((4, 4), (0, 4)), fails((5, 5), (0, 5))) == (False, True)


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.3, 0.5, 0.9])
def test_equal_arms_keep_to_the_budget_whatever_the_judge_flags(rate):
    chances = dict(enumerate(stats.binom.pmf(range(CLIPS + 1), CLIPS, rate)))
    alarms = (p * q for a, p in chances.items() for b, q in chances.items() if fails((a, CLIPS), (b, CLIPS)))
    assert sum(alarms) <= ALPHA / 2
