# SPDX-License-Identifier: GPL-2.0
"""One round of an HTTP server under wrk."""

import json
import signal
import ssl
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from .lab import BLOCK, LOAD_CORE, SERVER_CORE, Failure, Figures, Lab, free_port, pattern
from .web_servers import LARGE, Configure, Site, nginx

SCRIPT = Path(__file__).resolve().parent.parent / "wrk.lua"
# wrk runs for whole seconds, but an interrupt stops it at its next tenth of one.
INTERRUPT_AFTER_ROUNDS = 2.5


@dataclass(frozen=True)
class Load:
    size: int = BLOCK
    connections: int = 64
    pages: int = 1
    proxied: bool = False
    tls: bool = False
    closing: bool = False  # a connection for each request
    workers: int = 1
    half: bool = False  # half of the rate that nginx reaches


def prepare(lab: Lab, load: Load) -> str:
    """Make what the servers need, once. Returns the path to ask for."""
    names = [f"page-{n}.html" for n in range(load.pages)]
    if load.size != BLOCK:
        names = [f"body-{load.size}.html"]
    for n, name in enumerate(names):
        if not (lab.directory / name).exists():
            (lab.directory / name).write_bytes(pattern(load.size, n))
    if load.tls and not (lab.directory / "cert.pem").exists():
        lab.output(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
            " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        )
    return f"/{names[0]}"


def check_body(lab: Lab, site: Site, path: str) -> None:
    """wrk looks only at the status."""
    connection = HTTPConnection("127.0.0.1", site.port, timeout=30)
    if site.tls:
        context = ssl.create_default_context(cafile=lab.directory / "cert.pem")
        connection = HTTPSConnection("127.0.0.1", site.port, timeout=30, context=context)
    try:
        connection.request("GET", path)
        if connection.getresponse().read() != pattern(site.size):
            raise Failure(f"{path} has the wrong body")
    except (OSError, HTTPException) as error:
        raise Failure(f"{path}: {error}") from error
    finally:
        connection.close()


def run_wrk(lab: Lab, url: str, load: Load, pause_ms: float) -> Figures:
    command = f"stdbuf -oL wrk -t1 -c{load.connections} -d30s --timeout 30s -s {SCRIPT} {url}"
    command += f" -- {load.pages} {pause_ms} {'close' if load.closing else ''}"
    with lab.start(command, LOAD_CORE) as wrk:
        assert wrk.stdout
        wrk.stdout.readline()  # It now handles the signal.
        time.sleep(INTERRUPT_AFTER_ROUNDS * lab.round_ms / 1000)
        wrk.send_signal(signal.SIGINT)
        output, errors = wrk.communicate()
    if wrk.returncode:
        raise Failure(f"{command}: {errors.strip() or wrk.returncode}")
    said: Figures = json.loads(output.splitlines()[-1])
    if said["errors"] or said["bytes"] < said["requests"] * load.size:
        raise Failure(f"{command}: {output}")
    return said


def measure(lab: Lab, configure: Configure, load: Load, pause_ms: float) -> Figures:
    path = prepare(lab, load)
    with ExitStack() as stack:
        site = Site(free_port(), load.size)
        if load.proxied:
            stack.enter_context(lab.server(nginx(lab, site), LOAD_CORE, site.port))
            site = Site(free_port(), load.size, backend=site.port)
        site = replace(site, tls=load.tls, workers=load.workers)
        core = SERVER_CORE if load.workers == 1 else None
        server = stack.enter_context(lab.server(configure(lab, site), core, site.port))
        check_body(lab, site, path)
        url = f"{'https' if load.tls else 'http'}://127.0.0.1:{site.port}{path}"
        cpu_ns = server.cpu_ns()
        said = run_wrk(lab, url, load, pause_ms)
        cpu_ns = server.cpu_ns() - cpu_ns
        resident_kib = server.resident_kib()
    # Large responses are few, so those that were under way at the end count in part.
    count = said["bytes"] / load.size if load.size >= LARGE else said["requests"]
    return {
        "rate": count * 1e6 / said["duration_us"],
        "cpu_us": cpu_ns / 1e3 / (count or 1),
        "busy_percent": cpu_ns / 10 / said["duration_us"],
        "p50_us": said["p50_us"],
        "p99_us": said["p99_us"],
        "rss_kib": resident_kib,
    }


PAUSES_MS: dict[Load, float] = {}


def run_round(lab: Lab, configure: Configure, load: Load) -> Figures:
    """wrk cannot be given a rate, so half load is a pause, which is the same for every server."""
    if load.half and load not in PAUSES_MS:
        rate = max(measure(lab, nginx, load, 0)["rate"] for _ in range(3))
        PAUSES_MS[load] = 1000 * load.connections / max(rate / 2, 1)
    return measure(lab, configure, load, PAUSES_MS.get(load, 0))
