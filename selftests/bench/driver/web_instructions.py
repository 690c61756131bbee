# SPDX-License-Identifier: GPL-2.0
"""The instructions that a proxy runs in user space for a request, as callgrind counts them."""

import os
import re
import signal
from dataclasses import replace

from .lab import SERVER_CORE, Failure, Figures, Lab, Unavailable
from .web import check_bodies, site_of
from .web_servers import Configure, Site
from .web_site import Load

WARM_UP = 50  # requests
COUNTED_PER_MS = 5  # requests, for each millisecond of the lab's round
BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language": "en-US,en;q=0.5",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Referer": "https://www.example.com/index.html",
    "Cookie": "session=0123456789abcdef0123456789abcdef; theme=dark",
}


def count(lab: Lab, configure: Configure, site: Site, load: Load, requests: int) -> int:
    """Over the whole life of a server. It is one process, whose profile is written when it ends."""
    profile = lab.directory / "callgrind.out"
    callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={profile.name}"]
    command = configure(lab, site)
    with replace(lab, wrapper=callgrind).server(command, SERVER_CORE, site.port) as server:
        check_bodies(lab, site, load, requests, BROWSER)
        if len(server.processes()) > 1:
            raise Failure("only one process can be counted")
        # No server handles this signal. Under valgrind, nginx can sleep on after a SIGTERM.
        os.kill(server.pid, signal.SIGVTALRM)
        os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
    total = re.search(r"^totals: (\d+)", profile.read_text(), re.M)
    profile.unlink()
    if not total:
        raise Failure(f"{command}: callgrind's profile has no total")
    return int(total[1])


def run_round(lab: Lab, configure: Configure, load: Load) -> Figures:
    """The difference between two lives leaves out the start, the warm-up and the exit."""
    if not lab.find("valgrind"):
        raise Unavailable("it needs valgrind")
    counted = COUNTED_PER_MS * lab.round_ms
    with site_of(lab, load) as site:
        few, many = (count(lab, configure, site, load, WARM_UP + more) for more in (0, counted))
    return {"instructions": (many - few) / counted}
