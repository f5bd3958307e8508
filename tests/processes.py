"""Watching the processes that a test started."""

import contextlib
import ipaddress
import time

import psutil


def wait_for_file(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr and process.stderr.read()
        time.sleep(0.05)


def survivors(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 90
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return list(filter(alive, processes))


def addresses(processes):
    """Both ends of all their sockets."""
    sockets = [
        s for process in processes if process.is_running() for s in process.net_connections()
    ]
    return {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def named(processes, title):
    return [p for p in processes if p.is_running() and title in " ".join(p.cmdline())]
