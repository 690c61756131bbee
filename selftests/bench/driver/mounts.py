# SPDX-License-Identifier: GPL-2.0
"""File systems of the benchmark's own, in a mount namespace that ends with the process."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .lab import Failure, Lab, Unavailable

CLONE_NEWNS = 0x20000
MS_REC, MS_PRIVATE = 0x4000, 0x40000
LOOP_CTL_GET_FREE, LOOP_CONFIGURE = 0x4C82, 0x4C0A
LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO = 4, 16
IMAGE_SIZE = 320 << 20  # XFS needs 300 MB
# By default, ext4 would go on writing its inode tables during the rounds.
MKFS = {"ext4": "mkfs.ext4 -q -b4096 -Elazy_itable_init=0", "xfs": "mkfs.xfs -q"}

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: Path, kind: str, options: str = "", flags: int = 0) -> None:
    arguments = source.encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags)
    check(libc.mount(*arguments, options.encode()), f"mounting {kind}")


def unmount(target: Path) -> None:
    check(libc.umount(bytes(target)), f"unmounting {target}")


def enter_namespace() -> None:
    if os.geteuid():
        raise Unavailable("it needs root")
    check(libc.unshare(CLONE_NEWNS), "making a mount namespace")
    mount("", Path("/"), "private", flags=MS_REC | MS_PRIVATE)


@contextmanager
def loop_device(image: Path) -> Iterator[str]:
    """It frees itself after its last user. Direct I/O keeps the image's own pages out of it."""
    with open("/dev/loop-control", "rb") as control, image.open("r+b") as backing:
        flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO
        config = struct.pack("=II52xI240x", backing.fileno(), 0, flags)  # struct loop_config
        while True:
            path = f"/dev/loop{fcntl.ioctl(control, LOOP_CTL_GET_FREE)}"
            with open(path, "r+b", 0) as device:
                try:
                    fcntl.ioctl(device, LOOP_CONFIGURE, config)
                except OSError as error:
                    if error.errno == errno.EBUSY:  # another process was first
                        continue
                    raise
                yield path
                return


@dataclass
class FileSystem:
    kind: str
    device: str
    directory: Path

    def mount(self) -> None:
        if self.kind != "overlay":
            mount(self.device, self.directory, self.kind)
            return
        # As in a container, the files are in the lower layer, and the layers cannot be reached.
        layers = self.directory.with_name("layers")
        layers.mkdir(exist_ok=True)
        mount(self.device, layers, "ext4")
        try:
            options = ",".join(f"{name}dir={layers / name}" for name in ("lower", "upper", "work"))
            mount("overlay", self.directory, "overlay", options)
        finally:
            unmount(layers)

    def remount(self) -> None:
        """Afterwards no name, inode or page is cached."""
        unmount(self.directory)
        self.mount()


def make_device(lab: Lab, kind: str, stack: ExitStack) -> str:
    if kind == "tmpfs":
        return "tmpfs"
    if not lab.find(f"mkfs.{kind}"):
        raise Unavailable(f"it needs mkfs.{kind}")
    image = lab.directory / "image"
    with image.open("wb") as file:
        stack.callback(image.unlink)
        file.truncate(IMAGE_SIZE)
    lab.output(f"{MKFS[kind]} {image.name}")
    return stack.enter_context(loop_device(image))


def fill(system: FileSystem, base: str, write_files: Callable[[Path], None]) -> None:
    """Leaves it mounted."""
    mount(system.device, system.directory, base)
    if system.kind == "overlay":
        for name in "lower", "upper", "work":
            (system.directory / name).mkdir()
    filled = system.directory / "lower" if system.kind == "overlay" else system.directory
    write_files(filled)
    if system.kind != "tmpfs":
        system.remount()  # which writes the files back


@contextmanager
def file_system(lab: Lab, kind: str, write_files: Callable[[Path], None]) -> Iterator[FileSystem]:
    """A new one, with files that belong to root and that everyone may read."""
    base = "ext4" if kind == "overlay" else kind
    directory = lab.directory / kind
    with ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))
        directory.mkdir()
        try:
            enter_namespace()
            system = FileSystem(kind, make_device(lab, base, stack), directory)
            stack.callback(libc.umount, bytes(directory))
            fill(system, base, write_files)
        except (OSError, Failure) as error:
            raise Unavailable(error) from error
        yield system
