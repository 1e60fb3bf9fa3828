"""The routes and the command line as lines of text, of which a later version may lose none."""

from pathlib import Path
from types import SimpleNamespace

import typer

from twinrun_service.api.app import create_app
from twinrun_service.cli.main import app
from twinrun_service.settings import Settings

FILE = Path(__file__).parent / "interface.txt"
# A caller has to send these, so a new one breaks it.
REQUIRED = " is required"
_LIMITS = (
    "minimum",
    "exclusiveMinimum",
    "maximum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "maxItems",
    "pattern",
)


def today():
    document = create_app(SimpleNamespace(settings=Settings(api_token="unused"))).openapi()
    settings = (f"setting {name} exists" for name in Settings.model_fields)
    return {*of_the_api(document), *_of_a_command("twinrun", typer.main.get_command(app)), *settings}


def breaks(released, now):
    """Lines that are gone, and demands on something that was there without them."""
    gone = {line for line in released - now if not line.endswith(REQUIRED)}
    demands = {line for line in now - released if line.endswith(REQUIRED)}
    known = {line.partition(":")[0] for line in released}
    return sorted(gone | {line for line in demands if line.partition(":")[0] in known})


def of_the_api(document):
    schemas, shapes = document["components"]["schemas"], set()

    def kinds(schema, way):
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if "properties" not in schemas[name]:
                return kinds(schemas[name], way)
            shapes.add((way, name))
            return [name.removesuffix("-Input").removesuffix("-Output")]
        if "anyOf" in schema:
            return [kind for each in schema["anyOf"] for kind in kinds(each, way)]
        if "enum" in schema:
            return [repr(value) for value in schema["enum"]]
        if isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
            return [f"{schema['type']} of {kind}" for kind in kinds(inner, way)]
        limits = [f"{name}={schema[name]}" for name in _LIMITS if name in schema and way == "sent"]
        return [" ".join([schema.get("type", "anything"), *limits])]

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            for parameter in operation.get("parameters", []):
                name = f"{route}: {parameter['in']} {parameter['name']}"
                yield from (f"{name} takes {kind}" for kind in kinds(parameter["schema"], "sent"))
                yield from [name + REQUIRED] if parameter["required"] else []
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from (f"{route}: takes {kind}" for kind in kinds(body["schema"], "sent"))
            yield from [f"{route}: a token{REQUIRED}"] if "security" in operation else []
            for status, reply in operation["responses"].items():
                for media, body in reply.get("content", {}).items() if status.startswith("2") else ():
                    yield from (
                        f"{route}: {status} {media} {k}" for k in kinds(body.get("schema", {}), "given")
                    )
    done = set()
    while shapes - done:
        way, name = shape = min(shapes - done)
        done.add(shape)
        title = f"{way} {name.removesuffix('-Input').removesuffix('-Output')}"
        for key, schema in schemas[name]["properties"].items():
            yield from (f"{title}: {key} may be {kind}" for kind in kinds(schema, way))
        yield from (f"{title}: {key}{REQUIRED}" for key in schemas[name].get("required", []) if way == "sent")


def _of_a_command(name, command):
    yield f"{name}: exists"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        flags = [*parameter.opts, *parameter.secondary_opts]
        words = [f"argument {arguments.index(parameter) + 1}"] if parameter in arguments else flags
        takes = "nothing" if getattr(parameter, "is_flag", False) else "a value"
        many = " repeatedly" if parameter.multiple or parameter.nargs < 0 else ""
        yield from (f"{name}: {word} takes {takes}{many}" for word in words)
        yield from [f"{name}: {words[0]}{REQUIRED}"] if parameter.required else []
    for word, inner in getattr(command, "commands", {}).items():
        yield from _of_a_command(f"{name} {word}", inner)
