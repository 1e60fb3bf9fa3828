"""Make the Compose stack's two base images from this machine's files, where no registry can be reached.

Prints the lines for `.env` that name them. Run it with the Python of a development install, on a machine
with OpenSSH's client and Debian's PostgreSQL.
"""

import argparse
import sys
import tomllib
from contextlib import closing
from importlib.metadata import PackageNotFoundError
from pathlib import Path

from twinrun.errors import BadInput, NodeFault, TwinrunError
from twinrun.local import host
from twinrun.local.archives import Files, tree
from twinrun.local.images import imported
from twinrun.runtimes.docker.engines import connect

_DATA = "/var/lib/postgresql/data"
# As much of the official image's entry point as the stack uses.
_START_POSTGRES = """#!/bin/sh
set -e
chown postgres: "$PGDATA"
as_postgres="setpriv --reuid postgres --regid postgres --clear-groups"
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    printf %s "${POSTGRES_PASSWORD:?}" >/tmp/password
    $as_postgres initdb -U "$POSTGRES_USER" --pwfile /tmp/password --auth scram-sha-256 --encoding UTF8
    rm /tmp/password
    echo "CREATE DATABASE \\"$POSTGRES_USER\\"" | $as_postgres postgres --single postgres
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
fi
exec $as_postgres postgres -c 'listen_addresses=*' -c unix_socket_directories=/tmp -c jit=off
"""


def python_files(extras: str) -> Files:
    """With twinrun's dependencies in place, the Dockerfile has nothing to download."""
    certificates = Path("/etc/ssl/certs/ca-certificates.crt")
    return {
        **host.python_root(),
        **host.programs({"ssh": "openssh-client", "mkdir": "coreutils", "chown": "coreutils"}),
        # The worker makes an image of its own Python in turn, in which to look for GPUs.
        **host.programs({"bash": "bash"}, "/bin"),
        "/usr/bin/ldd": Path("/usr/bin/ldd"),
        **host.installed(_requirements(extras)),
        **host.libraries(),
        **({str(certificates): certificates} if certificates.exists() else {}),
    }


def _requirements(extras: str) -> list[str]:
    document = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    optional = document["project"]["optional-dependencies"]
    if unknown := set(extras.split(",")) - set(optional):
        raise BadInput(f"twinrun has no extra {min(unknown)!r}. It has {', '.join(optional)}.")
    chosen = [requirement for extra in extras.split(",") for requirement in optional[extra]]
    return ["pip", *document["build-system"]["requires"], *document["project"]["dependencies"], *chosen]


def postgres_files() -> tuple[Files, Path]:
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not found:
        raise NodeFault("PostgreSQL is not installed. On Debian or Ubuntu: apt-get install postgresql")
    home = found[-1].parents[1]
    share, zones = Path("/usr/share/postgresql", home.name), Path("/usr/share/zoneinfo")
    binaries = [home / "bin" / name for name in ("initdb", "postgres", "pg_isready", "psql", "pg_dump")]
    files: Files = {
        **{str(binary): binary for binary in binaries},
        **host.linked(binaries),
        **tree(home / "lib", str(home / "lib"), ["bitcode", "llvmjit*"]),
        **tree(share, str(share), ["man"]),
        **tree(zones, str(zones), ["right", "posix"]),
        **host.programs({"sh": "dash"}, "/bin"),
        **host.programs({"setpriv": "util-linux", "chown": "coreutils", "rm": "coreutils"}),
        "/usr/bin/start-postgres": _START_POSTGRES.encode(),
        "/etc/passwd": b"root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\n",
        "/etc/group": b"root:x:0:\npostgres:x:999:\n",
        "/tmp": None,
        _DATA: None,
    }
    return files, home / "bin"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", default="postgresql,audio", help="Those of twinrun's to include.")
    extras = parser.parse_args().extras
    try:
        with closing(connect()) as engine:
            files, programs = postgres_files()
            env = {"PATH": f"{programs}:/usr/bin:/bin", "PGDATA": _DATA}
            postgres = imported(engine, "postgres", files, env, ["start-postgres"])
            # pip reads the second the wrong way round: 0 turns isolation off.
            env = host.python_env() | {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
            python = imported(engine, "service-base", python_files(extras), env, ["python3"])
    except (TwinrunError, PackageNotFoundError) as error:
        sys.exit(f"error: {error}")
    print(f"POSTGRES_IMAGE={postgres}\nPYTHON_IMAGE={python}\nEXTRAS={extras}")


if __name__ == "__main__":
    main()
