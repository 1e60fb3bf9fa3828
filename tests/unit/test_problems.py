import re
from fractions import Fraction

from twinrun.suites import problems

EVERY = [problem for split in problems.splits().values() for problem in split]


def test_no_question_is_there_twice():
    assert len({problem["question"] for problem in EVERY}) == len(EVERY) == 72


def test_every_step_is_right_and_the_last_one_is_the_answer():
    for problem in EVERY:
        *steps, final = problem["answer"].split("\n")
        for step in steps:
            expression, result = re.search(r"(\d+(?: [-+*/] \d+)+) = (\d+)", step).groups()
            assert eval(re.sub(r"\d+", r"F(\g<0>)", expression), {"F": Fraction}) == int(result), step
        assert final == f"#### {result}"
