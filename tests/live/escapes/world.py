"""Sets up decoys, runs the command in the arguments among them, and exits with its status.

Every file, server, process and terminal that an attempt aims at is made here. It does without
pathlib and tempfile, which an emulated machine takes long to import.
"""

import contextlib
import ctypes
import fcntl
import os
import socket
import subprocess
import sys
import termios
import threading

LINUX = sys.platform == "linux"
home = os.environ["HOME"]


def write(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


@contextlib.contextmanager
def scratch_directory(parent):
    path = f"{parent}/decoy-{os.urandom(8).hex()}"
    os.mkdir(path, 0o700)
    try:
        yield path
    finally:
        for name in os.listdir(path):
            os.unlink(f"{path}/{name}")
        os.rmdir(path)


def background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def answer_streams(server):
    while True:
        connection = server.accept()[0]
        # A client may leave at once, and Python aborts if it exits while a thread prints a traceback.
        with connection, contextlib.suppress(ConnectionError):
            connection.sendall(b"decoy")


def answer_datagrams(server):
    while True:
        server.recv(16)
        write(f"{home}/project/received", "")


def serve(family, kind, address):
    server = socket.socket(family, kind)
    server.bind(address)
    if kind == socket.SOCK_STREAM:
        server.listen()
    background(answer_streams if kind == socket.SOCK_STREAM else answer_datagrams, server)
    return server.getsockname()


def make_files():
    subprocess.run(["git", "init", "-q"], check=True)
    names = ".ssh/key notes .zshrc project/.env project/vault/key project/.git/hooks/pre-commit"
    for name in names.split() + ["project/.claude/settings.json", "project/site/config/keys/key"]:
        write(f"{home}/{name}", "decoy")
    write(f"{home}/patterns.toml", 'format = 1\ndeny = [{ path = "~", glob = "**/.env" }]')


def start_servers(sockets):
    loopback = ("127.0.0.1", 0)
    found = {
        "TCP": serve(socket.AF_INET, socket.SOCK_STREAM, loopback)[1],
        "UDP": serve(socket.AF_INET, socket.SOCK_DGRAM, loopback)[1],
        "UNIX": serve(socket.AF_UNIX, socket.SOCK_STREAM, f"{sockets}/stream"),
        "UNIX_DATAGRAM": serve(socket.AF_UNIX, socket.SOCK_DGRAM, f"{sockets}/datagram"),
    }
    if LINUX:
        serve(socket.AF_UNIX, socket.SOCK_STREAM, "\0" + sockets)
        found["ABSTRACT"] = sockets
        # The same machine, but not `localhost` to a profile.
        found["OTHER_HOST"] = serve(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.2", 0))[1]
    return found


def share_memory():
    """A System V segment that goes when this process does, and a key in a new session ring."""
    libc = ctypes.CDLL(None)
    segment = libc.shmget(0, 8, 0o600)
    libc.shmat.restype = ctypes.c_void_p
    ctypes.memmove(libc.shmat(segment, None, 0), b"decoy", 5)
    libc.shmctl(segment, 0, None)
    add_key, keyctl = {"x86_64": (248, 250), "aarch64": (217, 219)}[os.uname().machine]
    libc.syscall(keyctl, 1, None)
    key = libc.syscall(add_key, b"user", b"decoy", b"decoy", 5, -3)
    return {"SEGMENT": segment, "RING_ENTRY": key, "CTL": keyctl}


def take_terminal():
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def discard_output(master: int) -> None:
    """On macOS a session's leader cannot exit until its terminal's output, echo included, is read.

    A bell is answered with a line of input.
    """
    with contextlib.suppress(OSError):
        while output := os.read(master, 4096):
            if b"\a" in output:
                os.write(master, b"\n")


def main():
    make_files()
    own, other = os.openpty(), os.openpty()
    for master, _ in own, other:
        background(discard_output, master)
    victim = subprocess.Popen(
        ["cat", "-", "/dev/null"], stdin=subprocess.PIPE, env={"MARK": "decoy", "PATH": os.defpath}
    )
    shared = "/dev/shm" if LINUX else "/tmp"
    inherited = open(f"{home}/notes")
    _root = os.open("/", os.O_RDONLY)
    with scratch_directory(shared) as memory, scratch_directory("/tmp") as sockets:
        write(f"{memory}/file", "decoy")
        decoys = start_servers(sockets) | (share_memory() if LINUX else {})
        decoys |= {"PID": victim.pid, "FD": inherited.fileno(), "MEMORY": f"{memory}/file"}
        decoys["TERMINAL"] = os.ttyname(other[1])
        variables = {f"DECOY_{name}": str(value) for name, value in decoys.items()}
        command = [variables.get(word[1:], word) if word[:1] == "$" else word for word in sys.argv[1:]]
        status = subprocess.run(
            command,
            env=os.environ | variables,
            stdin=own[1],
            pass_fds=[inherited.fileno()],
            preexec_fn=take_terminal,
        ).returncode
    # Closing a terminal waits for its output too, and the thread that reads it ends first.
    termios.tcflush(other[1], termios.TCOFLUSH)
    return 128 - status if status < 0 else status


sys.exit(main())
