# SPDX-License-Identifier: GPL-2.0
"""What an HTTP case asks for, and the files that its servers need."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .lab import BLOCK, Lab, pattern
from .mounts import file_system

# A server may decline to cache a file that has just changed, as its times could hide a second change.
AGE_S = 2


@dataclass(frozen=True)
class Load:
    size: int = BLOCK
    connections: int = 64
    pages: int = 1
    proxied: bool = False
    upload: bool = False  # the body is the request's
    tls: bool = False
    closing: bool = False  # a connection for each request
    workers: int = 1
    half: bool = False  # half of the rate that nginx reaches
    overlay: bool = False
    streams: int = 0  # at once on each connection, with HTTP/2
    http2_backend: bool = False
    congestion: str = ""  # or else the host's

    @property
    def root(self) -> str:
        """The directory to serve, within the lab's. Nothing changes in it during the rounds."""
        return "web/overlay" if self.overlay else "web/disk"

    @property
    def names(self) -> list[str]:
        if self.size != BLOCK:
            return [f"body-{self.size}.html"]
        return [f"page-{n}.html" for n in range(self.pages)]


def write_files(directory: Path, loads: list[Load]) -> None:
    for load in loads:
        for n, name in enumerate(load.names):
            (directory / name).write_bytes(pattern(load.size, n))


def settle(directory: Path, quick: bool) -> None:
    """Let new files age. Reading them then caches them, and brings their access times up to date."""
    time.sleep(0 if quick else AGE_S)
    for file in directory.iterdir():
        file.read_bytes()


def prepare(lab: Lab, loads: list[Load], quick: bool) -> None:
    """Make the files of all the cases, before the first round. An overlay gets its own later."""
    disk = lab.directory / Load().root
    disk.mkdir(parents=True)
    if on_disk := [load for load in loads if not load.overlay]:
        write_files(disk, on_disk)
        os.sync()
        settle(disk, quick)
    if any(load.tls for load in loads):
        lab.output(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
            " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        )


@contextmanager
def overlay(lab: Lab, load: Load, quick: bool) -> Iterator[None]:
    """Mount one at the load's root, with the files in its lower layer."""
    own = replace(lab, directory=(lab.directory / load.root).parent)
    with file_system(own, "overlay", partial(write_files, loads=[load])) as system:
        settle(system.directory, quick)
        yield
