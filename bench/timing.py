"""Timing commands, and printing the rows of docs/performance.md."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("SBGEN_TOOLS", ROOT / ".tools"))
GIVEN_BINARY = os.environ.get("SBGEN_BENCH_BINARY")
SBGEN = shlex.quote(GIVEN_BINARY or str(ROOT / "target/release/sbgen"))
missed: list[str] = []


def median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


def milliseconds(*commands: str, runs: int = 20, status: int = 0, prepare: str = "") -> list[float]:
    """Each command's median wall time. Rounds alternate, so that drift falls on all alike."""
    times: list[list[float]] = [[] for _ in commands]
    rounds = min(runs, 20)
    for turn in range(rounds):
        options = ["-N", "--style=none", "--output=pipe", f"--warmup={int(turn == 0)}", f"--runs={runs // rounds}"]
        options += ["--export-json=../times", *([f"--prepare={prepare}"] if prepare else [])]
        subprocess.run(["hyperfine", "--ignore-failure", *options, *commands], check=True, stderr=subprocess.DEVNULL)
        for own, result in zip(times, json.loads(Path("../times").read_text())["results"], strict=True):
            if set(result["exit_codes"]) != {status}:
                sys.exit(f"bench/run: {result['command']} did not exit with {status}")
            own += result["times"]
    return [median(own) * 1000 for own in times]


def megabytes(command: str) -> float:
    timed = ["/usr/bin/time", "-f", "%M", "-o", "../memory", *shlex.split(command)]
    subprocess.run(timed, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return int(Path("../memory").read_text()) / 1000


def row(what: str, figure: str, target: str = "", met: bool = True) -> None:
    print(f"| {what} | {figure} | {target}{'' if met else ' (**missed**)'} |", flush=True)
    if not met:
        missed.append(what)


def compare(what: str, times: list[float], at_most: float | None = None, faster: float | None = None) -> None:
    """`times` are sbgen's, and then those of what it is compared with."""
    ours, theirs = times
    if faster:
        figure, target, met = f"{theirs / ours:.1f}× faster", f"at least {faster}×", theirs / ours >= faster
    else:
        figure, target = f"{ours / theirs:.2f}×", f"at most {at_most}×" if at_most else ""
        met = not at_most or ours / theirs <= at_most
    row(what, f"{figure} ({ours:,.1f} ms against {theirs:,.1f} ms)", target, met)


def under(what: str, value: float, limit: int, unit: str) -> None:
    row(what, f"{value:,.1f} {unit}", f"under {limit:,} {unit}", value < limit)


def write(path: str | Path, text: str) -> str:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return str(path)


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)
