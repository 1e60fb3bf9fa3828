"""Keep each pass as it ends, and give the passes back to whoever goes on with the run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select

from twinrun import redaction
from twinrun.files.spool import Spool
from twinrun.records.results import NoiseFloor
from twinrun.records.samples import Sample
from twinrun.runs.journal import Entry, Step
from twinrun_service.store import tables
from twinrun_service.store.claims import Claim
from twinrun_service.store.rows import row_of, upsert
from twinrun_service.store.runs import Store

_SAMPLES_AT_ONCE = 500


@dataclass(frozen=True)
class RunArchive:
    claim: Claim

    def recall(self, target: str, setting: str) -> list[Entry]:
        run_id, store = self.claim.run_id, Store(self.claim.engine)
        query = select(tables.journal).filter_by(run_id=run_id, target=target).order_by("step")
        with self.claim.engine.connect() as connection:
            steps = connection.execute(query).all()
        if any(step.setting != setting for step in steps):
            self._drop(target)
            return []
        return [Entry(Step.model_validate(s.body), store.step_samples(run_id, target, s.step)) for s in steps]

    def _drop(self, target: str) -> None:
        with self.claim.writing() as connection:
            for table in (tables.samples, tables.journal):
                connection.execute(delete(table).filter_by(run_id=self.claim.run_id, target=target))

    def keep(self, target: str, setting: str, entry: Entry) -> None:
        entry = Entry(redaction.hidden_in(entry.step), Spool(map(_hidden, entry.samples)))
        key: dict[str, object] = {"run_id": self.claim.run_id, "target": target}
        with self.claim.writing() as connection:
            key["step"] = connection.scalar(select(func.count()).select_from(tables.journal).filter_by(**key))
            step = {"setting": setting, "body": entry.step.model_dump(mode="json")}
            connection.execute(insert(tables.journal), key | step)
            _add_prompts(connection, entry.samples)
            key |= {"role": entry.step.role, "attempt": entry.step.attempt}
            for first in range(0, len(entry.samples), _SAMPLES_AT_ONCE):
                some = entry.samples[first : first + _SAMPLES_AT_ONCE]
                rows = [row_of(tables.samples, s) | key | {"prompt": _hash(s.prompt)} for s in some]
                connection.execute(insert(tables.samples), rows)

    def noise_floor(self, fingerprint: str) -> NoiseFloor | None:
        """From the latest run of stock against stock in which both arms were sound."""
        runs, suites, arms = tables.runs, tables.suites, tables.arms
        unsound = select(arms).where(
            arms.c.run_id == suites.c.run_id, arms.c.target == suites.c.target, arms.c.status != "sound"
        )
        query = (
            select(suites)
            .join(runs, runs.c.id == suites.c.run_id)
            .where(runs.c.null, suites.c.fingerprint == fingerprint, suites.c.flip_rate.is_not(None))
            .where(~unsound.exists())
            .order_by(runs.c.created_at.desc())
            .limit(1)
        )
        with self.claim.engine.connect() as connection:
            row = connection.execute(query).first()
        if row is None:
            return None
        return NoiseFloor(run=row.run_id, flip_rate=row.flip_rate, unstable=row.body["unstable"])


def _hidden(sample: Sample) -> Sample:
    # A failed request has no answer that a later run could compare.
    return redaction.hidden_in(sample) if sample.error else redaction.hidden_in_answers(sample)


def _add_prompts(connection: Connection, samples: Sequence[Sample]) -> None:
    # Sorted, so that two runs take PostgreSQL's row locks in the same order.
    places = sorted({_hash(sample.prompt): at for at, sample in enumerate(samples)}.items())
    for first in range(0, len(places), _SAMPLES_AT_ONCE):
        some = places[first : first + _SAMPLES_AT_ONCE]
        prompts = [{"sha256": sha256, "text": samples[at].prompt} for sha256, at in some]
        connection.execute(upsert(connection, tables.prompts).on_conflict_do_nothing(), prompts)


def _hash(prompt: str) -> str:
    return hashlib.sha256(prompt.encode(errors="surrogatepass")).hexdigest()
