import json

import pytest

from twinrun.records.samples import Sample
from twinrun.suites import collapse, garbling
from twinrun.suites.client import Reply

ASKED = "Question: How many pears are left in the basket?\nAnswer:"
SOUND = "There were nine pears and two were eaten, so seven are left.\n#### 7"
CHINESE = "篮子里原来有九个梨。吃了两个以后还剩七个。"


def arm(*texts, reasoning=None):
    def sample(number, text):
        found = collapse.symptoms(Reply(text, "stop", reasoning), right=True, parsed=True, target=SOUND)
        said = {"answer": text, "reasoning": reasoning, "detail": {"symptoms": found}}
        return Sample(suite="s", question=str(number), prompt=ASKED, **said)

    return [sample(*pair) for pair in enumerate(texts)]


def found(before, after):
    return [(d.symptom, d.after, d.before, d.beyond_noise) for d in collapse.damage(before, after)]


@pytest.mark.parametrize(
    ("text", "mark"),
    [
        (SOUND.replace(" ", ""), "no_spaces"),
        (SOUND.replace(" ", "Ġ"), "byte_marks"),
        (SOUND.replace("\n", "Ċ"), "byte_marks"),
        (SOUND.replace(" ", "▁"), "byte_marks"),
        (SOUND.replace("\n", "<0x0A>"), "byte_marks"),
        ("nine \ufffd two", "byte_marks"),
        ("9 \u00d7 2".encode().decode("latin-1"), "byte_marks"),
        ("9 \u00d7 2".encode().decode("cp1252"), "byte_marks"),
        ("Ann\u2019s pears".encode().decode("cp1252"), "byte_marks"),
        (CHINESE.encode().decode("latin-1"), "byte_marks"),
        (SOUND + "<|im_end|>", "control_tokens"),
        (SOUND + "</s>", "control_tokens"),
        (SOUND + "<end_of_turn>", "control_tokens"),
        (SOUND + "<\uff5cend▁of▁sentence\uff5c>", "control_tokens"),
        ("seven 梨 are left", "script:CJK"),
    ],
)
def test_garbled_text(text, mark):
    assert garbling.marks(text, ASKED) == {mark}


@pytest.mark.parametrize(
    ("text", "given"),
    [
        (CHINESE, "还剩几个梨"),
        (CHINESE + "\ufffd", "还剩几个梨"),
        (CHINESE * 3 + "用multiprocessing就可以。", "还剩几个梨"),
        ("def left(pears):\n    return functools.reduce(operator.sub, pears)", ASKED),
        (r"\displaystyle\frac{\operatorname{tr}(A)}{\sqrt{2}}\longrightarrow\varepsilon", ASKED),
        ("Let θ ∈ \u211d, so π·r² ≈ 12 µm and \U0001d465 = ½ 🙂", ASKED),
        ("Il-Ġimgħa mar Ġorġ u Ċensu. ĊENTRU", ASKED),
        ("NÃO, o PÃO está à venda. «\xa0Un café\xa0»", ASKED),
        ("Die Geschwindigkeitsbegrenzung gilt auch für ihn.", ASKED),
        ("It is <s>old</s> new.", "What does </s> close in HTML?"),
    ],
)
def test_sound_text(text, given):
    assert garbling.marks(text, given) == set()


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (0, 5, [("stuck", 5, 0, False)]),
        (0, 10, [("stuck", 10, 0, True)]),
        (4, 7, []),
        (9, 0, []),
        (30, 30, []),
    ],
)
def test_rare_damage_is_named_and_common_damage_is_beyond_noise(before, after, expected):
    was = arm(*["!" * 99] * before, *[SOUND] * (500 - before))
    assert found(was, arm(*[SOUND] * (500 - after), *["!" * 99] * after)) == expected


def test_the_sentence_gives_both_counts_and_a_place_to_look():
    [damage] = collapse.damage(arm(*[SOUND] * 50), arm(*[SOUND] * 48, *[SOUND + "</s>"] * 2))
    assert damage.sentence.startswith("2 of 50 answers (4.0%) hold a control token")
    assert damage.sentence.endswith("against 0 on before; the first is to question 48.")


def test_the_reasoning_is_read_too():
    before, after = (arm(*[SOUND] * 32, reasoning=text) for text in (SOUND, SOUND.replace(" ", "Ġ")))
    assert found(before, after) == [("byte_marks", 32, 0, True)]
    assert collapse.judge(after, before, chat=True).diagnosis.signature == "byte_marks"


def test_a_translation_is_not_stray_but_another_script_in_it_is():
    before = arm(*[CHINESE] * 40)
    assert found(before, before) == []
    assert found(before, arm(*[CHINESE, CHINESE + "груша"] * 20)) == [("stray_script", 20, 0, True)]


def test_samples_that_keep_no_marks_make_no_false_difference():
    old = arm(*[SOUND.replace(" ", "")] * 64)
    marks = {"marks": ["control_tokens", "no_spaces"]}
    new = [sample.model_copy(update={"detail": sample.detail | marks}) for sample in old]
    assert (found(old, new), collapse.judge(new, old, chat=False)) == ([], None)


def test_gsm8ks_own_answers_have_no_marks(reference_data):
    for split in ("test", "train"):
        with (reference_data / "gsm8k" / f"{split}.jsonl").open(encoding="utf-8") as file:
            assert [row for row in map(json.loads, file) if garbling.marks(row["answer"], ASKED)] == []


def test_a_quantized_model_shows_no_damage_either_way(reference_data):
    def read(name):
        [path] = (reference_data / "lm-eval" / name).rglob("samples_*.jsonl")
        with path.open(encoding="utf-8") as file:
            return arm(*(r["resps"][0][0] for r in map(json.loads, file) if r["filter"] == "strict-match"))

    assert found(read("bf16"), read("nvfp4")) == found(read("nvfp4"), read("bf16")) == []
