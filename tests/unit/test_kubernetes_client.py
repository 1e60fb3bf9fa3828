import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import kr8s.asyncio

from twinrun.runtimes.kubernetes import api
from twinrun.runtimes.kubernetes.settings import KubernetesSettings


def test_runs_that_begin_together_share_one_client_on_one_loop(monkeypatch):
    made, new_event_loop = [], asyncio.new_event_loop

    def slowly():
        time.sleep(0.1)
        return new_event_loop()

    async def loop():
        return asyncio.get_running_loop()

    async def connect(**_):
        made.append(await loop())
        return object()

    def begin(_):
        return api.Cluster(KubernetesSettings())._api, api._soon(loop()).result()

    monkeypatch.setattr(asyncio, "new_event_loop", slowly)
    monkeypatch.setattr(kr8s.asyncio, "api", connect)
    for name in ("_loop", "_connect"):
        monkeypatch.setattr(api, name, cache(getattr(api, name).__wrapped__))
    with ThreadPoolExecutor(4) as threads:
        [(_, used)] = set(threads.map(begin, range(4)))
    assert made == [used]
