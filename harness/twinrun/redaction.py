"""Find the secrets among variables and arguments, and keep them out of text."""

import re
from collections.abc import Iterable, Mapping, Sequence

HIDDEN = "***"

_SECRET = re.compile(r"(^|_)(TOKEN|KEY|APIKEY|SECRET|PASSWORD|CREDENTIALS?)($|_)", re.IGNORECASE)
_USER_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")


def secrets_in(env: Mapping[str, str], args: Sequence[str] = ()) -> set[str]:
    named = {value for name, value in env.items() if value and _SECRET.search(name)}
    return named.union(*(_USER_IN_URL.findall(text) for text in (*env.values(), *args)))


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: hide(value, secrets_in({name: value})) for name, value in env.items()}


def args_without_secrets(args: Sequence[str]) -> list[str]:
    secrets = secrets_in({}, args)
    return [hide(word, secrets) for word in args]
