"""Keep each pass as it ends, and give the passes back to whoever goes on with the run."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select

from twinrun.results import NoiseFloor
from twinrun.runs.journal import Entry, Step
from twinrun.samples import Sample
from twinrun_service.store import tables
from twinrun_service.store.claims import Claim
from twinrun_service.store.rows import row_of, upsert
from twinrun_service.store.runs import sample_rows, stored_sample


@dataclass(frozen=True)
class RunArchive:
    claim: Claim

    def recall(self, target: str, setting: str) -> list[Entry]:
        run_id, samples = self.claim.run_id, defaultdict(list)
        query = select(tables.journal).filter_by(run_id=run_id, target=target).order_by("step")
        with self.claim.engine.connect() as connection:
            steps = connection.execute(query).all()
            rows = sample_rows(connection, run_id, tables.samples.c.target == target) if steps else []
        if any(step.setting != setting for step in steps):
            self._drop(target)
            return []
        for row in rows:
            samples[row["step"]].append(
                Sample(**stored_sample(row).model_dump(include=set(Sample.model_fields)))
            )
        return [Entry(Step.model_validate(step.body), samples[step.step]) for step in steps]

    def _drop(self, target: str) -> None:
        with self.claim.writing() as connection:
            for table in (tables.samples, tables.journal):
                connection.execute(delete(table).filter_by(run_id=self.claim.run_id, target=target))

    def keep(self, target: str, setting: str, entry: Entry) -> None:
        key: dict[str, object] = {"run_id": self.claim.run_id, "target": target}
        with self.claim.writing() as connection:
            key["step"] = connection.scalar(select(func.count()).select_from(tables.journal).filter_by(**key))
            step = {"setting": setting, "body": entry.step.model_dump(mode="json")}
            connection.execute(insert(tables.journal), key | step)
            if entry.samples:
                _add_samples(connection, entry, key)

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


def _add_samples(connection: Connection, entry: Entry, key: dict[str, object]) -> None:
    texts = {sample.prompt for sample in entry.samples}
    hashes = {text: hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest() for text in texts}
    # Sorted, so that two runs take PostgreSQL's row locks in the same order.
    prompts = [{"sha256": hashes[text], "text": text} for text in sorted(texts)]
    connection.execute(upsert(connection, tables.prompts).on_conflict_do_nothing(), prompts)
    key = key | {"role": entry.step.role, "attempt": entry.step.attempt}
    rows = [row_of(tables.samples, s) | key | {"prompt": hashes[s.prompt]} for s in entry.samples]
    connection.execute(insert(tables.samples), rows)
