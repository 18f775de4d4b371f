"""Everyday work under an agent's template, against the same work with no sandbox."""

import functools
import http.server
import io
import json
import os
import shlex
import subprocess
import tarfile
import threading
import time
from pathlib import Path

from timing import (
    ROOT,
    SBGEN,
    compare,
    median,
    megabytes,
    milliseconds,
    shell,
    under,
    write,
)

AGENT = f"{SBGEN} run --template claude-code"
SOURCE = "export function answer() { return 42; }\n" * 50
GIT = "git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0"


def make_tree(text: str) -> None:
    """20,000 files in 1,000 folders."""
    for number in range(20_000):
        write(f"tree/{number // 1000}/{number // 20}/{number}.js", f"{text}// {number}\n")


def floor(watched: str) -> str:
    """Builds floor.c, and returns the words that run a command under it."""
    subprocess.run(["cc", "-O2", "-pthread", "-o", "../floor", ROOT / "bench/floor.c"], check=True)
    return f"../floor {watched}"


def compare_with_floor(what: str, command: str, at_most: float, runs: int, flags: str = "", watched: str = "writes") -> None:
    confined, least, alone = milliseconds(f"{AGENT} {flags} -- {command}", f"{floor(watched)} {command}", command, runs=runs)
    compare(what, [confined, alone], at_most=at_most)
    compare("its floor", [least, alone])


def search() -> None:
    make_tree(SOURCE)
    write(".env", "KEY=decoy\n")
    grep = "grep -r 19999 tree"
    compare_with_floor("`grep -r` over 20,000 files", grep, at_most=1.15, runs=100)
    compare_with_floor("the same with `--deny .env`", grep, at_most=1.3, runs=40, flags="--deny .env", watched="opens")


def copy() -> None:
    make_tree(SOURCE)
    churn = "sh -c 'cp -r tree copy && rm -r copy'"
    compare_with_floor("copying and removing that tree", churn, at_most=1.5, runs=20)
    compare("its floor, with each path read", milliseconds(f"{floor('paths')} {churn}", churn))


def checkout() -> None:
    for branch, text in [("one", SOURCE), ("two", SOURCE + "\n")]:
        make_tree(text)
        shell(f"git checkout -qb {branch}; git add -A; {GIT} commit -qm {branch}")
    shell("git repack -qad")
    switch = "sh -c 'git checkout -q one && git checkout -q two'"
    compare_with_floor("`git checkout` of 20,000 changed files, there and back", switch, at_most=1.2, runs=7)


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass


def publish(registry: Path, url: str, name: str) -> None:
    """A package of 50 files."""
    manifest = {"name": name, "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest)} | {f"lib/{number}.js": SOURCE for number in range(49)}
    with tarfile.open(registry / f"{name}.tgz", "w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/{name}.tgz"}}}
    write(registry / name, json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}))


def npm() -> None:
    registry = Path("../registry").resolve()
    registry.mkdir()
    handler = functools.partial(QuietHandler, directory=str(registry))
    http.server.ThreadingHTTPServer.request_queue_size = 128
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        names = [f"package-{number}" for number in range(100)]
        for name in names:
            publish(registry, f"http://{address}", name)
        write("package.json", json.dumps({"dependencies": dict.fromkeys(names, "1.0.0")}))
        install = f"npm install --no-audit --no-update-notifier --cache cache --registry http://{address}"
        confined = f"{AGENT} --template node --connect {server.server_port} -- {install}"
        times = milliseconds(confined, install, runs=7, prepare="rm -rf node_modules cache package-lock.json")
        server.shutdown()
    compare("`npm install` of 100 packages from a loopback registry, with an empty cache", times, at_most=1.2)


def cargo() -> None:
    write("Cargo.toml", '[workspace]\nresolver = "3"\nmembers = ["crates/*"]\n')
    functions = "".join(f"pub fn sum{n}(all: &[u32]) -> u32 {{ all.iter().map(|x| x * {n}).sum() }}\n" for n in range(50))
    for number in range(20):
        write(f"crates/c{number}/Cargo.toml", f'[package]\nname = "c{number}"\nedition = "2024"\n')
        write(f"crates/c{number}/src/lib.rs", functions)
    write("crates/c0/src/main.rs", 'fn main() { println!("{}", c0::sum1(&[42])); }')
    build = "cargo build --quiet --offline"
    times = milliseconds(f"{AGENT} --template rust -- {build}", build, runs=7, prepare="rm -rf target")
    compare("`cargo build` of 20 crates from nothing", times, at_most=1.2)


def repeat() -> None:
    """Short commands whose caches are warm. Each time includes a launch."""
    write("package.json", "{}")
    write("empty.js", "")
    write("go.mod", "module bench\n\ngo 1.19\n")
    write("main.go", 'package main\n\nimport "net/http"\n\nfunc main() { _ = http.ListenAndServe("", nil) }\n')
    auto = f"{SBGEN} run --auto"
    for command in ("golangci-lint run", "npm ls --no-update-notifier"):
        compare(f"`{command.split(' --')[0]}`", milliseconds(f"{auto} {command}", command))
    node = "node empty.js"
    proxied, direct, alone = milliseconds(f"{auto} {node}", f"{auto} --env NODE_USE_ENV_PROXY=0 {node}", node, runs=40)
    compare("starting Node", [proxied, alone])
    compare("the same with `--env NODE_USE_ENV_PROXY=0`", [direct, alone])


def time_to_start(workspace: str) -> float:
    """Milliseconds until the command's first output."""
    started = time.perf_counter()
    with subprocess.Popen([*shlex.split(AGENT), "/bin/echo"], cwd=workspace, stdout=subprocess.PIPE) as launch:
        if not launch.stdout or launch.stdout.readline() != b"\n":
            raise RuntimeError("the command did not start")
        return (time.perf_counter() - started) * 1000


def workspace() -> None:
    for number in range(200_000):
        write(f"src/{number // 4000}/{number // 40}/{number}", "")
    shell("git init -q ../small")
    os.sync()
    starts = [[time_to_start(folder) for folder in (".", "../small")] for _ in range(100)]
    large, small = (median(list(column)) for column in zip(*starts, strict=True))
    what = "the command's start among 200,000 files in 5,000 folders, against a small repository"
    compare(what, [large, small], at_most=3)
    compare("its launch and exit, against one `find`", milliseconds(f"{AGENT} /bin/true", "find ."), at_most=1)
    under("its peak memory", megabytes(f"{AGENT} /bin/true"), 30, "MB")


PARTS = [search, copy, checkout, npm, cargo, workspace, repeat]
