"""Find an lm-eval task by name or file, and load it as the `lm_eval` command would."""

import difflib
import functools
import glob
import hashlib
import logging
import random
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import datasets
import httpx2
import lm_eval.tasks
import lm_eval.utils
import numpy as np
import pyarrow
from lm_eval.api.samplers import FirstNSampler
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from twinrun.errors import BadInput, TwinrunError, Unreachable
from twinrun.files.text import typed_path
from twinrun.records.specs import kinds
from twinrun.records.targets import is_task_file
from twinrun.suites import gsm8k, problems
from twinrun.suites.tasks.options import TaskSpec

_SHIPPED = Path(lm_eval.tasks.__file__).parent
_GSM8K_FILE = _SHIPPED / "gsm8k" / "gsm8k.yaml"
# The `lm_eval` command's defaults.
_RANDOM_SEED, _NUMPY_SEED, _FEWSHOT_SEED = 0, 1234, 1234
_GLOBAL_SEEDS = threading.Lock()
# Those of lm-eval's extras that twinrun offers under the same names.
EXTRAS = ("ifeval", "longbench", "math", "multilingual", "ruler")

# lm-eval compiles a template anew for every shot of every question, which is most of a task's start.
lm_eval.utils.env.from_string = functools.lru_cache(maxsize=256)(lm_eval.utils.env.from_string)
# Its warnings advise on flags of the `lm_eval` command, which twinrun's users do not have.
logging.getLogger("lm_eval").setLevel(logging.ERROR)
datasets.disable_progress_bars()


@dataclass(frozen=True)
class Loaded:
    name: str
    source: str
    tasks: dict[str, Any]
    """lm-eval's task objects by name: one, or the members of a group."""
    training: list[gsm8k.Problem]
    """GSM8K's training split, if this is a task on GSM8K."""
    definition: str = ""
    """Differs wherever the same answer could get another score."""


@contextmanager
def preparing(spec: TaskSpec) -> Iterator[None]:
    """Seed the generators that tasks shuffle with, and explain whatever a task's own code raises."""
    with _GLOBAL_SEEDS:
        states = random.getstate(), np.random.get_state()
        random.seed(_RANDOM_SEED)
        np.random.seed(_NUMPY_SEED)
        try:
            yield
        except TwinrunError:
            raise
        except (ConnectionError, httpx2.HTTPError, datasets.exceptions.DatasetNotFoundError) as error:
            raise Unreachable(
                f"Cannot download the data of {spec.name}: {_brief(error)}. "
                "Set HF_TOKEN if it is gated, or give a task file that names local data files."
            ) from error
        except Exception as error:
            if missing := _missing_package(error):
                raise BadInput(f"The task {spec.name} needs {missing}.") from error
            raise BadInput(f"lm-eval cannot prepare the task {spec.name}: {_brief(error)}.") from error
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def load(spec: TaskSpec, gsm8k_dir: Path | None) -> Loaded:
    manager, config = find(spec.name)
    name = config.get("group") or config.get("task")
    if not isinstance(name, str):
        raise BadInput(f"{spec.name} is not an lm-eval task file: it needs a `task` or `group` name.")
    splits, source = None, None
    if spec.name == problems.NAME:
        name, splits, source = problems.NAME, problems.splits(), problems.SOURCE
    elif config.get("dataset_path") in (gsm8k.REPOSITORY, "gsm8k") and config.get("dataset_name") == "main":
        splits, source = gsm8k.load(gsm8k_dir), str(gsm8k_dir or gsm8k.REPOSITORY)
    if splits:
        data = datasets.DatasetDict({key: _dataset(rows) for key, rows in splits.items()})
        config |= {"task": name, "custom_dataset": lambda **_: data}
    _refuse_unsafe(name, config.get("unsafe_code"))
    tasks = manager.load([name if name in manager.task_index and not splits else config])["tasks"]
    if not tasks:
        raise BadInput(f"{spec.name} holds no task.")
    for task in tasks.values():
        _adapt(task, spec)
    source = source or ", ".join(sorted({str(task.DATASET_PATH) for task in tasks.values()}))
    tested_on_gsm8k = spec.name != problems.NAME and config.get("test_split") == "test"
    training = splits["train"] if splits and tested_on_gsm8k else []
    return Loaded(name, source, tasks, training, _definition(spec.name, tasks))


def _dataset(rows: list[gsm8k.Problem]) -> Any:
    """Without a fingerprint, the library would make copies of the whole table to hash it."""
    return datasets.Dataset(pyarrow.Table.from_pylist(rows), fingerprint=uuid.uuid4().hex)


def _definition(name: str, tasks: dict[str, Any]) -> str:
    """lm-eval's version stands for the tasks that it ships."""
    if not is_task_file(name):
        return name
    scoring = ("filter_list", "metric_list", "process_results", "repeats")
    configs = [{key: task.dump_config().get(key) for key in scoring} for task in tasks.values()]
    # A function shows as its name and its address. The files hold its code.
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(configs))
    code = [file.read_bytes() for file in sorted(typed_path(name).parent.glob("*.py"))]
    return hashlib.sha256(b"\0".join([text.encode(), *code])).hexdigest()


