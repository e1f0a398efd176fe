import os
import threading
from dataclasses import asdict

from jointflow.attempt.spec import AttemptSpec
from jointflow.embedded.stores import Stores
from jointflow.executors.local import LocalExecutor
from jointflow.staging.sources import LocalSource
from jointflow.staging.stage import stage
from tests.lab import wait_for
from tests.store.proxy import Proxy, serving


def test_a_cancel_breaks_off_a_download_that_hangs_and_the_next_attempt_gets_whole_data(home, tmp_path):
    (data := tmp_path / "data.bin").write_bytes(os.urandom(3 << 20))
    executor, hanging, released = LocalExecutor(home), threading.Event(), threading.Event()

    def hang(method, path):
        if method == "GET" and "/objects/" in path:
            hanging.set()
            released.wait()

    def submit(name):
        compare = ["sh", "-c", f'cmp "$JOINTFLOW_DATA" {data}']
        where = {"store": asdict(proxy.address), "prefix": f"runs/b/{name}/", "server": "here"}
        executor.submit(AttemptSpec(id=name, task=name, data_hash=digest, command=compare, **where))

    def result(name):
        return wait_for(lambda: (status := executor.poll([name])[name]).ended and status)

    with Stores(home) as stores, serving(Proxy(stores.open(None).address)) as proxy:
        digest = stage(LocalSource.at(data), stores.open(None), home).digest
        proxy.fault = hang
        submit("first")
        wait_for(hanging.is_set)
        requests = len(proxy.requests)
        executor.stop("first")
        try:
            first = result("first")
            asked_again = [path for _, path in proxy.requests[requests:] if "/objects/" in path]
        finally:
            released.set()
        assert (first.reason, first.started_at, asked_again) == ("cancelled", None, [])
        submit("second")
        assert result("second").reason is None
