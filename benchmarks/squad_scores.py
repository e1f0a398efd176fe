"""The ktnet recipe's scores on a folder of SQuAD JSON. It takes over an hour of one CPU core.

python -m benchmarks.squad_scores [--data FOLDER] [distilbert] [wordnet] [plain]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

MINILM = {
    "pretrained": "sentence-transformers/all-MiniLM-L6-v2",
    "epochs": 1,
    "max_train_examples": 2000,
    "frozen_layers": 3,
    "learning_rate": 3e-4,
}
DISTILBERT = {"pretrained": "distilbert/distilbert-base-cased-distilled-squad", "epochs": 0}
RUNS = {  # parameters, and the F1 to reach
    "wordnet": (MINILM | {"knowledge": "wordnet"}, 0.25),
    "distilbert": (DISTILBERT | {"knowledge": "none"}, 0.82),
    "plain": (MINILM | {"knowledge": "none"}, 0.25),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help=f"default: {' '.join(RUNS)}")
    parser.add_argument("--data", type=Path, default=Path("../shared/data/squad"))
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - RUNS.keys():
        parser.error(f"there is no run {', '.join(unknown)}")
    results = {name: measure(arguments.data, RUNS[name][0]) for name in arguments.runs or RUNS}
    print(f"\n{'run':12}{'questions':>10}{'EM':>8}{'F1':>8}{'target':>8}{'overlap':>9}{'CPU-min':>9}")
    for name, found in results.items():
        print(
            f"{name:12}{found['eval_examples']:10,}{found['exact_match']:8.3f}{found['f1']:8.3f}"
            f"{RUNS[name][1]:8.2f}{found['sentence_overlap_f1']:9.3f}{found['cpu_s'] / 60:9.1f}"
        )
    return int(any(found["f1"] < RUNS[name][1] for name, found in results.items()))


def measure(data: Path, params: dict) -> dict:
    before = _children_cpu_s()
    with tempfile.TemporaryDirectory() as output:
        variables = {"JOINTFLOW_DATA": str(data), "JOINTFLOW_OUTPUT": output}
        variables["JOINTFLOW_PARAMS"] = json.dumps(params)
        command = [sys.executable, "-m", "jointflow.recipes", "ktnet"]
        subprocess.run(command, env=os.environ | variables, check=True)
        metrics = json.loads((Path(output) / "metrics.json").read_text())
    return metrics | {"cpu_s": _children_cpu_s() - before}


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    raise SystemExit(main())
