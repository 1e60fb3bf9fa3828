"""Decide whether a metric moved, with the question as the unit. Nothing here reads or writes anything."""

from twinrun.statistics.counts import more_often
from twinrun.statistics.looks import paired
from twinrun.statistics.noise import flip_rate, unstable
from twinrun.statistics.rule import Rule
from twinrun.statistics.totals import Total, unpaired
from twinrun.statistics.trial import Ask, Trial

__all__ = ["Ask", "Rule", "Total", "Trial", "flip_rate", "more_often", "paired", "unpaired", "unstable"]
