"""Of the cached bytecode files named on standard input, writes those that their source does not give."""

import importlib.util
import marshal
import os
import sys


def is_planted(path: str) -> bool:
    try:
        source = importlib.util.source_from_cache(path)
        with open(path, "rb") as cached, open(source, "rb") as text:  # noqa: PTH123
            data, code = cached.read(), text.read()
    # Python would not load it either.
    except (OSError, ValueError):
        return False
    levels = {
        f".{sys.implementation.cache_tag}{tag}.pyc": n for n, tag in enumerate(("", ".opt-1", ".opt-2"))
    }
    level = next((level for ending, level in levels.items() if path.endswith(ending)), None)
    if level is None or data[:4] != importlib.util.MAGIC_NUMBER:
        return False
    try:
        found = marshal.loads(data[16:])
        made = compile(code, found.co_filename, "exec", dont_inherit=True, optimize=level)
    except Exception:
        return True
    # Code with a NaN among its constants is not equal to itself.
    return bool(found != made and marshal.dumps(found, 2) != marshal.dumps(made, 2))


if __name__ == "__main__":
    given = map(os.fsdecode, sys.stdin.buffer.read().split(b"\0"))
    sys.stdout.buffer.write(b"\0".join(os.fsencode(path) for path in given if is_planted(path)))
