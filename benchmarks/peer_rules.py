"""Other tools' rules for calling a regression, modelled on their thresholds and not run from their code.

Each takes both arms' scores, one for each question in the same order, and says whether it raises an alarm.
Given several passes, a question's score is its mean over them. Where a rule compares against a stored score,
the stock arm's score stands for it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

Scores = NDArray[np.float64]

_Z_ONE_SIDED = float(special.ndtri(0.95))
_Z_TWO_SIDED = float(special.ndtri(0.975))


def vllm_gate(before: Scores, after: Scores) -> bool:
    """Below the stored score by more than 8 points."""
    return bool(after.mean() < before.mean() - 0.08)


def tensorrt_llm(before: Scores, after: Scores) -> bool:
    """A one-sided z test at 5% against the stored score, with a deviation of 0.5 for each question."""
    return bool(before.mean() - after.mean() > _Z_ONE_SIDED * math.sqrt(2 * 0.5**2 / before.size))


def unpaired(before: Scores, after: Scores) -> bool:
    """Two standard errors, as vLLM's dashboard and lm-eval's comparator have it."""
    error = math.sqrt((before.var(ddof=1) + after.var(ddof=1)) / before.size)
    return bool(before.mean() - after.mean() > 2 * error)


def nemo_evaluator(before: Scores, after: Scores) -> bool:
    """The whole paired 95% interval lies beyond a 1-point margin."""
    losses = before - after
    return bool(losses.mean() - _Z_TWO_SIDED * losses.std(ddof=1) / math.sqrt(losses.size) > 0.01)


def mcnemar(before: Scores, after: Scores) -> bool:
    """One-sided at 5%: exact for right-or-wrong scores, and the same statistic's normal form for means."""
    losses = (before - after)[before != after]
    if (np.abs(losses) == 1).all():
        return bool(special.bdtr(int((losses < 0).sum()), losses.size, 0.5) <= 0.05)
    return bool(losses.sum() > _Z_ONE_SIDED * math.sqrt(losses @ losses))


def nemo_compare(before: Scores, after: Scores) -> bool:
    """BLOCK in NeMo Evaluator 0.3.0: McNemar's test fails, and over half a point is lost. With less, WARN."""
    return mcnemar(before, after) and bool((before - after).mean() > 0.005)


PEER_RULES: dict[str, Callable[[Scores, Scores], bool]] = {
    "vLLM gate": vllm_gate,
    "TensorRT-LLM": tensorrt_llm,
    "unpaired": unpaired,
    "NeMo gate": nemo_evaluator,
    "NeMo compare": nemo_compare,
    "McNemar": mcnemar,
}
