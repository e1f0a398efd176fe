"""Wall time of the commands that a new user runs first: `python -m benchmarks.main_job [--quick]`.

The real batch reads ../shared; `--quick` leaves it out. The demo and the batch each start from an empty home.
"""

import statistics
import sys
import time
from pathlib import Path

from benchmarks.scratch import scratch_lab
from tests.end_to_end.test_main_job import real_site

SITE = real_site(Path(__file__).resolve().parents[2] / "shared")
CASES = [(["--help"], 0.5, 7), (["plan", *SITE], 3, 5), (["demo"], 150, 1), (["run", *SITE], 600, 1)]


def seconds(lab, arguments):
    began = time.monotonic()
    lab.command(*arguments)
    return time.monotonic() - began


if __name__ == "__main__":
    missed = False
    for arguments, target_s, runs in CASES[: -1 if "--quick" in sys.argv else None]:
        with scratch_lab() as scratch:
            taken = statistics.median(seconds(scratch, arguments) for _ in range(runs))
        print(f"jointflow {arguments[0]:8}{taken:8.2f} s, target {target_s} s, median of {runs}", flush=True)
        missed |= taken > target_s
    sys.exit(missed)
