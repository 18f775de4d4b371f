"""Ordinary uses of sockets, truncation and signals. Prints "done" if each went as on a plain kernel."""

import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
import threading

libc = ctypes.CDLL(None, use_errno=True)


class Interrupted(Exception):
    pass


def fails(number, call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        assert error.errno == number, error
    else:
        raise AssertionError(f"{call} succeeded")


def unix(kind=socket.SOCK_STREAM, name=None):
    made = socket.socket(socket.AF_UNIX, kind)
    if name is not None:
        made.bind(name)
    return made


def child(work):
    if (pid := os.fork()) == 0:
        work()
        os._exit(0)
    return pid


def status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def is_interrupted(call, *arguments):
    def interrupt(*_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise Interrupted

    signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        call(*arguments)
    except Interrupted:
        return True


def servers_are_reached():
    tcp = socket.create_server(("127.0.0.1", 0))
    for server in tcp, unix(name="stream"), unix(name=f"\0{os.getcwd()}"), unix(name=""):
        server.listen()
        client = socket.socket(server.family)
        client.connect(server.getsockname())
        client.sendmsg([b"a", b"", b"b"])
        client.close()
        assert server.accept()[0].makefile("rb").read() == b"ab"
    fails(errno.ENOENT, unix().connect, "absent")


def the_observer_lends_no_privilege():
    server = unix(name="closed")
    server.listen()
    os.chmod("closed", 0)
    fails(errno.EACCES, unix().connect, "closed")
    one, _other = socket.socketpair()
    for pid in os.getpid(), child(lambda: None):
        control = [(socket.SOL_SOCKET, socket.SCM_CREDENTIALS, struct.pack("3i", pid, os.getuid(), os.getgid()))]
        if pid == os.getpid():
            one.sendmsg([b"x"], control)
        else:
            fails(errno.EPERM, one.sendmsg, [b"x"], control)
            status(pid)


def datagrams_arrive():
    server, client = unix(socket.SOCK_DGRAM, "datagram"), unix(socket.SOCK_DGRAM)
    assert client.sendto(b"one", "datagram") == 3
    assert client.sendmsg([b"t", b"wo"], [], 0, "datagram") == 3
    client.connect("datagram")
    data = ctypes.create_string_buffer(b"three")
    parts = [ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), size)) for size in (5, 2)]
    layout = struct.Struct("PIPNPNi4xI4x")
    headers = ctypes.create_string_buffer(b"".join(layout.pack(0, 0, ctypes.addressof(p), 1, 0, 0, 0, 0) for p in parts), 128)
    assert libc.sendmmsg(client.fileno(), headers, 2, 0) == 2
    assert [fields[-1] for fields in layout.iter_unpack(headers.raw)] == [5, 2]
    assert [server.recv(9) for _ in range(4)] == [b"one", b"two", b"three", b"th"]


def a_long_message_brings_its_descriptors_once():
    (one, other), (reader, writer) = socket.socketpair(), os.pipe()
    parts, sent = [os.urandom(700_001), os.urandom(500_000)], []
    sender = threading.Thread(target=lambda: (sent.append(socket.send_fds(one, parts, [writer])), one.close()))
    sender.start()
    data, files = b"", []
    while (received := socket.recv_fds(other, 1 << 20, 4))[0]:
        data, files = data + received[0], files + received[1]
    sender.join()
    assert (data, sent, len(files)) == (b"".join(parts), [len(data)], 1)
    os.write(files[0], b"x")
    assert os.read(reader, 1) == b"x"
    fails(errno.EBADF, socket.send_fds, other, [b"x"], [999])


def waiting_ends_with_a_signal_or_a_time_limit():
    one, _other = socket.socketpair()
    assert 0 < one.sendmsg([bytes(8 << 20)], [], socket.MSG_DONTWAIT) < 8 << 20
    fails(errno.EAGAIN, one.sendmsg, [b"x"], [], socket.MSG_DONTWAIT)
    assert is_interrupted(one.sendmsg, [b"x"])
    one.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 100_000))
    fails(errno.EAGAIN, one.sendmsg, [b"x"])
    server = unix(name="full")
    server.listen(0)
    unix().connect("full")
    assert is_interrupted(unix().connect, "full")


def a_broken_connection_raises_sigpipe():
    def write():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        one = socket.socketpair()[0]
        fails(errno.EPIPE, one.sendmsg, [b"x"], [], socket.MSG_NOSIGNAL)
        one.sendmsg([b"x"])

    assert status(child(write)) == -signal.SIGPIPE


def files_are_truncated():
    with open("file", "w") as file:
        file.write("content")
    os.symlink("file", "link")
    os.truncate("link", 3)
    with open("file") as file:
        assert file.read() == "con"
    fails(errno.ENOENT, os.truncate, "absent", 0)
    fails(errno.EISDIR, os.truncate, ".", 0)
    os.chmod("file", 0o400)
    fails(errno.EACCES, os.truncate, "file", 0)


def signals_reach_the_processes_inside():
    pid = child(signal.pause)
    os.kill(pid, signal.SIGTERM)
    assert status(pid) == -signal.SIGTERM
    fails(errno.ESRCH, os.kill, pid, 0)
    pid = child(signal.pause)
    os.setpgid(pid, pid)
    os.killpg(pid, signal.SIGTERM)
    assert status(pid) == -signal.SIGTERM
    assert status(child(lambda: (os.setsid(), os.kill(0, signal.SIGTERM)))) == -signal.SIGTERM

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG, signal.SIGIO])
    pid = child(lambda: signal.sigwait([signal.SIGURG]))
    os.kill(0, signal.SIGURG)
    assert status(pid) == 0 and signal.SIGURG in signal.sigpending()
    reader, writer = socket.socketpair()
    fcntl.fcntl(reader, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    writer.send(b"x")
    assert signal.SIGIO in signal.sigpending()


servers_are_reached()
the_observer_lends_no_privilege()
datagrams_arrive()
a_long_message_brings_its_descriptors_once()
waiting_ends_with_a_signal_or_a_time_limit()
a_broken_connection_raises_sigpipe()
files_are_truncated()
signals_reach_the_processes_inside()
print("done")
