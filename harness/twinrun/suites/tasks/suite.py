"""Any lm-eval task, through lm-eval's own prompts, filters and metrics."""

import hashlib
import itertools
import json
import numbers
import random
import sys
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lm_eval
import numpy as np
from lm_eval.api.samplers import FirstNSampler
from pydantic import JsonValue

from twinrun.errors import BadInput, Inconclusive
from twinrun.files.spool import Spool
from twinrun.records.deltas import Metric
from twinrun.records.failures import Failure
from twinrun.records.samples import Sample
from twinrun.suites import collapse
from twinrun.suites.asking import concurrently
from twinrun.suites.client import Client, Reply, RequestFailed
from twinrun.suites.tasks import catalog, instances, lengths
from twinrun.suites.tasks.options import ONE_AT_A_TIME, TaskSpec

_SPARE = "train/"
# What lm-eval's filters give when they find nothing.
_UNPARSED = ("[invalid]", "")
# The batch that vLLM admits by default on all but the largest GPUs.
_GPU_CONCURRENCY = 256


@dataclass(frozen=True)
class _Question:
    name: str
    task: Any
    doc: dict[str, Any]
    requests: list[Any]
    """lm-eval's instances, without responses."""

    @property
    def generates(self) -> bool:
        return bool(self.task.OUTPUT_TYPE == "generate_until")

    @property
    def prompt(self) -> str:
        return str(self.requests[0].args[0])


