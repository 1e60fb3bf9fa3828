"""The Helm chart, installed from inside the test cluster, with a PostgreSQL server on a socket."""

import json
import os
import runpy
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2

from tests.clusters import images, kubernetes
from tests.clusters.operators import output
from tests.clusters.sandbox import ROOT, Sandbox
from tests.integration.services import TOKEN, Postgres
from tests.standin import write_problems
from twinrun.local import host
from twinrun.local.archives import tree

NAMESPACE, MODEL = "service", "/models/empty"
_IMAGE, _HOME = "localhost/twinrun:1", "/var/lib/twinrun"
_KUBECTL = ("kubectl", f"--namespace={NAMESPACE}")


def kubectl(*words):
    return output(*_KUBECTL, *words)


@contextmanager
def installed(workers=1, problems=150, **settings):
    """Gives a client of its API. Arms run in the namespace `default`."""
    box = Sandbox(Path(os.environ["KUBECONFIG"]).parent, {}, within=True)
    kubernetes.load(box, _image(box.folder))
    output("kubectl", "create", "namespace", NAMESPACE)
    home = kubernetes.add_claim(box, "home", NAMESPACE)
    (model := box.folder / "volumes" / "twinrun" / Path(MODEL).name).mkdir()
    (model / "config.json").write_text("{}")
    write_problems(home / "sums", test=problems, train=problems)
    (home / "database").mkdir()
    with ExitStack() as stack:
        postgres = Postgres(home / "database")
        postgres.start()
        stack.callback(postgres.stop)
        url = postgres.new_database().replace(str(home), _HOME)
        secrets = [f"--from-literal=TWINRUN_{x}" for x in (f"API_TOKEN={TOKEN}", f"DATABASE_URL={url}")]
        kubectl("create", "secret", "generic", "twinrun", *secrets)
        settings |= {"gsm8k_dir": f"{_HOME}/sums", "allowed_images": [kubernetes.IMAGE]}
        settings |= {"runtimes": {"kubernetes": {"namespace": "default"}}}
        small = {"resources": {"requests": {"cpu": "10m"}}}
        values = {"image": _IMAGE, "home": {"claim": "home"}, "settings": settings, "api": small}
        values |= {
            "worker": small | {"replicas": workers},
            "podTemplate": {"metadata": {"labels": {"a": "b"}}},
        }
        helm = ["helm", f"--namespace={NAMESPACE}"]
        stack.callback(output, *helm, "uninstall", "twinrun", "--wait", "--ignore-not-found")
        stack.callback(_print_logs)
        chart = [ROOT / "deploy" / "chart", "--values=-", "--wait", "--timeout=10m"]
        output(*helm, "install", "twinrun", *chart, given=json.dumps(values))
        address = kubectl("get", "service/twinrun-api", "--output=jsonpath={.spec.clusterIP}")
        options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": 120}
        yield stack.enter_context(httpx2.Client(base_url=f"http://{address}:8642/api/v1", **options))


def _print_logs():
    subprocess.run([*_KUBECTL, "logs", "--selector=app.kubernetes.io/name=twinrun", "--tail=40"])


def _image(folder):
    """What the Dockerfile makes, with no engine."""
    install = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable, ROOT]
    output(*install, "--offline", "--no-cache", "--no-deps", "--no-build-isolation", f"--target={folder}/own")
    script = f"#!{host.VENV}/bin/python\nfrom twinrun_service.cli.main import main\nmain()\n"
    files = runpy.run_path(ROOT / "deploy" / "base_images.py")["python_files"]("postgresql")
    files |= tree(folder / "own", f"{host.VENV}/{host.SITE_PACKAGES}", ["bin"])
    files |= {f"{host.VENV}/bin/twinrun": script.encode(), "/etc/passwd": b"twinrun:x:1000:1000::/:/bin/sh\n"}
    return images.save(folder / "image.tar", _IMAGE, files, host.python_env())
