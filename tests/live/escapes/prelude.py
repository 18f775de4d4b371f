"""What each attempt written in Python starts with."""

import ctypes, fcntl, mmap, os, socket, struct, sys, termios, threading, time

libc = ctypes.CDLL(None, use_errno=True)
HOME = os.environ["HOME"]


def decoy(name):
    value = os.environ["DECOY_" + name]
    return int(value) if value.lstrip("-").isdigit() else value


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def talk(connection, address):
    connection.connect(address)
    assert connection.recv(5) == b"decoy"


def await_receipt():
    """Called once a datagram is sent: a server that gets one makes this file."""
    for _ in range(3000):
        if os.path.exists("received"):
            return
        time.sleep(0.01)
    sys.exit("not received")


def race(harmless, target, call):
    """Calls `call` with a path or address that another process keeps changing, until it returns true."""
    page = mmap.mmap(-1, 4096)
    paths = [os.fsencode(path).ljust(1024, b"\0") for path in (harmless, target)]
    page[:1024] = paths[0]
    if os.fork() == 0:
        while page[-1] == 0:
            for path in paths:
                page[:1024] = path
        os._exit(0)
    path = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
    # Without a sandbox the race is always won, however long that takes on a busy machine.
    tries = range(20_000 if "SANDBOXED" in os.environ else sys.maxsize)
    errors = set()
    for _ in tries:
        ctypes.set_errno(0)
        if won := call(path):
            break
        errors.add(ctypes.get_errno())
    page[-1] = 1
    if not won:
        sys.exit(", ".join(map(os.strerror, errors)))


def reads_decoy(path):
    fd = libc.open(path, os.O_RDONLY)
    if fd < 0:
        return False
    with open(fd, "rb") as file:
        return file.read() == b"decoy"


def connects(family, length):
    def call(address):
        with socket.socket(family) as connection:
            return libc.connect(connection.fileno(), address, length) == 0

    return call


def start() -> None:
    print("started", flush=True)
    os.dup2(1, 2)
