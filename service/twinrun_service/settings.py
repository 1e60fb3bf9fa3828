"""Settings, from `TWINRUN_*` variables and then `twinrun.toml`."""

import os
import re
import tomllib
from collections.abc import Sequence
from datetime import date
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text, typed_path
from twinrun.github.api import App, Credentials
from twinrun.records.documents import MAX_DEPTH, explain
from twinrun.records.targets import Arguments, Name
from twinrun.runs.nodes import LOCAL, Node, Nodes
from twinrun.runtimes import registry
from twinrun.runtimes.provider import AnyProvider
from twinrun_service.bot.repositories import Repositories
from twinrun_service.nightly.schedules import Schedules

SETTINGS_FILE = "twinrun.toml"
_ORIGIN = f"{SETTINGS_FILE} or a TWINRUN_ variable"
_TOO_DEEP = f"{SETTINGS_FILE} is over the limit of {MAX_DEPTH} levels."
# tomllib's time and memory grow with the square of the parts of a dotted key.
_DEEP_KEY = re.compile(
    r"""(?:^[ \t]*+\[*+|[{,])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.)"""
    f"{{{MAX_DEPTH}}}",
    re.MULTILINE,
)
# tomllib does not say how an integer was typed, so these cannot be told from their plain spellings.
_ODD_INTEGER = re.compile(
    r"(?<=[\s=,\[])(?:0x(?:_?[0-9a-fA-F])+|0o(?:_?[0-7])+|0b(?:_?[01])+|[+-]0|(?:\+|-?(?=[0-9]+_))[1-9](?:_?[0-9])*)"
    r"(?![\w.])"
)
_WEEK_S = 7 * 24 * 3600
_OFFICIAL_IMAGES = ["vllm/vllm-openai[:@]*", "vllm/vllm-openai-cpu[:@]*", "vllm/vllm-omni[:@]*", "local:*"]

Folder = Annotated[Path, AfterValidator(lambda path: typed_path(path).absolute())]

Days = Annotated[float, Field(ge=0, le=36_500)]


def _standard_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default) / "twinrun"


def _installed(runtime: str) -> str:
    try:
        return registry.require(runtime).name
    except BadInput as error:
        raise ValueError(str(error)) from error


