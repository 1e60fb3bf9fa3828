"""The address of each page, and of what a page loads."""

from urllib.parse import quote, urlencode


def to(*parts: str, **query: object) -> str:
    """A part is one step of the path, whatever it holds. A value of None is left out."""
    path = "/" + "/".join(quote(part, safe="", errors="replace") for part in parts)
    given = urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
    return f"{path}?{given}" if given else path


def artifact(run_id: str, path: str) -> str:
    return to("api", "v1", "runs", run_id, "artifacts", *path.split("/"))


def log(run_id: str, path: str, line: int | None = None) -> str:
    return to("runs", run_id, "logs", *path.split("/"), line=line) + (f"#L{line}" if line else "")


def is_web(address: str | None) -> bool:
    """A fix's file may name any address, and `javascript:` must not become a link."""
    return (address or "").lower().startswith(("https://", "http://"))
