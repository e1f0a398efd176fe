"""jointflow's transfers beside aws cli, s5cmd and rclone, on Garage over loopback.

    python -m benchmarks.transfer [--rounds N] [large] [small] [many] [resume]

Every tool is timed as a whole process, so ours includes starting Python and importing boto3. Each figure is
the best of its rounds, and the tools take turns. Needs 3 GB of scratch space.
"""

import argparse
import filecmp
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.transfer_tools import PEERS, Run, empty_server, timed, versions
from tests.store.proxy import Proxy, serving

GIB = 2**30


class Figure(NamedTuple):
    what: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool:
        return self.value >= self.at_least if self.at_most is None else self.value <= self.at_most


def main() -> int:
    parts = {"large": large, "small": small, "many": many, "resume": resume}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--rounds", type=int, default=1, help="1 GiB, where the race is close, gets one more")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(versions(), flush=True)
    with tempfile.TemporaryDirectory(prefix="jointflow-transfer-") as scratch:
        figures = [
            each for name in options.parts or parts for each in parts[name](Path(scratch), options.rounds)
        ]
    print()
    for figure in figures:
        target = f"at least {figure.at_least}" if figure.at_most is None else f"at most {figure.at_most}"
        print(f"{figure.what:58}{figure.value:8.2f}   {target:15}{'met' if figure.met else 'MISSED'}")
    return 0 if all(figure.met for figure in figures) else 1


def large(scratch: Path, rounds: int) -> Iterator[Figure]:
    runs: dict[str, list[Run]] = {}
    file = large_file(scratch)
    for name in ["jointflow", *PEERS, "jointflow with MD5"] * (rounds + 1):
        with empty_server(scratch) as server:
            run = (
                server.peer(name, "file", file)
                if name in PEERS
                else server.ours("up", file, content_md5="MD5" in name)
            )
        runs.setdefault(name, []).append(run)
    peer = show("1 GiB up", runs)
    yield Figure("1 GiB: time / best peer's", best(runs["jointflow"]) / peer, at_most=1.0)
    yield Figure(
        "1 GiB with Content-MD5: time / best peer's", best(runs["jointflow with MD5"]) / peer, at_most=1.15
    )
    peak = max(run.result["peak_bytes"] for run in runs["jointflow"] + runs["jointflow with MD5"])
    yield Figure("1 GiB: peak memory, MB", peak / 1e6, at_most=400)


def small(scratch: Path, rounds: int) -> Iterator[Figure]:
    up: dict[str, list[Run]] = {}
    down: dict[str, list[Run]] = {}
    folder = small_files(scratch, 5_000)
    for name in ["jointflow", *PEERS] * rounds:
        with empty_server(scratch) as server:
            if name in PEERS:
                there, back = server.peer(name, "folder", folder), server.peer(name, "down", folder)
            else:
                there = server.ours("up", folder)
                back = server.ours("down", there.result["digest"])
                names = [path.relative_to(folder) for path in folder.glob("*/*")]
                assert filecmp.cmpfiles(folder, back.result["path"], names, shallow=False)[0] == names
        up.setdefault(name, []).append(there)
        down.setdefault(name, []).append(back)
    yield Figure(
        "5,000 files up: best peer's time / ours", show("5,000 up", up) / best(up["jointflow"]), at_least=4
    )
    ratio = show("5,000 down", down) / best(down["jointflow"])
    yield Figure("5,000 files down: best peer's time / ours", ratio, at_least=3)


def many(scratch: Path, rounds: int) -> Iterator[Figure]:
    folders = {"5,000": small_files(scratch, 5_000), "50,000": small_files(scratch, 50_000)}
    first: dict[str, list[Run]] = {}
    for name in [*folders] * rounds:
        with empty_server(scratch) as server:
            first.setdefault(name, []).append(server.ours("up", folders[name]))
    show("jointflow up", first)
    # Without the start-up, which would hide how the work grows.
    fewer, more = (min(run.result["engine_s"] for run in first[name]) for name in folders)
    yield Figure("50,000 files: time / that of 5,000, without start-up", more / fewer, at_most=12)

    again: dict[str, list[Run]] = {}
    with empty_server(scratch) as server:
        server.ours("up", folders["50,000"])
        server.peer("s5cmd", "folder", folders["50,000"])
        for name in ["jointflow", *PEERS] * rounds:
            run = (
                server.peer(name, "sync", folders["50,000"])
                if name in PEERS
                else server.ours("up", folders["50,000"])
            )
            again.setdefault(name, []).append(run)
    peer = show("50,000 unchanged", again)
    yield Figure("50,000 unchanged: time / best peer's", best(again["jointflow"]) / peer, at_most=1.0)
    sent = max(run.result["uploaded_bytes"] for run in again["jointflow"])
    yield Figure("50,000 unchanged: dataset bytes sent", sent, at_most=0)


def resume(scratch: Path, rounds: int) -> Iterator[Figure]:
    """A proxy counts the bytes, so those in flight at the kill are counted as sent, and lost."""
    file = large_file(scratch)
    with empty_server(scratch) as server, serving(Proxy(server.address)) as proxy:
        command = server.our_command("up", file, endpoint_url=proxy.address.endpoint_url)
        with subprocess.Popen(command) as process:
            while proxy.received_bytes < GIB / 2:
                assert process.poll() is None, "it ended before the kill"
                time.sleep(0.002)
            process.kill()
        time.sleep(1)
        proxy.chunks.clear()
        timed(command)
    yield Figure(
        "kill -9 at half of 1 GiB: % sent by the re-run", 100 * proxy.received_bytes / GIB, at_most=60
    )


def show(title: str, runs: dict[str, list[Run]]) -> float:
    """Print each tool's best run, and return the best peer's time."""
    for name, tries in runs.items():
        run = min(tries, key=lambda each: each.seconds)
        engine = "" if name in PEERS else f"  ({run.result['engine_s']:.2f} s without start-up)"
        cost = f"{run.seconds:7.2f} s {run.cpu_s:7.2f} CPU-s, and Garage's {run.server_cpu_s:5.2f}"
        print(f"{title:18}{name:20}{cost}{engine}", flush=True)
    return min((best(tries) for name, tries in runs.items() if name in PEERS), default=0.0)


def best(runs: list[Run]) -> float:
    return min(run.seconds for run in runs)


def large_file(scratch: Path) -> Path:
    file, source = scratch / "large.bin", random.Random(1)
    if not file.exists():
        with file.open("wb") as out:
            out.writelines(source.randbytes(2**20) for _ in range(1024))
    return file


def small_files(scratch: Path, count: int) -> Path:
    folder, source = scratch / f"files-{count}", random.Random(count)
    if not folder.exists():
        for number in range(count):
            file = folder / f"class-{number // 500:03}" / f"{number:06}.bin"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(source.randbytes(4096))
    return folder


if __name__ == "__main__":
    sys.exit(main())
