"""Fit a line. It shows all that a command does to get live progress, retries that resume, and scores."""

import csv
import json
import os
from pathlib import Path
from statistics import fmean

output = Path(os.environ["JOINTFLOW_OUTPUT"])
checkpoint = Path(os.environ["JOINTFLOW_CHECKPOINT"]) / "state.json"
params = json.loads(os.environ["JOINTFLOW_PARAMS"])
epochs, rate = params["epochs"], params["learning_rate"]

with Path(os.environ["JOINTFLOW_DATA"]).open(encoding="utf-8-sig") as file:
    points = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]


def loss(slope, offset):
    return fmean((slope * x + offset - y) ** 2 for x, y in points)


# A retry finds what the last attempt left, on whichever server it runs.
done, slope, offset = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0.0, 0.0)

for epoch in range(done + 1, epochs + 1):
    errors = [(x, slope * x + offset - y) for x, y in points]
    slope -= rate * fmean(2 * x * error for x, error in errors)
    offset -= rate * fmean(2 * error for _, error in errors)

    # Renaming is atomic, and files called .*.tmp are never uploaded.
    scratch = checkpoint.with_name(".state.tmp")
    scratch.write_text(json.dumps([epoch, slope, offset]))
    scratch.replace(checkpoint)

    line = {"step": epoch, "loss": loss(slope, offset), "progress": epoch / epochs}
    with (output / "metrics.jsonl").open("a") as curve:
        print(json.dumps(line), file=curve)
    print(f"epoch {epoch}: loss {line['loss']:.4f}", flush=True)

(output / "model.json").write_text(json.dumps({"slope": slope, "offset": offset}))
(output / "metrics.json").write_text(
    json.dumps({"initial_loss": loss(0, 0), "final_loss": loss(slope, offset)})
)
