"""Uses open/*.key, which the profile allows, and closed/*.key, which it denies."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

HERE = os.getcwd()
# More than the observer remembers.
CALLERS = 80


def is_allowed(call, *args, **keywords):
    try:
        call(*args, **keywords)
    except PermissionError:
        return False
    return True


def use(path, flags, dir_fd=None):
    os.close(os.open(path, flags, dir_fd=dir_fd))


def spellings(folder):
    """What to put before a name in `folder`, and the directory that the path starts from."""
    os.makedirs(f"by/{folder}-way")
    os.symlink(f"../{folder}", f"by/{folder}-link")
    os.symlink("..", f"by/{folder}-up")
    inside, beside = os.open(folder, os.O_RDONLY), os.open("by", os.O_RDONLY)
    return [
        (f"{folder}/", None),
        (f"./{folder}//./", None),
        (f"{HERE}/{folder}/", beside),
        (f"by/{folder}-link/", None),
        (f"{HERE}/by/{folder}-link/", None),
        (f"by/{folder}-up/{folder}/", None),
        (f"by/{folder}-way/../../{folder}/", None),
        (f"by/{folder}-link/../{folder}/", None),
        (f"/proc/self/cwd/{folder}/", None),
        (f"/proc/self/fd/{inside}/", None),
        ("", inside),
        (f"{folder}-link/", beside),
    ]


def paths():
    create = os.O_CREAT | os.O_WRONLY
    for folder in ["open", "closed"]:
        for before, start in spellings(folder):
            old, new = f"{before}old.key", f"{before}new.key"
            for call, *args in [
                (use, old, os.O_RDONLY),
                (use, old, os.O_RDONLY | os.O_NOFOLLOW),
                (use, old, os.O_WRONLY),
                (os.chmod, old, 0o600),
                (use, new, create),
                (use, new, create | os.O_EXCL),
                (os.mkdir, new),
                (os.symlink, "old.key", new),
            ]:
                allowed = is_allowed(call, *args, dir_fd=start)
                assert allowed == (folder == "open"), (call, args)
                made = os.path.lexists(f"{folder}/new.key")
                assert made == (allowed and new in args), (call, args)
                if made:
                    (os.rmdir if call is os.mkdir else os.unlink)(new, dir_fd=start)
            assert folder == "open" or not is_allowed(os.unlink, old, dir_fd=start), old

        for name, flags in [("old", os.O_RDONLY), ("old", os.O_WRONLY), ("new", create)]:
            os.symlink(f"{folder}/{name}.key", "last")
            assert is_allowed(use, "last", flags) == (folder == "open"), (folder, name, flags)
            os.unlink("last")


def visit():
    for folder in ["open", "closed", "open"]:
        os.chdir(f"{HERE}/{folder}")
        assert is_allowed(use, "old.key", os.O_RDONLY) == (folder == "open"), folder


def read_from(folder):
    start = os.open(f"{HERE}/{folder}", os.O_RDONLY)
    try:
        return is_allowed(use, "old.key", os.O_RDONLY, start)
    finally:
        os.close(start)


def processes():
    for _ in range(CALLERS):
        if os.fork() == 0:
            visit()
            os._exit(0)
    assert [os.wait()[1] for _ in range(CALLERS)] == [0] * CALLERS
    with ThreadPoolExecutor(CALLERS) as threads:
        answers = list(threads.map(read_from, ["open", "closed"] * 500))
    assert answers == [True, False] * 500


{"paths": paths, "processes": processes}[sys.argv[1]]()
print("done")