class TaskSuite:
    def __init__(self, spec: TaskSpec, gsm8k_dir: Path | None, *, on_gpus: bool = False) -> None:
        self.spec, self._gsm8k_dir, self._on_gpus = spec, gsm8k_dir, on_gpus
        self._widest = _GPU_CONCURRENCY if on_gpus and "concurrency" not in spec.model_fields_set else 0
        # A task object keeps its sampler and instances on itself, and two arms may be asked at once.
        self._lock = threading.Lock()
        with catalog.preparing(spec):
            self._loaded = loaded = catalog.load(spec, gsm8k_dir)
            self.name = loaded.name
            self._spool: Spool[tuple[str, dict[str, Any], list[Any]]] = Spool()
            self._places: dict[str, int] = {}
            by_task = [list(self._spool_questions(key)) for key in loaded.tasks]
            firsts = [self._question(names[0]) for names in by_task]
            self.metrics = self._choose_metrics(firsts)
            # Taking turns makes the first answers a fair sample of a group, for judging collapse.
            turns = itertools.chain.from_iterable(itertools.zip_longest(*by_task))
            self.questions = [name for name in turns if name]
            self._first = firsts[0]
            self.scores_prompts = not all(question.generates for question in firsts)
            sampler = getattr(self._first.task, "sampler", None)
            self._shot_pool = sampler.fewshot_docs() if sampler else []
            self._shots_are_fixed = isinstance(sampler, FirstNSampler)
            self.spare_questions = self._spare_names()
            self.protocol = self._protocol()
            self.version = self._version()

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        def put(question: _Question) -> tuple[_Question, list[list[Any]] | RequestFailed]:
            try:
                return question, [self._respond(client, question, request) for request in question.requests]
            except RequestFailed as failure:
                return question, failure

        asked = map(self._question, questions)
        with closing(concurrently(put, asked, self.spec.concurrency, then=self._widest)) as answers:
            for question, responses in answers:
                yield self._sample(question, responses)

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        return collapse.judge(samples, baseline, chat=self.spec.chat)

    def may_be_misphrased(self, failure: Failure) -> bool:
        """An instruct model may end its answer at once when it is asked by completions."""
        return failure.diagnosis.signature == "empty" and "chat" not in self.spec.model_fields_set

    def rephrased(self) -> tuple["TaskSuite", str]:
        with ONE_AT_A_TIME:
            by_chat = TaskSuite(
                self.spec.model_copy(update={"chat": True}), self._gsm8k_dir, on_gpus=self._on_gpus
            )
        why = "Stock answers nothing by completions"
        return by_chat, f"{why}, so both arms were asked {self.name} by chat. `--no-chat` forbids that."

    def damage(self, before: Sequence[Sample], after: Sequence[Sample]) -> Sequence[collapse.Damage]:
        return collapse.damage(before, after)

    def news(self, before: Sequence[Sample], after: Sequence[Sample]) -> Sequence[str]:
        return list(lengths.news(self.name, before, after)) if self._first.generates else []

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        was, now = (
            {s.question: hash(s.answer) for s in reversed(arm) if not s.error} for arm in (before, after)
        )
        both = was.keys() & now.keys()
        if not both or not self._first.generates:
            return {}
        shares = collapse.shares(before), collapse.shares(after)
        return {
            "same_answer": round(sum(was[question] == now[question] for question in both) / len(both), 4),
            **lengths.figures(before, after),
            "symptoms": [
                {"symptom": name, "before": round(share, 4), "after": round(shares[1][name], 4)}
                for name, share in shares[0].items()
                if share or shares[1][name]
            ],
        }

    def _spool_questions(self, key: str) -> Iterator[str]:
        """Shots come from one random stream, so prompts are built once, in the data's order."""
        task = self._loaded.tasks[key]
        prefix = f"{task.task_name}/" if len(self._loaded.tasks) > 1 else ""
        for index, doc in task.doc_iterator(limit=self.spec.limit):
            question = self._prepare(sys.intern(f"{prefix}{index}"), task, index, doc)
            self._places[question.name] = len(self._spool)
            self._spool.append((key, doc, question.requests))
            yield question.name

    def _prepare(self, name: str, task: Any, index: int, doc: dict[str, Any]) -> _Question:
        chat = {"apply_chat_template": self.spec.chat, "chat_template": _as_json if self.spec.chat else None}
        context = task.fewshot_context(
            doc,
            num_fewshot=task.config.num_fewshot,
            fewshot_as_multiturn=self.spec.chat,
            gen_prefix=task.doc_to_prefix(doc),
            **chat,
        )
        metadata = (task.task_name, index, task.config.repeats)
        requests = task.construct_requests(doc=doc, ctx=context, metadata=metadata, **chat)
        return _Question(name, task, doc, requests if isinstance(requests, list) else [requests])

    def _spare_names(self) -> list[str]:
        task = self._first.task
        if self.spec.limit or task.config.process_docs or not self._loaded.training:
            return []
        shots = self._shot_pool[: task.config.num_fewshot] if self._shots_are_fixed else []
        free = {doc["question"] for doc in self._loaded.training}
        free.difference_update(doc.get("question") for doc in shots)
        free.difference_update(doc.get("question") for _, doc, _ in self._spool)
        training = enumerate(self._loaded.training)
        return [f"{_SPARE}{index}" for index, doc in training if doc["question"] in free]

    def _question(self, name: str) -> _Question:
        if name in self._places:
            key, doc, requests = self._spool[self._places[name]]
            return _Question(name, self._loaded.tasks[key], doc, requests)
        index = int(name.removeprefix(_SPARE))
        task, doc = self._first.task, self._loaded.training[index]
        pool = [shot for shot in self._shot_pool if shot.get("question") != doc["question"]]
        count = min(task.config.num_fewshot, len(pool))
        with self._lock:
            shots = pool if self._shots_are_fixed else random.Random(index).sample(pool, count)
            task.sampler = FirstNSampler(shots)
            return self._prepare(name, task, index, doc)

    def _respond(self, client: Client, question: _Question, request: Any) -> list[Any]:
        if request.request_type != "generate_until":
            return [instances.loglikelihood(client, *request.args)]
        settings = instances.settings_for(request.args[1], self.spec)
        seeds = (settings["seed"] + repeat for repeat in range(request.repeats or 1))
        return [instances.generate(client, request.args[0], settings | {"seed": s}, self.spec) for s in seeds]

    def _sample(self, question: _Question, responses: list[list[Any]] | RequestFailed) -> Sample:
        asked = Sample(suite=self.name, question=question.name, prompt=question.prompt)
        if isinstance(responses, RequestFailed):
            return collapse.unanswered(asked, responses)
        plain = [list(map(instances.for_lm_eval, repeats)) for repeats in responses]
        values, filtered = self._score(question, plain)
        scores = {metric.name: _fraction(values.get(metric.name)) for metric in self.metrics}
        if unfit := [name for name, score in scores.items() if score is None]:
            raise Inconclusive(
                f"{self.name} gave question {question.name} the {unfit[0]} {values.get(unfit[0])!r}, and "
                "twinrun compares scores between 0 and 1. Leave that metric out, in a task file."
            )
        target = str(question.task.doc_to_target(question.doc))
        reply = responses[0][0]
        if not isinstance(reply, Reply):
            choices = [
                {"text": request.args[1], "logprob": repeats[0].logprob}
                for request, repeats in zip(question.requests, responses, strict=True)
                # `acc_mutual_info` asks for each choice again, without the question.
                if request.args[0] or not question.prompt
            ]
            answer = max(choices, key=lambda choice: choice["logprob"])["text"]
            symptoms = ["guessing"] if reply.nats_a_token > collapse.GUESSING_NATS else []
            detail: dict[str, Any] = {"target": target, "choices": choices, "symptoms": symptoms}
            return asked.model_copy(update={"answer": answer, "scores": scores, "detail": detail})
        extracted = {name: str(results[0]) for name, results in filtered.items()}
        right = any(scores[metric.name] == float(metric.higher_is_better) for metric in self.metrics)
        parsed = any(text.strip() not in _UNPARSED for text in extracted.values())
        symptoms = collapse.symptoms(reply, right=right, parsed=parsed, target=target)
        detail = {"target": target, "extracted": extracted, "symptoms": symptoms}
        sample = reply.answering(asked, scores=scores, detail=detail)
        marks = collapse.marks(sample, reply.stop_string)
        return sample.model_copy(update={"detail": detail | {"marks": marks}})

    def _score(
        self, question: _Question, responses: list[list[Any]]
    ) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """The values by lm-eval's name for them, and what each filter made of the responses."""
        task = question.task
        answered = [
            replace(request, resps=list(repeats), filtered_resps={})
            for request, repeats in zip(question.requests, responses, strict=True)
        ]
        with self._lock:
            task._instances = answered
            task.apply_filters()
            filtered = {
                name: [request.filtered_resps[name] for request in answered]
                for name in answered[0].filtered_resps
            }
            values = {
                f"{metric},{name}": value
                for name, results in filtered.items()
                for metric, value in task.process_results(question.doc, results).items()
            }
        return values, filtered

    def _choose_metrics(self, firsts: list[_Question]) -> list[Metric]:
        """Only a mean of scores between 0 and 1 can be paired by question and held to a margin."""
        found = [self._pairable(question) for question in firsts]
        names = [name for name in found[0] if all(name in other for other in found)]
        if not names:
            raise BadInput(
                f"{self.name} has no metric that scores every question between 0 and 1, so its answers "
                "cannot be paired. Choose another task, or one member if it is a group."
            )
        wanted = self.spec.metric or names[0]
        primary = next((name for name in names if wanted in (name, name.partition(",")[0])), None)
        if primary is None:
            raise BadInput(f"{self.name} has no metric {wanted}. Choose one of: {'; '.join(names)}.")
        return [Metric(name=name, primary=name == primary, higher_is_better=found[0][name]) for name in names]

    def _pairable(self, question: _Question) -> dict[str, bool]:
        """Whether higher is better, by metric. A task names its metrics only by scoring something."""
        task = question.task
        target = task.doc_to_target(question.doc)
        model_answer = str(target[0] if isinstance(target, list) and target else target)
        trials = []
        for text in (model_answer, "No."):
            responses = [
                [text] * (request.repeats or 1)
                if request.request_type == "generate_until"
                else [(-1.0, False)]
                for request in question.requests
            ]
            trials.append(self._score(question, responses)[0])
        pairable = {}
        for name in trials[0]:
            metric = name.rpartition(",")[0]
            averaged = getattr(task.aggregation().get(metric), "__name__", "mean") in ("mean", "nanmean")
            if averaged and all(_fraction(trial.get(name)) is not None for trial in trials):
                pairable[name] = task.higher_is_better().get(metric) is not False
        return pairable

    def _version(self) -> str:
        """A task may score by fields that are in no prompt, such as other names for the answer."""
        digest = hashlib.sha256(f"{self._loaded.definition} {self._widest}".encode())
        spare = self._loaded.training if self.spare_questions else []
        for doc in itertools.chain((doc for _, doc, _ in self._spool), spare):
            digest.update(json.dumps(doc, default=str).encode())
        return digest.hexdigest()

    def _protocol(self) -> dict[str, JsonValue]:
        digest = hashlib.sha256()
        for question in map(self._question, self.questions):
            asked = [request.args for request in question.requests], question.task.doc_to_target(question.doc)
            digest.update(json.dumps(asked, default=str).encode())
        task = self._first.task
        protocol: dict[str, JsonValue] = {
            "source": self._loaded.source,
            "sha256": digest.hexdigest(),
            "lm_eval": lm_eval.__version__,
            "questions": len(self.questions),
            "shots": task.config.num_fewshot,
            "fixed_shots": self._shots_are_fixed,
            "chat": self.spec.chat,
        }
        if self._first.generates:
            settings = instances.settings_for(self._first.requests[0].args[1], self.spec)
            shown = ("max_tokens", "temperature", "top_p", "top_k", "stop")
            protocol |= {key: settings[key] for key in shown if key in settings}
            protocol["thinking"] = self.spec.thinking
        return protocol


def _as_json(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    """The server applies the chat template. This is also how lm-eval logs a chat prompt."""
    return json.dumps(messages, ensure_ascii=False)


def _fraction(value: object) -> float | None:
    """A sum of probabilities can pass 1 by rounding."""
    if isinstance(value, numbers.Real | np.bool_) and 0 <= float(value) <= 1 + 1e-6:
        return min(float(value), 1.0)
    return None
