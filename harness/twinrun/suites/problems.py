"""Word problems for when GSM8K cannot be had. A language model wrote them; they are not a benchmark."""

from pathlib import Path

from twinrun.suites.gsm8k import Splits, read_problems

NAME = "word-problems"
SOURCE = "twinrun's model-written word problems"
_EXAMPLES = 8


def splits() -> Splits:
    problems = read_problems(Path(__file__).with_suffix(".jsonl"))
    return {"train": problems[:_EXAMPLES], "test": problems[_EXAMPLES:]}
