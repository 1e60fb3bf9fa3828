"""What a way of questioning a running server has to provide."""

from collections.abc import Generator, Mapping, Sequence
from typing import Protocol, runtime_checkable

from pydantic import JsonValue

from twinrun.records.deltas import Acceptance, Delta, Metric
from twinrun.records.failures import Failure
from twinrun.records.samples import Sample
from twinrun.records.specs import SuiteSpec
from twinrun.suites.client import Client
from twinrun.suites.collapse import Damage


class Suite(Protocol):
    """Holds its data and prompts before any arm starts, and gives both arms the very same ones."""

    @property
    def name(self) -> str: ...

    @property
    def spec(self) -> SuiteSpec: ...

    @property
    def metrics(self) -> Sequence[Metric]:
        """One is primary, unless there are none. A suite that gets one pass may have more."""

    @property
    def questions(self) -> Sequence[str]:
        """What a pass asks."""

    @property
    def spare_questions(self) -> Sequence[str]:
        """What can be added, in this order, when more passes cannot decide."""

    @property
    def protocol(self) -> Mapping[str, JsonValue]:
        """What is asked and how: the data's source and hash, shots, token limit. Stored with the run."""

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        """One sample a question, in their order. Closing it abandons the rest.

        A request that fails yields a sample with an `error` and no scores.
        """

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        """Whether one arm's answers so far show it failing, whatever they score.

        `baseline` is what a sound other arm answered: this arm fails only by being clearly worse.
        """

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        """Figures that help to read the deltas and decide nothing."""


class Script(Protocol):
    """What each arm runs in place of a server. Its limits decide, with no statistics."""

    @property
    def spec(self) -> SuiteSpec: ...

    @property
    def title(self) -> str:
        """For the report's line on the evidence."""

    @property
    def script(self) -> bytes:
        """Python, for the arm's own interpreter."""

    @property
    def protocol(self) -> dict[str, JsonValue]: ...

    @property
    def distributions(self) -> Sequence[str]:
        """Those whose versions `check_releases` needs."""

    def check_releases(self, image: str, versions: Mapping[str, str | None]) -> None: ...

    def sample(self, output: str) -> tuple[Sample, Failure | None]: ...

    def deltas(self, before: Sample, after: Sample) -> list[Delta]: ...


@runtime_checkable
class ScoresPrompts(Protocol):
    @property
    def scores_prompts(self) -> bool:
        """Whether its scores rest on the log-probabilities that a server reports for a prompt."""


@runtime_checkable
class ScoredLater(Protocol):
    """A suite whose scoring takes so long that no GPU should wait for it. It gets one pass.

    Its `ask` yields samples without scores. `failure` sees them only after they are scored.
    """

    def scored(self, samples: Sequence[Sample]) -> list[Sample]:
        """Called when the arm's server has stopped. Waits for the scores."""


@runtime_checkable
class Versioned(Protocol):
    """Without this, the samples of a suite that has spare questions are never reused."""

    @property
    def version(self) -> str:
        """A hash of what can change its samples and is not in its `protocol`."""


@runtime_checkable
class Rephrasing(Protocol):
    """A suite that can put the same questions in another form, should stock fail under the first."""

    def may_be_misphrased(self, failure: Failure) -> bool: ...

    def rephrased(self) -> tuple[Suite, str]:
        """The suite in the other form, and a note that tells the user of it."""


@runtime_checkable
class Forgiving(Protocol):
    """A suite that another checkpoint would fail, however honestly it was quantized."""

    def between_checkpoints(self, accepted: Acceptance) -> Suite:
        """The suite for arms that differ in nothing else. It asks the same, and may judge otherwise."""


@runtime_checkable
class Proofreading(Protocol):
    def damage(self, before: Sequence[Sample], after: Sequence[Sample]) -> Sequence[Damage]:
        """What the scores forgive in the text of the arms' first passes."""


@runtime_checkable
class Doubting(Protocol):
    def doubt(self, before: Sequence[Sample], after: Sequence[Sample]) -> str | None:
        """Why these samples cannot show an arm to be sound, though it has not failed."""


@runtime_checkable
class Reporting(Protocol):
    def news(self, before: Sequence[Sample], after: Sequence[Sample]) -> Sequence[str]:
        """What decides nothing, and still belongs in the verdict's first lines."""
