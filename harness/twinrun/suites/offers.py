"""The installed suites and their options, for the command line, the API and the manual's tables."""

import json

from pydantic import Field, JsonValue, PydanticUserError

from twinrun import plugins
from twinrun.errors import BadInput
from twinrun.records.specs import GROUP, SuiteSpec, installed
from twinrun.records.values import Value


class OptionOffer(Value):
    name: str
    required: bool
    default: JsonValue
    meaning: str

    @property
    def cells(self) -> tuple[str, str, str]:
        spelled = "" if self.default is None else json.dumps(self.default, ensure_ascii=False)
        return self.name, "required" if self.required else spelled, self.meaning


class SuiteOffer(Value):
    name: str
    summary: str = ""
    package: str = ""
    version: str = ""
    default: list[str] = Field(default_factory=list)
    """The suites that it adds to a target that lists none."""
    options: list[OptionOffer] = Field(default_factory=list)
    json_schema: dict[str, JsonValue] = Field(default_factory=dict)
    """Of its entry in a target's `suites`."""
    problem: str | None = None
    """Why its plug-in cannot be loaded."""


def offers() -> list[SuiteOffer]:
    return [offer(name) for name in plugins.names(GROUP)]


def offer(name: str) -> SuiteOffer:
    try:
        plugin = installed(name)
        schema = plugin.kind.options.model_json_schema()
    except (BadInput, PydanticUserError) as error:
        return SuiteOffer(name=name, problem=str(error))
    return SuiteOffer(
        name=plugin.entry.name,
        summary=plugin.kind.summary,
        package=plugin.entry.distribution,
        version=plugin.entry.version,
        default=list(plugin.kind.default),
        options=_options(plugin.kind.options),
        json_schema=schema,
    )


def _options(spec: type[SuiteSpec]) -> list[OptionOffer]:
    defaults = spec.model_construct(name="").model_dump(mode="json")
    return [
        OptionOffer(
            name=name,
            required=field.is_required(),
            default=defaults.get(name),
            meaning=" ".join((field.description or "").split()),
        )
        for name, field in spec.model_fields.items()
        if name != "name"
    ]
