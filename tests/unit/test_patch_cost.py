"""The work of placing a patch, counted in lines of Python, grows no faster than the patch and its file."""

import json
import sys

import pytest

from twinrun.patches import apply_patch, edits, hunks, parse_patch

PATH = "vllm/model.py"


def source(count):
    return "".join(f"def f{n}(x):\n    y = x + {n}\n    return y\n" for n in range(count))


def a_diff(count, line="y = x + {n}", moved=0):
    hunk = "@@ -{at},2 +{at},2 @@ def f{n}(x):\n-    " + line + "\n+    y = g({n})\n     return y\n"
    body = "".join(hunk.format(n=n, at=3 * n + 2 + moved * n) for n in range(count))
    return "x.diff", f"--- a/{PATH}\n+++ b/{PATH}\n{body}"


def some_edits(count, find="x - {n}", scope=None, optional=False):
    listed = [
        {"file": PATH, "find": find.format(n=n), "replace": f"g({n})", "optional": optional and n > 0}
        | ({"in": scope.format(n=n)} if scope else {})
        for n in range(count)
    ]
    return "x.yaml", json.dumps({"edits": listed})


def applied(file, text):
    return apply_patch(parse_patch([file]), {PATH: text.encode()})


def work(file, text):
    patch, lines, previous = parse_patch([file]), 0, sys.gettrace()

    def count(frame, event, arg):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        status = apply_patch(patch, {PATH: text.encode()}).status
    finally:
        sys.settrace(previous)
    return status, lines


@pytest.mark.parametrize(
    ("make", "options", "status"),
    [
        (a_diff, {"line": "y = x - {n}"}, "drifted"),
        (a_diff, {"moved": 1}, "applies"),
        (some_edits, {}, "drifted"),
        (some_edits, {"find": "y"}, "drifted"),
        (some_edits, {"scope": "f{n}"}, "drifted"),
        (some_edits, {"scope": "gone{n}"}, "drifted"),
        (some_edits, {"optional": True}, "drifted"),
        (some_edits, {"optional": True, "scope": "gone{n}"}, "drifted"),
    ],
)
def test_ten_times_the_patch_and_file_is_about_ten_times_the_work(make, options, status):
    small, large = (work(make(count, **options), source(count)) for count in (50, 500))
    assert (small[0], large[0]) == (status, status)
    assert large[1] < 12 * small[1]


def test_the_first_misses_show_their_nearest_match_and_the_list_says_where_it_stops():
    problems = applied(a_diff(60, line="y = x - {n}"), source(60)).problems
    assert ["nearest match" in problem for problem in problems] == [True] * 5 + [False] * 46
    assert "stops after 50" in problems[-1]


def test_a_patch_is_seen_to_be_there_however_many_parts_it_has():
    for file in (a_diff(60), some_edits(60, find="x + {n}")):
        after = applied(file, source(60)).changes[0].after.decode()
        assert applied(file, after).status == "already_applied"


def test_work_that_cannot_be_linear_has_a_limit(monkeypatch):
    monkeypatch.setattr(hunks, "_MOST_TRIED", 100)
    monkeypatch.setattr(edits, "_MOST_REWRITTEN", 5000)
    alike = "".join(f"def f{n}(x):\n    y = x\n    return y\n" for n in range(30))
    assert "too many places" in applied(a_diff(30, line="y = x"), alike).problems[0]
    assert "as a diff" in applied(some_edits(30, find="x + {n}"), source(30)).problems[0]