def find(name: str) -> tuple[Any, dict[str, Any]]:
    """Indexing every shipped task takes lm-eval over ten seconds, so only a group pays for it."""
    bare = TaskManager(include_defaults=False)
    if name in ("gsm8k", problems.NAME):
        return bare, load_yaml(_GSM8K_FILE)
    if is_task_file(name):
        path = typed_path(name)
        if not path.is_file():
            raise BadInput(f"The task file {name} does not exist.")
        _refuse_unsafe(name, load_yaml(path, resolve_func=False).get("unsafe_code"))
        config = load_yaml(path)
        return (_group_manager(path.parent, config) if "group" in config else bare), config
    for path in _SHIPPED.glob(f"*/{glob.escape(name).replace('_', '[-_]')}.yaml"):
        if (found := load_yaml(path, resolve_func=False)).get("task") == name:
            _refuse_unsafe(name, found.get("unsafe_code"))
            return bare, load_yaml(path)
    entry = TaskManager(include_defaults=False, include_path=_folders_naming(name)).task_index.get(name)
    if entry is None:
        known = {*kinds(), problems.NAME, *(path.stem for path in _SHIPPED.rglob("*.yaml"))} - {name}
        close = difflib.get_close_matches(name, sorted(known), n=1)
        advice = f"Did you mean {close[0]}?" if close else "`lm_eval ls tasks` lists the tasks."
        raise BadInput(f"{name} is neither a suite, an lm-eval task nor a task file. {advice}")
    if entry.cfg is None or "group" in entry.cfg:
        return TaskManager(), {"group": name}
    _refuse_unsafe(name, entry.cfg.get("unsafe_code"))
    return bare, load_yaml(entry.yaml_path)


def _group_manager(folder: Path, config: dict[str, Any]) -> Any:
    beside = TaskManager(include_defaults=False, include_path=folder)
    members = config.get("task") or []
    if all(isinstance(member, str) and member in beside.all_subtasks for member in members):
        return beside
    return TaskManager(include_path=folder)


def _folders_naming(name: str) -> list[Path]:
    """Shared parts of task files have no suffix, and may hold a tag."""
    word = name.encode(errors="replace")
    whole = re.compile(rb"(?<![\w/-])" + re.escape(word) + rb"(?![\w/-])")

    def names_it(path: Path) -> bool:
        if path.suffix not in (".yaml", "") or not path.is_file():
            return False
        text = path.read_bytes()
        return word in text and whole.search(text) is not None

    return [f for f in sorted(_SHIPPED.iterdir()) if f.is_dir() and any(map(names_it, f.rglob("*")))]


def _refuse_unsafe(name: str, unsafe: object) -> None:
    if unsafe:
        raise BadInput(
            f"The task {name} runs code that the model writes, which twinrun does not do. "
            "Run it with `lm_eval --log_samples` in a sandbox, then use `twinrun compare`."
        )


def _adapt(task: Any, spec: TaskSpec) -> None:
    name = task.task_name
    _refuse_unsafe(name, getattr(task, "UNSAFE_CODE", False))
    if getattr(task, "MULTIMODAL", False):
        raise BadInput(f"The task {name} needs images or audio, and this suite sends only text.")
    if task.OUTPUT_TYPE == "loglikelihood_rolling":
        raise BadInput(f"The task {name} measures perplexity. Use the suite `logprobs` for that.")
    if task.OUTPUT_TYPE != "generate_until" and (spec.chat or spec.max_tokens):
        raise BadInput(f"The task {name} generates nothing, so leave out `chat` and `max_tokens`.")
    shots = (task.config.num_fewshot or 0) if spec.shots is None else spec.shots
    if shots and task.config.num_fewshot == 0:
        raise BadInput(f"The task {name} is defined without shots, so leave out `shots`.")
    pool = task.sampler.fewshot_docs() if shots and hasattr(task, "sampler") else []
    if shots > len(pool):
        raise BadInput(f"The task {name} has {len(pool)} examples, too few for {shots} shots. Lower `shots`.")
    task.set_config(key="num_fewshot", value=shots)
    if spec.fixed_shots and shots:
        task.sampler = FirstNSampler(pool)
    task.set_fewshot_seed(seed=_FEWSHOT_SEED)


def _missing_package(error: BaseException | None) -> str | None:
    """Which one, and how to get it. A task may raise an error of its own in place of the import's."""
    while error and not (isinstance(error, ImportError) and error.name):
        error = error.__cause__ or error.__context__
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return None
    module = error.name.partition(".")[0]
    extras = [
        extra
        for extra in metadata.metadata("lm_eval").get_all("Provides-Extra", [])
        for needed in map(Requirement, metadata.requires("lm_eval") or [])
        if f"{canonicalize_name(needed.name)}-".startswith(f"{canonicalize_name(module)}-")
        if needed.marker and needed.marker.evaluate({"extra": extra})
    ]
    offered = [f"twinrun[{extra}]" for extra in extras if extra in EXTRAS]
    ways = [f"`pip install '{name}'`" for name in offered or [f"lm-eval[{extra}]" for extra in extras]]
    advice = f"Run {' or '.join(ways)}" if ways else "Install the package that has it"
    return f"the module {module}. {advice}"


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"