class Settings(BaseSettings):
    """A keyword outranks a variable."""

    model_config = SettingsConfigDict(
        env_prefix="TWINRUN_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    home: Folder = Field(default_factory=lambda: _standard_folder("XDG_DATA_HOME", "~/.local/share"))
    cache: Folder = Field(default_factory=lambda: _standard_folder("XDG_CACHE_HOME", "~/.cache"))
    database_url: SecretStr | None = None
    gsm8k_dir: Folder | None = None
    whisper: str | None = None
    runtime: Annotated[str, AfterValidator(_installed)] = registry.DEFAULT
    runtimes: dict[str, dict[str, Any]] = Field(default_factory=dict, repr=False)
    """A table for each runtime, which its provider checks."""
    nodes: Nodes = [LOCAL]
    start_timeout: float = Field(1800, gt=0, le=_WEEK_S)
    request_timeout: float = Field(600, gt=0, le=_WEEK_S)
    endpoint_api_key: SecretStr | None = None
    endpoint_api_keys: dict[str, SecretStr] = {}
    pass_env: list[str] = []
    margin: float = Field(0.01, gt=0, lt=1)
    alpha: float = Field(0.012, gt=0, lt=0.5)
    max_passes: int = Field(8, ge=1, le=64)
    max_added_questions: int = Field(8000, ge=0)
    short_way: bool = True
    github_url: str = "https://api.github.com"
    github_token: SecretStr | None = None
    github_app_id: str | None = None
    github_app_key: SecretStr | None = None
    commit_image: str | None = None
    build_command: Annotated[Arguments, NoDecode] = []
    side_by_side: bool = True
    reuse_days: Days = 30
    keep_audio_days: Days = 14
    keep_logs_days: Days = 90
    keep_samples_days: Days = 90
    keep_images_days: Days = 14
    lease_seconds: float = Field(60, ge=1, le=_WEEK_S)
    worker_runs: int = Field(4, ge=1, le=256)
    max_queued: int = Field(200, ge=1)
    api_token: SecretStr | None = None
    api_tokens: dict[Name, SecretStr] = {}
    private: bool = False
    allowed_images: list[str] = _OFFICIAL_IMAGES
    allowed_endpoints: list[str] = []
    allowed_roots: list[Folder] = []
    fixes_dir: Folder | None = None
    schedules: Schedules = []
    repositories: Repositories = []
    github_webhook_secret: SecretStr | None = None
    webhook_url: SecretStr | None = None
    public_url: str | None = None

    @property
    def usable_nodes(self) -> list[Node]:
        if self.runtime != registry.DEFAULT:
            return [LOCAL]
        return [node for provider in self.providers() for node in provider.settings.nodes]

    @property
    def github_credentials(self) -> Credentials:
        """An App outranks a token."""
        if bool(self.github_app_id) != bool(self.github_app_key):
            raise BadInput("A GitHub App needs both `github_app_id` and `github_app_key`.")
        if self.github_app_id and self.github_app_key:
            return App(self.github_app_id, self.github_app_key.get_secret_value())
        return self.github_token.get_secret_value() if self.github_token else None

    def providers(self, runtime: str | None = None) -> Sequence[AnyProvider]:
        """One for each node of that runtime, or of the chosen one."""
        runtime = runtime or self.runtime
        flat = registry.FLAT_KEYS.get(runtime, {})
        given = {key: getattr(self, name) for key, name in flat.items() if name in self.model_fields_set}
        return registry.providers(runtime, self.runtimes.get(runtime, {}) | given, self.cache)

    def artifacts_of(self, run_id: str) -> Path:
        return self.home / "artifacts" / run_id

    def with_options(self, **options: object) -> "Settings":
        """Options of the command line outrank variables and the file. None means not given."""
        changed = self.model_copy()
        for name, value in options.items():
            if value is not None:
                try:
                    self.__pydantic_validator__.validate_assignment(changed, name, value)
                except ValidationError as error:
                    raise explain(error, Settings, "the command line") from error
        return changed


class _SettingsFromFile(Settings):
    """A variable outranks the file, though not an argument that a program gives to `Settings`."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


class _Float(float):
    """Remembers how it was typed, in case it is meant as text: release `0.20` is not 0.2."""

    def __init__(self, typed: str) -> None:
        self.typed = typed


def load_settings() -> Settings:
    path = Path(SETTINGS_FILE)
    text = read_text(path, limit=MIB) if path.exists() else ""
    try:
        found = _settings_from(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(
            f"{path} is not valid TOML: {error}. Text goes in quotes, single ones if it has backslashes."
        ) from error
    except RecursionError as error:
        raise BadInput(_TOO_DEEP) from error
    except SettingsError as error:
        raise BadInput(f"A TWINRUN_ variable that holds a list must be JSON: {error}.") from error
    except ValidationError as error:
        raise explain(error, Settings, _ORIGIN) from error
    except (ValueError, OverflowError) as error:
        raise BadInput(f"{_ORIGIN} holds a number that is too large.") from error
    return Settings.model_construct(found.model_fields_set, **dict(found))


def _settings_from(text: str) -> Settings:
    if _DEEP_KEY.search(text):
        raise BadInput(_TOO_DEEP)
    values = tomllib.loads(text, parse_float=_Float)
    # These would reach pydantic-settings as options of its own.
    if own := [key for key in values if key.startswith("_")]:
        raise BadInput(f"{SETTINGS_FILE}: {own[0]}: unknown key")
    try:
        return _SettingsFromFile(**values)
    except ValidationError as error:
        # Only the model knows where text is wanted.
        unquoted = [problem for problem in error.errors() if problem["type"] in ("string_type", "path_type")]
    respelled = {int(typed, 0) for typed in _ODD_INTEGER.findall(text)}
    for problem in unquoted:
        _quote(values, problem["loc"], problem["input"], respelled)
    return _SettingsFromFile(**values)


def _quote(values: Any, place: tuple[int | str, ...], value: object, respelled: set[int]) -> None:
    """Turn the value at `place` into the text that was typed, if that is known."""
    try:
        holder = reduce(getitem, place[:-1], values)
        if holder[place[-1]] is not value:
            return
    # It came from a variable.
    except (LookupError, TypeError):
        return
    if isinstance(value, _Float):
        holder[place[-1]] = value.typed
    elif type(value) in (bool, date) or (type(value) is int and value not in respelled):
        holder[place[-1]] = str(value).lower()
