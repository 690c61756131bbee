# SPDX-License-Identifier: GPL-2.0
"""One round of an HTTP server under wrk, or under h2load for HTTP/2."""

import json
import re
import signal
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from .lab import LOAD_CORE, SERVER_CORE, Failure, Figures, Lab, free_port, pattern
from .web_servers import LARGE, Configure, Site, h2o, nginx
from .web_site import Load

SCRIPT = Path(__file__).resolve().parent.parent / "wrk.lua"
# wrk runs for whole seconds, but an interrupt stops it at its next tenth of one.
INTERRUPT_AFTER_ROUNDS = 2.5


@contextmanager
def site_of(lab: Lab, load: Load) -> Iterator[Site]:
    """With its backend running, if it has one."""
    with ExitStack() as stack:
        site = Site(free_port(), load.size, load.root)
        if load.proxied:
            # With HTTP/2, nginx is so slow a backend that the proxy would wait for each response.
            command = h2o(lab, site) if load.http2_backend else nginx(lab, site)
            command, port = ("sink", 0) if load.upload else (command, site.port)
            backend = stack.enter_context(lab.server(command, LOAD_CORE, port))
            site = replace(site, port=free_port(), backend=backend.port)
        site = replace(site, http2=bool(load.streams), http2_backend=load.http2_backend)
        yield replace(site, tls=load.tls, workers=load.workers, upload=load.upload)


def check_bodies(lab: Lab, site: Site, load: Load, count: int, headers: dict[str, str]) -> None:
    """Make requests on one connection, and check every byte. The backend checks an upload's."""
    connection = HTTPConnection("127.0.0.1", site.port, timeout=30)
    if site.tls:
        context = ssl.create_default_context(cafile=lab.directory / "cert.pem")
        connection = HTTPSConnection("127.0.0.1", site.port, timeout=30, context=context)
    method, path, body, expected = "GET", f"/{load.names[0]}", None, pattern(load.size)
    if load.upload:
        method, path, body, expected = "PUT", "/check", pattern(load.size), b"taken"
    try:
        with closing(connection):
            for _ in range(count):
                connection.request(method, path, body, headers)
                if connection.getresponse().read() != expected:
                    raise Failure(f"{path} has the wrong body")
    except (OSError, HTTPException) as error:
        raise Failure(f"{path}: {error}") from error


def run_wrk(lab: Lab, url: str, load: Load, pause_ms: float) -> Figures:
    command = f"stdbuf -oL wrk -t1 -c{load.connections} -d30s --timeout 30s -s {SCRIPT} {url}"
    command += f" -- {load.pages} {pause_ms} {load.size if load.upload else 0}"
    command += " close" if load.closing else ""
    with lab.start(command, LOAD_CORE) as wrk:
        assert wrk.stdout
        wrk.stdout.readline()  # It now handles the signal.
        time.sleep(INTERRUPT_AFTER_ROUNDS * lab.round_ms / 1000)
        wrk.send_signal(signal.SIGINT)
        output, errors = wrk.communicate()
    if wrk.returncode:
        raise Failure(f"{command}: {errors.strip() or wrk.returncode}")
    said: Figures = json.loads(output.splitlines()[-1])
    if said["errors"] or (not load.upload and said["bytes"] < said["requests"] * load.size):
        raise Failure(f"{command}: {output}")
    return said


def run_h2load(lab: Lab, url: str, load: Load) -> Figures:
    """It gives no percentiles, unless it is slowed down by a log of every request."""
    duration_ms = round(3 * lab.round_ms)
    command = f"h2load -t1 -c{load.connections} -m{load.streams} -D{duration_ms}ms {url}"
    output = lab.output(command, LOAD_CORE)
    good = re.search(r"(\d+) succeeded, 0 failed, 0 errored", output)
    body = re.search(r"\((\d+)\) data", output)
    if not good or not body or int(body[1]) < int(good[1]) * load.size:
        raise Failure(f"{command}: {output}")
    return {"requests": int(good[1]), "bytes": int(body[1]), "duration_us": 1000 * duration_ms}


def check_http2_body(lab: Lab, url: str, load: Load) -> None:
    command = "curl -sS --http2-prior-knowledge --cacert cert.pem -o body -w %{http_version}"
    version = lab.output(f"{command} {url}")
    if version != "2" or (lab.directory / "body").read_bytes() != pattern(load.size):
        raise Failure(f"{url} has the wrong body, or is not HTTP/2")


def measure(lab: Lab, configure: Configure, load: Load, pause_ms: float) -> Figures:
    core = SERVER_CORE if load.workers == 1 else None
    with site_of(lab, load) as site, lab.server(configure(lab, site), core, site.port) as server:
        url = f"{'https' if load.tls else 'http'}://127.0.0.1:{site.port}/{load.names[0]}"
        if load.streams:  # The load itself looks only at the status.
            check_http2_body(lab, url, load)
        else:
            check_bodies(lab, site, load, 1, {})
        cpu_ns = server.cpu_ns()
        said = run_h2load(lab, url, load) if load.streams else run_wrk(lab, url, load, pause_ms)
        cpu_ns = server.cpu_ns() - cpu_ns
        resident_kib = server.resident_kib()
    # Large responses are few, so those that were under way at the end count in part.
    count = said["bytes"] / load.size if load.size >= LARGE and not load.upload else said["requests"]
    return {
        "rate": count * 1e6 / said["duration_us"],
        "cpu_us": cpu_ns / 1e3 / (count or 1),
        "busy_percent": cpu_ns / 10 / said["duration_us"],
        "rss_kib": resident_kib,
    } | {figure: said[figure] for figure in ("p50_us", "p99_us") if figure in said}


PAUSES_MS: dict[Load, float] = {}


def run_round(lab: Lab, configure: Configure, load: Load) -> Figures:
    """wrk cannot be given a rate, so half load is a pause, which is the same for every server."""
    if load.half and load not in PAUSES_MS:
        rate = max(measure(lab, nginx, load, 0)["rate"] for _ in range(3))
        PAUSES_MS[load] = 1000 * load.connections / max(rate / 2, 1)
    return measure(lab, configure, load, PAUSES_MS.get(load, 0))
