"""How the steps of one tensor add up. This part of the arm's code needs no torch."""

import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest

from twinrun.suites.replay import findings

NOISY, QUIET = 0.03, 0.002


@pytest.fixture
def summary(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", ModuleType("torch"))
    measures = runpy.run_path(str(Path(findings.__file__).parent / "inside" / "measures.py"))

    def of(gains, undirected):
        """Of a step of one row for each gain, beside a step of 16 rows with none."""
        tally = measures["Tally"]()
        for step, (rows, gain) in enumerate([(16, 0), *((1, gain) for gain in gains)]):
            error = (gain**2 + undirected**2) ** 0.5
            sizes = dict(gain=gain, undirected=undirected, row_gain=abs(gain))
            tally.add(str(step), rows, [0, *(sizes.get(name, error) for name in measures["NAMES"])])
        return tally.summary()

    return of


@pytest.mark.parametrize(("gains", "beyond"), [([0.034, *[0] * 7], False), ([0.008] * 8, True)])
def test_the_gains_of_single_rows_count_together(summary, gains, beyond):
    size, gain, _, step = summary(gains, NOISY)["gain"]
    assert (size > findings.LIMITS["gain"], gain, step) == (beyond, gains[0], "1")


def test_a_row_is_only_scaled_if_no_row_shows_a_quantizers_noise(summary):
    assert summary([-0.034], QUIET)["row_scale"][:2] == [0.034, -0.034]
    assert "row_scale" not in summary([-0.034], NOISY)
