"""Server settings under which a suite's numbers cannot be taken at their word."""

import re
from collections.abc import Sequence

from twinrun.suites.base import ScoresPrompts, Suite

# The method `mtp` or `deepseek_mtp` and the like, in JSON, after dots or after --spec-method.
_MTP = re.compile(r"""method["']?[\s:=]+["']?(\w+_)?mtp\b""")


def mtp_note(args: Sequence[str], suites: Sequence[Suite]) -> str | None:
    """A warning if the server drafts with MTP and some of these suites score prompts."""
    scoring = [suite.name for suite in suites if isinstance(suite, ScoresPrompts) and suite.scores_prompts]
    if not (scoring and _MTP.search(" ".join(args))):
        return None
    return (
        "With MTP speculative decoding, vLLM can report wrong log-probabilities for prompts (vllm#53488), "
        f"and the scores of {', '.join(scoring)} rest on them. Confirm them in a run without MTP."
    )
