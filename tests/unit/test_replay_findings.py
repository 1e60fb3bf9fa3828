"""What written readings of the replay amount to, and the shapes that it asks."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from twinrun.records.samples import Sample
from twinrun.suites.client import RequestFailed
from twinrun.suites.inside import Within
from twinrun.suites.replay.compiled import distance
from twinrun.suites.replay.findings import dissect
from twinrun.suites.replay.options import ReplaySpec
from twinrun.suites.replay.readings import Distance, Reading, Tensor, Text, Worst
from twinrun.suites.replay.shapes import prompts, shapes
from twinrun.suites.replay.suite import Replay

# As the manual has them.
LIMITS = dict(overall_gain=2**-8, gain=2**-8, error=2**-6, row_error=2**-5, row_gain=0.01)
LIMITS |= dict(channel=2**-4, channel_gain=2**-5, offset=2**-6, row_scale=2**-6)
MODULES = ("model.embed", "model.layers.2.mlp", "model.layers.10.mlp", "lm_head")
FIRST, SECOND, THIRD, _ = MODULES
ROUNDED = {"error": 0.001}
FLOOR = 0.001


def tensor(module, sizes):
    """A tensor that differs has every measure."""
    every = dict.fromkeys(LIMITS, 1e-5) | sizes if sizes else {}
    return Tensor(module=module, worst={name: Worst(size, -size, size, "") for name, size in every.items()})


def top(*chances):
    return {token: math.log(chance) for token, chance in enumerate(chances)}


def apart_by(kl):
    """From two even tokens."""
    shift = math.sqrt(1 - math.exp(-2 * kl)) / 2
    return top(0.5 + shift, 0.5 - shift)


def text(read=0, decoded=0):
    return Text(
        bits=f"{read} {decoded}", read=[apart_by(read)], decoded=[apart_by(decoded)], generated=[0, 0]
    )


def reading(role, sizes, **fields):
    tensors = {f"{module} out0": tensor(module, sizes.get(module)) for module in MODULES}
    return Reading(**{"role": role, "tensors": tensors, "texts": [text()]} | fields)


def found(sizes, noise=(), stock=(), **after):
    fields = {"floor": Distance(read=FLOOR, decoded=FLOOR), "recording": "r"} | dict(stock)
    return dissect(reading("before", dict(noise), **fields), reading("after", sizes, **after))


def test_arms_in_which_no_bit_differs_are_identical():
    it = found({})
    assert (it.numerics.finding, it.numerics.modules, it.numerics.kl, it.gap) == ("identical", [], 0, None)


@pytest.mark.parametrize(("measure", "limit"), LIMITS.items())
def test_each_limit_parts_rounding_from_a_fault(measure, limit):
    within, beyond = (found({SECOND: {measure: share * limit}}) for share in (0.99, 1.01))
    assert (within.numerics.finding, within.numerics.module, within.gap) == ("rounding", None, None)
    assert (beyond.numerics.finding, beyond.numerics.module) == ("diverged", "layers.2.mlp")


@pytest.mark.parametrize(("measure", "limit"), LIMITS.items())
def test_stocks_noise_raises_that_limit_of_that_tensor_alone(measure, limit):
    def finding(share, noise):
        return found({SECOND: {measure: share * limit}}, noise).numerics.finding

    others = {name: size for name, size in LIMITS.items() if name != measure}
    assert [finding(share, {SECOND: {measure: limit / 2}}) for share in (1.49, 1.51)] == [
        "rounding",
        "diverged",
    ]
    assert finding(1.01, {SECOND: others, FIRST: {measure: limit}}) == "diverged"


def test_the_largest_error_that_only_noise_excuses_is_named():
    noise = {SECOND: {"error": 0.02}, THIRD: {"error": 0.02}}
    assert found({SECOND: {"error": 0.02}, THIRD: {"error": 0.03}}, noise).numerics.reason.endswith(
        "gives 0.001. layers.10.mlp is off by 3.0%, which counts as rounding because "
        "one rounding step of the input gives 2.0% in such a module on stock."
    )
    assert found({SECOND: {"error": 0.015}}, noise).numerics.reason.endswith("gives 0.001.")


@pytest.mark.parametrize(("noisy", "finding"), [((0,), "diverged"), ((0, 2), "rounding")])
def test_a_layer_is_granted_the_noise_that_most_of_its_kind_have(noisy, finding):
    def layers(*chosen):
        modules = {f"model.layers.{n}.mlp": {"row_gain": 0.02} if n in chosen else None for n in range(3)}
        return {f"{module} out.0": tensor(module, sizes) for module, sizes in modules.items()}

    assert found({}, stock={"tensors": layers(*noisy)}, tensors=layers(1)).numerics.finding == finding


@pytest.mark.parametrize(("earlier", "said"), [(None, "identical"), (ROUNDED, "within rounding")])
def test_the_first_module_of_the_forward_pass_is_named_and_not_the_worst(earlier, said):
    numerics = found({FIRST: earlier, SECOND: {"overall_gain": 0.01}, THIRD: {"error": 0.9}}).numerics
    assert numerics.reason == f"layers.2.mlp is 1.0% too small; everything before it is {said}."
    assert (numerics.gain, numerics.error) == (-0.01, 0.01)
    assert [(each.name, each.flagged) for each in numerics.modules] == [
        ("embed", False),
        ("layers.2.mlp", True),
        ("layers.10.mlp", True),
        ("lm_head", False),
    ]


@pytest.mark.parametrize(
    ("measure", "gain", "step", "said"),
    [
        ("gain", 0.05, "wide/0/33", "is 5.0% too large at its worst, in a step that decodes 33 tokens"),
        ("error", 0, "single/1/0", "is off by 5.0% at its worst, in a step that reads 1 token"),
        ("row_gain", 0, "rows37/37/0", "is off by 5.0% in its worst row, in a step that reads 37 tokens"),
    ],
)
def test_a_step_is_named_as_the_worst_and_not_as_the_only_one(measure, gain, step, said):
    tensors = {"out0": Tensor(module=SECOND, worst={measure: Worst(0.05, gain, 0.05, step)})}
    reason = found({}, tensors=tensors).numerics.reason
    assert reason == f"layers.2.mlp {said}; everything before it is identical."


@pytest.mark.parametrize(
    ("part", "floors", "finding"),
    [
        ("read", 1.9, "rounding"),
        ("read", 2.1, "not_checked"),
        ("read", 2.9, "not_checked"),
        ("read", 3.1, "diverged"),
        ("decoded", 3.9, "rounding"),
        ("decoded", 4.1, "not_checked"),
        ("decoded", 5.9, "not_checked"),
        ("decoded", 6.1, "diverged"),
    ],
)
def test_the_compiled_path_is_held_to_stocks_floor(part, floors, finding):
    own_floor = Distance(read=1, decoded=1)
    numerics = found({SECOND: ROUNDED}, texts=[text(**{part: floors * FLOOR})], floor=own_floor).numerics
    assert (numerics.finding, numerics.module, numerics.kl_floor) == (finding, None, FLOOR)
    assert numerics.kl == pytest.approx(floors * FLOOR * (part == "read"))


def test_a_difference_on_the_compiled_path_alone_is_not_explained_by_the_modules():
    it = found({}, texts=[text(read=FLOOR)])
    assert (it.numerics.finding, "only on the compiled path" in it.gap) == ("rounding", True)


def test_batches_that_went_astray_clear_nothing_but_hide_no_fault():
    assert found({}, astray=["mixed"]).numerics.finding == "not_checked"
    assert found({SECOND: {"error": 0.5}}, astray=["mixed"]).numerics.module == "layers.2.mlp"


@pytest.mark.parametrize(
    ("why", "said"),
    [
        ({"unshared": [THIRD]}, "is not the same module in both arms"),
        ({"idle": [THIRD]}, "took no part in the replay"),
        ({"noise": {THIRD: {"overall_gain": 0.006}}}, "is too noisy on stock to be compared"),
        ({"noise": {THIRD: {"error": 0.2}}}, "is too noisy on stock to be compared"),
    ],
)
def test_a_module_that_was_not_compared_leaves_a_gap(why, said):
    it = found({}, **why)
    assert (it.numerics.finding, it.gap) == ("identical", f"layers.10.mlp {said}")


@pytest.mark.parametrize(
    ("why", "said"),
    [
        ({"stock": {"why_not": "it rained"}}, "it rained"),
        ({"why_not": "it rained"}, "it rained"),
        ({"why_not": "it rained", "tensors": {}, "texts": []}, "it rained"),
        ({"tensors": {}}, "no module in common"),
        ({"unrecorded": True}, "no longer on this node"),
    ],
)
def test_what_was_not_compared_says_why(why, said):
    it = found({}, **why)
    assert (it.numerics.finding, said in it.numerics.reason) == ("not_checked", True)
    assert it.unrecorded is ("unrecorded" in why)


def read(*tops):
    return [Text(bits="", read=tops, decoded=[], generated=[])]


CHANCES = st.lists(st.floats(0.01, 1), min_size=21, max_size=21).map(
    lambda odds: [o / sum(odds) for o in odds]
)


@given(CHANCES, CHANCES)
def test_the_distance_is_the_kl_over_twenty_tokens_and_the_rest(stocks, others):
    found = distance(read(top(*stocks[:20])), read(top(*others[:20])))
    assert found.read == pytest.approx(entropy(stocks, others), abs=1e-9)


def test_a_likely_token_that_after_does_not_list_counts_against_it():
    stocks, others = top(0.9, 0.05), {7: math.log(0.9), 8: math.log(0.05)}
    # The nearest to stock that after can be, given what it lists.
    assert distance(read(stocks), read(others)).read == pytest.approx(
        entropy([0.9, 0.05, 0.05], [0.05, 0.05, 0.9])
    )
    garbage = Text(bits="", read=[apart_by(0)], decoded=[others], generated=[0, 7])
    assert found({SECOND: ROUNDED}, texts=[garbage]).numerics.finding == "diverged"


def test_the_distance_is_a_mean_over_the_positions_of_all_texts():
    same, moved = top(0.6, 0.3), top(0.2, 0.7)
    found = distance(read(same, same, same) + read(same), read(same, same, same) + read(moved))
    assert found.read == pytest.approx((0.6 * math.log(3) + 0.3 * math.log(3 / 7)) / 4)


def test_decoded_positions_count_only_while_the_texts_are_the_same():
    def decoded(generated, *kls):
        return [Text(bits="", read=[], decoded=list(map(apart_by, kls)), generated=generated)]

    found = distance(decoded([1, 2, 3, 4], 0, 0, 0), decoded([1, 2, 9, 4], 0.01, 0.03, 0.5))
    assert found.decoded == pytest.approx(0.02)


def samples(reading):
    return [Sample(suite="replay", question="modules", detail=reading.model_dump(mode="json"))]


STOCK = reading("before", {}, shelf="a", recording="r", floor=Distance(read=FLOOR, decoded=FLOOR))


@pytest.fixture(scope="module")
def replay():
    return Replay(ReplaySpec(name="replay"), 64)


class TroubledAfter:
    """A client whose arm reports on its modules, and then has trouble or cannot score a text."""

    hung, brief = False, staticmethod(str)

    def __init__(self, error, trouble):
        self._events, self._trouble = [{"ready": 1, "obstacle": None}], trouble
        self._tensors = [[SECOND, "out0", tensor(SECOND, {"error": error}).worst]]
        self.arm = Within("after", "a", lambda: self._events, samples(STOCK))

    def for_pass(self, number):
        return self

    def healthy(self):
        return True

    def tokenize(self, text):
        return list(range(100)), 200

    def post(self, path, body, read):
        if "vllm_xargs" not in body:
            raise RequestFailed("a number is not finite")
        if (order := json.loads(body["vllm_xargs"]["twinrun_replay"]))["act"] == "report":
            self._events += [*self._trouble, {"ticket": order["ticket"], "tensors": self._tensors}]


@pytest.mark.parametrize(("trouble", "said"), [([], "not finite"), ([{"trouble": "no room"}], "no room")])
def test_trouble_after_the_modules_were_compared_keeps_a_fault_and_clears_nothing(replay, trouble, said):
    faulty, rounded = (
        replay.dissect(samples(STOCK), list(replay.ask(TroubledAfter(error, trouble), ["modules"]))).numerics
        for error in (0.5, 0.001)
    )
    assert (faulty.finding, faulty.module) == ("diverged", "layers.2.mlp")
    assert (rounded.finding, said in rounded.reason) == ("not_checked", True)


@pytest.mark.parametrize(
    ("changes", "fits"),
    [
        ({}, True),
        ({"role": "after"}, False),
        ({"shelf": "b"}, False),
        ({"unrecorded": True}, False),
        ({"why_not": "it rained"}, False),
        ({"why_not": "an unknown runner", "impossible": True, "role": "after", "shelf": "b"}, True),
    ],
)
def test_a_stored_stock_is_reused_unless_starting_it_would_give_a_better_recording(replay, changes, fits):
    assert replay.fits(samples(STOCK.model_copy(update=changes)), "before", "a") is fits


def test_readings_of_another_pair_of_arms_are_not_compared(replay):
    def finding(shelf):
        return replay.dissect(samples(STOCK), samples(reading("after", {}, shelf=shelf))).numerics.finding

    assert (finding("a"), finding("b")) == ("identical", "not_checked")


@given(st.integers(16, 20_000), st.integers(4, 20_000))
def test_every_shape_fits_the_server(longest, room):
    chosen = shapes(longest, room)
    assert all(min(shape.lengths) >= 1 and max(shape.lengths) + shape.tokens <= room for shape in chosen)
    assert {"single", "long"} <= {shape.name for shape in chosen}


def test_a_large_server_gets_every_kind_of_shape_and_a_small_one_those_that_fit():
    def alone(chosen):
        return [shape.lengths[0] for shape in chosen if len(shape.lengths) == 1]

    large, small = shapes(8192, 131_072), shapes(8192, 40)
    assert alone(large) == [1, 5, 16, 37, 64, 128, 129, 256, 515, 8187, 293]
    assert alone(small) == [1, 5, 16, 37, 35]
    assert [(len(s.lengths), s.late) for s in large if s.lengths[1:]] == [(5, True), (33, False)]
    assert [len(s.lengths) for s in small if s.lengths[1:]] == [33]


def test_each_prompt_goes_on_where_the_last_one_ended():
    chosen = shapes(64, 100)
    batches = prompts(chosen, range(7))
    assert [list(map(len, batch)) for batch in batches] == [list(shape.lengths) for shape in chosen]
    tokens = [token for batch in batches for prompt in batch for token in prompt]
    assert tokens == [n % 7 for n in range(len(tokens))]


def test_the_last_prompt_begins_as_the_long_one_and_goes_on_otherwise():
    *_, [long], [continued] = prompts(shapes(1024, 2048), range(10_000))
    assert continued == [*long[:256], *range(long[-1] + 1, long[-1] + 38)]


def test_modules_are_ranked_by_what_reaches_the_stream_and_not_by_their_own_error():
    def made(module, norm, error=0, side="out.0"):
        sizes = {"overall_gain": error, "error": error} if error else {}
        return {f"{module} {side}": tensor(module, sizes).model_copy(update={"norm": norm})}

    def layer(name, attention, mlp, errors):
        return (
            made(f"{name}.attn.qkv", 500, errors[0])
            | made(f"{name}.attn", attention)
            | made(f"{name}.mlp.down", mlp, errors[1])
            | made(f"{name}.mlp", mlp)
            | made(name, mlp)
            | made(name, 40, side="out.1")
        )

    tensors = layer("model.layers.0", 20, 30, (0.04, 0.05)) | layer("model.layers.1", 4, 9, (0.1, 0.001))
    ranked = found({}, tensors=tensors | made("head", 7, 0.025)).numerics.ranking
    assert [(module.name, module.error, module.added) for module in ranked] == [
        ("model.layers.0.mlp.down", 0.05, 0.03),
        ("head", 0.025, 0.025),
        ("model.layers.0.attn.qkv", 0.04, 0.02),
        ("model.layers.1.attn.qkv", 0.1, 0.01),
    ]
    assert found({}, tensors=tensors, unshared=list("abcd")).numerics.ranking == []
