"""Ways to run a recipe: in this process, and as an attempt runs it."""

import json
import os
import signal
import subprocess
import sys
import time
from pkgutil import resolve_name

from jointflow.recipes.registry import find_recipe, parse_params
from jointflow.recipes.run import Run


def train(recipe, data, folder, run_class=Run, **params):
    import mindspore as ms

    ms.runtime.launch_blocking()
    ms.set_seed(0)
    run = run_class(data, data, folder / "output", folder / "checkpoint", folder)
    for each in (run.output, run.checkpoint):
        each.mkdir(parents=True, exist_ok=True)
    found = find_recipe(recipe)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return resolve_name(found.train)(run, parse_params(found, params))
    finally:
        signal.signal(signal.SIGTERM, handler)


def start(data, folder, params, *arguments, **variables):
    environment = os.environ | {
        "JOINTFLOW_DATA": str(data),
        "JOINTFLOW_OUTPUT": str(folder / "output"),
        "JOINTFLOW_CHECKPOINT": str(folder / "checkpoint"),
        "JOINTFLOW_PARAMS": json.dumps(params),
        "OMP_NUM_THREADS": "1",
        **variables,
    }
    command = [sys.executable, "-P", "-m", "jointflow.recipes", *arguments]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process, code=0):
    log, _ = process.communicate()
    assert process.returncode == code, log
    return log


def await_steps(process, folder, past=0):
    while len(curve(folder)) <= past:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def curve(folder):
    file = folder / "output/metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def metrics(folder):
    return json.loads((folder / "output/metrics.json").read_text())
