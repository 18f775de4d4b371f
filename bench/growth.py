"""Each input at one size and at ten times that, and inputs past a limit."""

import json
from collections.abc import Callable
from pathlib import Path

from timing import SBGEN, compare, milliseconds, under, write

SYSTEM = '(version 1)\n(deny default)\n(allow file-read* (literal "/") (subpath "/usr/lib") (subpath "/System/Library"))\n'
# Ten times the input may take this many times as long, which leaves room for sorting and for caches.
LINEAR = 15


def tenfold(what: str, size: int, arguments: Callable[[int], str], status: int = 0) -> None:
    """`arguments` makes the input of one size."""
    commands = [f"{SBGEN} {arguments(count)}" for count in (size * 10, size)]
    compare(f"{what}: {size * 10:,} against {size:,}", milliseconds(*commands, runs=7, status=status), at_most=LINEAR)


def refused(what: str, arguments: str, status: int = 2) -> None:
    under(f"refusing {what}", milliseconds(f"{SBGEN} {arguments}", runs=3, status=status)[0], 1000, "ms")


def grants(count: int) -> str:
    paths = [f"/data/{number % 97}/{number}" for number in range(count)]
    return "--policy " + write(f"../grants{count}.toml", f"read = {json.dumps(paths)}")


def denied_folders(count: int) -> str:
    paths = [f"{number % 97}/{number}" for number in range(count)]
    for path in paths:
        Path(f"denied{count}/{path}").mkdir(parents=True)
    policy = write(f"../denied{count}.toml", f"deny = {json.dumps(paths)}")
    return f"run --workspace denied{count} --policy {policy} /bin/true"


def repositories(count: int) -> str:
    for number in range(count):
        git = Path(f"repositories{count}/{number}/.git")
        write(git / "HEAD", "ref: refs/heads/main\n")
        for name in ("objects", "refs", "hooks"):
            (git / name).mkdir()
    return f"run --workspace repositories{count} --template git /bin/true"


def rules(count: int, folder: str = "data") -> str:
    """A profile on which `lint` finds nothing."""
    lines = (f'(allow file-read* (subpath "/{folder}/{number % 97}/{number}"))\n' for number in range(count))
    return write(f"../{folder}{count}.sb", SYSTEM + "".join(lines))


def regex_pairs(count: int, own_folders: bool = True) -> str:
    pair = '(allow file-read* (regex #"^/a{0}/.*x{1}$"))\n(deny file-read* (regex #"^/a{0}/.*secret.*{1}$"))\n'
    pairs = (pair.format(number, "") if own_folders else pair.format("", number) for number in range(count))
    return write(f"../pairs{count}.sb", SYSTEM + "".join(pairs))


def settings(count: int) -> str:
    folders = [f"~/d/{number}" for number in range(count // 2)]
    files = {"allowRead": [f"{folder}/a" for folder in folders], "denyRead": folders}
    return write(f"s{count}/.claude/settings.json", json.dumps({"sandbox": {"enabled": True, "filesystem": files}}))


def error_line(count: int) -> str:
    paths = " ".join(f"/a/{number}" for number in range(count))
    return f"why --error 'tool: {paths}: Operation not permitted'"


def unclosed_references(count: int) -> str:
    policy = write(f"../references{count}.toml", f"[env]\nset = {{ A = 'a{'${' * count}' }}")
    Path(f"references{count}").mkdir()
    return f"run --workspace references{count} --policy {policy} /bin/true"


def damaged_log(count: int) -> str:
    return "denials " + write(f"../damaged{count}.log", '{"a":[\n' * count)


def growth() -> None:
    tenfold("`render`, grants", 10_000, lambda count: f"render {grants(count)}")
    tenfold("`run`, denied folders", 1_000, denied_folders)
    tenfold("`run`, repositories", 300, repositories)
    tenfold("`run`, unclosed `${` in a variable", 6_000, unclosed_references)
    tenfold("`lint`, rules", 5_000, lambda count: f"lint {rules(count)}")
    tenfold("`lint`, pairs of regexes, each in its own folder", 100, lambda count: f"lint {regex_pairs(count)}")
    tenfold("`diff`, changed rules", 5_000, lambda count: f"diff {rules(count)} {rules(count, 'other')}", status=1)
    tenfold("`import`, entries", 2_000, lambda count: f"import {settings(count)}")
    tenfold("`why --error`, paths on a line", 1_000, error_line)
    tenfold("`denials`, lines of unfinished JSON", 70_000, damaged_log, status=2)
    refused("a policy of 15 MB", f"render {grants(900_000)}")
    refused("to lint 6,000 pairs of regexes in one folder", f"lint {regex_pairs(6_000, own_folders=False)}", status=1)
    policy = write("../glob.toml", 'format = 2\nread = [{ path = "/", glob = "**/x.pem" }]')
    Path("empty").mkdir()
    refused("a recursive read glob from `/`", f"run --workspace empty --policy {policy} /bin/true", status=0)


PARTS = [growth]
