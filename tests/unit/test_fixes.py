import codecs

import pytest

from twinrun.errors import BadInput
from twinrun.fixes.folders import load_fix, shipped_fixes
from twinrun.patches import read_patch

FIX = """\
image: vllm/vllm-openai:v0.29.0
patch: a.diff
targets:
  - name: modèle
    revision: 0.20
    env: {FLAG: no, SIZE: 010}
    args: >
      --speculative-config '{"method": "mtp"}' \\
      --seed 1
"""
BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 8)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.fixture
def load(tmp_path):
    def loaded(data):
        (tmp_path / "a.diff").touch()
        (tmp_path / "fix.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_fix(tmp_path).file

    return loaded


def test_values_stay_as_they_were_typed(load):
    [target] = load(FIX).targets
    assert (target.revision, target.env) == ("0.20", {"FLAG": "no", "SIZE": "010"})
    assert target.args == ["--speculative-config", '{"method": "mtp"}', "--seed", "1"]


@pytest.mark.parametrize(
    "saved", [codecs.BOM_UTF8 + FIX.encode(), FIX.replace("\n", "\r\n"), FIX.encode("utf-16")]
)
def test_a_file_as_people_save_it(load, saved):
    assert load(saved) == load(FIX)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (FIX.replace("revision", "revison"), r"targets\[0\]\.revison: unknown key; did you mean `revision`"),
        (FIX.replace("image:", "#"), "image: is required"),
        (FIX + "patch: b.diff\n", "line 10: `patch` is given twice"),
        (FIX.replace("a.diff", "../a.diff"), "patch: the fix's folder has no file"),
        (
            FIX + "    suites: [{name: logprobs, floor: 0.5}]\n",
            "`floor` means nothing to the suite `logprobs`",
        ),
        (FIX.replace("}' ", "} "), r"targets\[0\]\.args: No closing quotation"),
        (FIX.replace("FLAG", "1FLAG"), "1FLAG.*a variable's name has only ASCII letters"),
        (FIX.replace("name: ", "name: two "), r"targets\[0\]\.name: must start with a letter"),
        ("- a list", "must hold keys and values"),
        ("a: " + "[" * 5000, "over the limit"),
        (BOMB, "over the limit"),
    ],
    ids=range(11),
)
def test_a_bad_fix_names_the_file_and_the_field(load, text, said):
    with pytest.raises(BadInput, match=rf"fix\.yaml.*{said}"):
        load(text)


@pytest.mark.parametrize("name", shipped_fixes())
def test_a_shipped_fix_has_a_real_target_a_control_and_a_local_target(name):
    fix = load_fix(name)
    assert read_patch(fix.patch_paths).paths
    assert any(target.expect and not target.local for target in fix.file.targets)
    assert any(target.control and target.hardware.gpus for target in fix.file.targets)
    assert any(target.local and target.expect for target in fix.file.targets)
