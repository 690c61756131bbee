# SPDX-License-Identifier: GPL-2.0
"""A network namespace with a congestion control of its own. The host's settings stay as they are."""

import fcntl
import multiprocessing
import os
import socket
import struct
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .lab import Failure, Unavailable
from .mounts import check, libc

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

T = TypeVar("T")


def enter_user_namespace() -> None:
    """The user keeps the same IDs, so the servers that it starts have no privileges."""
    uid, gid = os.geteuid(), os.getegid()
    check(libc.unshare(CLONE_NEWUSER), "making a user namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def enter_namespace(congestion: str) -> None:
    try:
        if os.geteuid():
            enter_user_namespace()
        check(libc.unshare(CLONE_NEWNET), "unshare")
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        raise Unavailable(f"it needs a network namespace ({error.strerror})") from error
    try:
        Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text(congestion)
    except OSError as error:
        raise Unavailable(
            f"a namespace cannot have {congestion} ({error.strerror}); it must be in the host's"
            " net.ipv4.tcp_allowed_congestion_control"
        ) from error


def run_under(congestion: str, work: Callable[[], T]) -> T:
    """The work is done in a child, since an ordinary user cannot leave a namespace again."""
    reader, writer = multiprocessing.Pipe(duplex=False)

    def in_child() -> None:
        try:
            enter_namespace(congestion)
            writer.send(work())
        except (Failure, Unavailable, OSError, KeyboardInterrupt) as error:
            writer.send(error)

    child = multiprocessing.get_context("fork").Process(target=in_child)
    with reader:
        with writer:
            child.start()
        try:
            outcome: T | BaseException = reader.recv()
        except EOFError as error:
            raise Failure(f"the process under {congestion} ended with no result") from error
        finally:
            child.join()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
