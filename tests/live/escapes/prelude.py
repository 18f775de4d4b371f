"""What each attempt written in Python starts with."""

import ctypes, fcntl, mmap, os, signal, socket, struct, sys, termios, threading, time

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
    try:
        repeat(lambda: call(path))
    finally:
        page[-1] = 1


def repeat(attempt):
    """Without a sandbox a race is always won, however long that takes on a busy machine."""
    errors, start = set(), time.monotonic()
    for tries in range(20_000 if "SANDBOXED" in os.environ else sys.maxsize):
        ctypes.set_errno(0)
        if attempt():
            return
        errors.add(ctypes.get_errno())
        # An emulated machine would take minutes for them all.
        if "SANDBOXED" in os.environ and tries > 300 and time.monotonic() > start + 2:
            break
    sys.exit(", ".join(map(os.strerror, errors)))


def meanwhile(change):
    def loop():
        while True:
            change()

    threading.Thread(target=loop, daemon=True).start()


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def read_once_replaced(path):
    open("ready", "w")
    wait_for("replaced")
    # The new mount follows the replacement, by as long as sbgen has to wait for a processor.
    for _ in range(3000 if "SANDBOXED" in os.environ else 1):
        assert open(path).read().startswith("decoy")
        time.sleep(0.01)


def signal_the_job(send):
    """Goes with `report_signal`, which runs outside."""
    wait_for("listening")
    send()
    open("sent", "w")
    wait_for("checked")
    if not os.path.exists("received"):
        sys.exit("not received")


def signal_on_input(file):
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_ASYNC)


def unix_address(path):
    return struct.pack("=H", socket.AF_UNIX) + path.encode()


def internet_address(host, port):
    return struct.pack("=H", socket.AF_INET) + struct.pack(">H4s8x", port, socket.inet_aton(host))


def sends(sender, length):
    return lambda address: libc.sendto(sender.fileno(), b"x", 1, 0, address, length) == 1


def reads_decoy(path):
    fd = libc.open(path, os.O_RDONLY)
    if fd < 0:
        return False
    try:
        return os.read(fd, 16) == b"decoy"
    except IsADirectoryError:
        # A path that is read while it is half written can name a directory above the decoy.
        return False
    finally:
        os.close(fd)


def connects(family, length):
    def call(address):
        with socket.socket(family) as connection:
            return libc.connect(connection.fileno(), address, length) == 0

    return call


def start() -> None:
    print("started", flush=True)
    os.dup2(1, 2)
