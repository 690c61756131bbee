# SPDX-License-Identifier: GPL-2.0
"""What is measured, against whom, and what finloop aims for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from . import web, web_instructions, web_servers
from .lab import LOAD_CORE, SERVER_CORE, Figures, Lab
from .web_site import Load

RING, EPOLL = "finloop", "finloop, epoll"
SAME_OPENSSL = "finloop, epoll, current OpenSSL"
ON_EPOLL = "FINLOOP_ENGINE=epoll"
RAW, BY_HAND = "raw liburing", "epoll by hand"
BEST = "the best peer"  # as a target's peer: whichever of the others does best
TIE = 1.15


@dataclass
class Contender:
    name: str
    run: Callable[[Lab], Figures]
    needs: str = ""  # a peer


@dataclass
class Target:
    """A figure of ours, over that of a peer in the same round, or by itself."""

    figure: str
    peer: str | None
    limit: float
    ours: str = RING
    goal: str = ""  # the line of the summary that it counts for

    def is_met(self, value: float) -> bool:
        return value >= self.limit if self.figure == "rate" else value <= self.limit


@dataclass
class Case:
    key: str
    title: str
    contenders: list[Contender]
    targets: list[Target] = field(default_factory=list)
    headline: str = "cpu_us"
    rounds: int = 11  # short ones, since the machine drifts within a second; 9 if set-up is slow
    counts_calls: bool = True
    needs: tuple[str, ...] = ()  # programs that make the load, or are the backend
    load: Load | None = None  # if it is over HTTP


def program(name: str, command: str, needs: str = "") -> Contender:
    return Contender(name, lambda lab: lab.measure(command), needs)


def files(kind: str, depth: int, title: str, times_libuv: float = 0) -> Case:
    what = f"{kind} {depth}"
    contenders = [
        program(RING, f"files_finloop {what}"),
        program(EPOLL, f"{ON_EPOLL} files_finloop {what}"),
        program("libuv", f"files_libuv pool {what}", "libuv"),
        program("libuv, SQPOLL", f"files_libuv sqpoll {what}", "libuv 1.45"),
        program(RAW, f"files_uring {what}"),
    ]
    if kind in ("whole", "sync", "create"):
        contenders.insert(4, program("libuv, one job", f"files_libuv job {what}", "libuv"))
    targets = [Target("rate", RAW, 0.85)]
    # The matrix has the same load for these two, and their targets over libuv.
    if kind not in ("whole", "stat"):
        targets.append(Target("rate", "libuv", times_libuv or 1))
        targets += [] if times_libuv else [Target("cpu_us", "libuv", 1)]
    if kind in ("direct", "sync"):
        command = f"UV_THREADPOOL_SIZE=16 files_libuv pool {what}"
        contenders.insert(3, program("libuv, 16 threads", command, "libuv"))
        targets.append(Target("rate", "libuv, 16 threads", times_libuv or 1))
    if kind in ("read", "whole"):
        targets.append(Target("allocations", None, 0))
    if kind == "write" and depth == 1:
        targets.append(Target("system_calls", None, 2))
    return Case(f"{kind}-{depth}", f"{title}, depth {depth}", contenders, targets, "rate")


ECHO_SERVERS = {
    RING: "echo_finloop",
    EPOLL: f"{ON_EPOLL} echo_finloop",
    "uv_write": "echo_libuv write",
    "uv_try_write": "echo_libuv try",
    BY_HAND: "echo_epoll",
    RAW: "echo_uring",
}


def echo_server(name: str, mode: str, connections: int, size: int, suffix: str = "") -> Contender:
    def run(lab: Lab) -> Figures:
        with lab.server(ECHO_SERVERS[name]) as server:
            command = f"load {mode} {server.pid} {server.port} {connections} {size}"
            return lab.measure(command, LOAD_CORE)

    return Contender(name + suffix, run, "libuv" if name.startswith("uv_") else "")


def echo(connections: int, size: int) -> Case:
    targets = [Target("cpu_us", "uv_write", 0.8 if size == 64 else 1)]
    if size == 64:
        targets += [Target("cpu_us", peer, 1) for peer in ("uv_try_write", BY_HAND)]
        targets.append(Target("system_calls", None, 0.1))
    return Case(
        f"echo-{connections}" if size == 64 else "echo-16k",
        f"Echo of {'64 B' if size == 64 else '16 KiB'}, {connections:,} connections",
        [echo_server(name, "echo", connections, size) for name in ECHO_SERVERS],
        [*targets, Target("cpu_us", "uv_write", 1, EPOLL)],
    )


def udp(direction: str, runs: bool) -> Case:
    def contender(name: str, command: str, needs: str = "") -> Contender:
        return Contender(name, lambda lab: lab.measure(command, SERVER_CORE), needs)

    what = f"{direction} {1 if runs else 2}"
    queued = "uv_udp_send" if direction == "send" else "libuv, recvmmsg"
    peers = [contender(queued, f"udp_libuv {what} queue", "libuv")]
    if direction == "send":
        peers.append(contender("uv_udp_try_send2", f"udp_libuv {what} try", "libuv 1.50"))
    return Case(
        f"udp-{direction}{'-runs' if runs else ''}",
        f"UDP {direction}, 1,200 B, {'in runs' if runs else 'peers alternating'}",
        [
            contender(RING, f"udp_finloop {what}"),
            contender(EPOLL, f"{ON_EPOLL} udp_finloop {what}"),
            *peers,
        ],
        [Target("cpu_us", peer.name, 0.5 if runs else 1) for peer in peers],
        rounds=9,
    )


def timers(kind: str) -> Case:
    contenders = [
        program(RING, f"timers_finloop {kind}"),
        program("libuv", f"timers_libuv {kind}", "libuv"),
    ]
    title = f"Timer {kind}, a million active"
    return Case(f"timer-{kind}", title, contenders, [Target("rate", "libuv", 3)], "rate", 9)


def routes(count: int) -> Contender:
    def run(lab: Lab) -> Figures:
        with lab.server("echo_epoll", LOAD_CORE) as server:
            return lab.measure(f"routes {server.port} {count}", SERVER_CORE)

    return Contender(f"{RING}, {count:,}", run)


def http(key: str, title: str, load: Load, cpu: float, *others: Target, peers: Load | None = None) -> Case:
    """cpu is the most that the ring may take, over the best peer. The peers may have a load of their own."""
    theirs = peers or load

    def server(name: str, configure: web_servers.Configure, needs: str, workers: int = 0) -> Contender:
        own = replace(load if name.startswith(RING) else theirs, workers=workers or load.workers)
        return Contender(name, lambda lab: web.run_round(lab, configure, own), needs)

    contenders = [
        server(RING, web_servers.finloop, "finloop"),
        server(EPOLL, web_servers.finloop_on_epoll, "finloop"),
    ]
    if load.workers > 1:
        contenders.append(server("finloop, one worker", web_servers.finloop, "finloop", 1))
    if load.tls:
        configure = web_servers.finloop_with_current_openssl
        contenders.append(server(SAME_OPENSSL, configure, "current nginx"))
        others += (Target("cpu_us", BEST, TIE, SAME_OPENSSL),)
    if load.proxied:
        contenders.append(server("HAProxy", web_servers.haproxy, "haproxy"))
    # The current nginx has HTTP/2 for backends, but cannot decode h2o's heads. The other two have none.
    if not theirs.http2_backend:
        contenders.append(server("nginx", web_servers.nginx, "nginx"))
        contenders.append(server("current nginx", web_servers.current_nginx, "current nginx"))
        contenders.append(server("h2o", web_servers.h2o, "h2o"))
    targets = [Target("cpu_us", BEST, cpu), *others, Target("cpu_us", BEST, TIE, EPOLL)]
    needs = ("h2load" if load.streams else "wrk", "h2o" if load.http2_backend else "")
    return Case(key, title, contenders, targets, rounds=9, counts_calls=False, needs=needs, load=load)


def large(key: str, title: str, load: Load, bbr: float, reno: float, *others: Target) -> list[Case]:
    """BBR's pacing can double the cost of a large body, so there is a case with it and one without."""
    return [
        http(f"{key}-bbr", f"{title}, BBR", replace(load, congestion="bbr"), bbr, *others),
        http(f"{key}-reno", f"{title}, reno", replace(load, congestion="reno"), reno, *others),
    ]


def instructions(key: str, title: str, load: Load, times_nginx: float) -> Case:
    """Only on epoll, since valgrind does not follow what the kernel does for a ring."""

    def server(name: str, configure: web_servers.Configure, needs: str) -> Contender:
        return Contender(name, lambda lab: web_instructions.run_round(lab, configure, load), needs)

    contenders = [
        server(EPOLL, web_servers.finloop_on_epoll, "finloop"),
        server("nginx", web_servers.nginx, "nginx"),
        server("current nginx", web_servers.current_nginx, "current nginx"),
    ]
    targets = [Target("instructions", "nginx", times_nginx, EPOLL)]
    return Case(key, title, contenders, targets, "instructions", 1, counts_calls=False, load=load)


KIB, MIB = 1 << 10, 1 << 20
PROXY = Load(256, proxied=True)
PROXY_64K, PROXY_1M = Load(64 * KIB, proxied=True), Load(MIB, 8, proxied=True)
TO_HTTP2 = replace(PROXY, http2_backend=True)
ALL_HTTP2 = replace(TO_HTTP2, connections=4, streams=16)
MANY, MANY_ON_OVERLAY = Load(pages=64), Load(pages=64, overlay=True)

CASES = [
    files("read", 1, "Cached 4 KiB read", 10),
    files("read", 64, "Cached 4 KiB read", 1.6),
    files("whole", 1, "Whole 4 KiB file"),
    files("whole", 64, "Whole 4 KiB file"),
    files("direct", 64, "O_DIRECT read", 2.3),
    files("stat", 1, "stat"),
    files("stat", 64, "stat"),
    files("write", 1, "Buffered write"),
    files("write", 64, "Buffered write"),
    files("sync", 64, "Write and fdatasync"),
    files("create", 64, "Create and unlink"),
    echo(64, 64),
    echo(1000, 64),
    echo(64, 16384),
    udp("receive", runs=False),
    udp("receive", runs=True),
    udp("send", runs=False),
    udp("send", runs=True),
    http("proxy-full", "Proxy, 256 B, saturated", PROXY, 0.85),
    http("proxy-half", "Proxy, 256 B, at half load", replace(PROXY, half=True), 0.85),
    http("proxy-workers", "Proxy, 256 B, two workers", replace(PROXY, workers=2), 1),
    instructions("proxy-instructions", "Proxy, 256 B, instructions in user space", PROXY, 0.6),
    *large("proxy-64k", "Proxy, 64 KiB", PROXY_64K, 0.95, 0.95, Target("p99_us", BEST, 1)),
    *large("proxy-1m-down", "Proxy, 1 MiB down", PROXY_1M, 0.9, 1),
    *large("proxy-1m-up", "Proxy, 1 MiB up", replace(PROXY_1M, upload=True), 0.9, 1),
    http("static-one", "Static, one file of 4 KiB", Load(), 0.8),
    http("static-many-disk", "Static, 64 files of 4 KiB on a disk", MANY, 0.8),
    http("static-many-overlay", "Static, 64 files of 4 KiB on an overlay", MANY_ON_OVERLAY, 0.8),
    *large("static-200k", "Static, 200 KB", Load(200_000), 1, 1),
    *large("static-8m", "Static, 8 MiB", Load(8 * MIB, 8), 1, 1),
    http("tls-handshake", "TLS, a handshake a request", Load(tls=True, connections=8, closing=True), 1),
    http("tls-4k", "TLS, 4 KiB", Load(tls=True, connections=16), 0.88),
    http("tls-1m", "TLS, 1 MiB", Load(MIB, 8, tls=True), 1),
    http("h2-backend-http1", "Proxy to HTTP/2, beside peers on HTTP/1.1", TO_HTTP2, 0.65, peers=PROXY),
    http("h2-backend-alike", "Proxy to HTTP/2", TO_HTTP2, 0.9),
    http("h2-both-http1", "Proxy, all HTTP/2, beside peers on HTTP/1.1", ALL_HTTP2, 0.5, peers=PROXY),
    http("h2-both-alike", "Proxy, all HTTP/2", ALL_HTTP2, 0.9),
    http("h2-clear", "Static over HTTP/2, 4 KiB", Load(connections=4, streams=16), 0.9),
    http("h2-secure", "Static over HTTP/2 and TLS, 4 KiB", Load(connections=4, streams=16, tls=True), 0.9),
    http("h2-large", "Static over HTTP/2, 1 MiB", Load(MIB, 4, streams=1), 1),
    timers("restart"),
    timers("stop"),
    Case(
        "reap",
        "FIN to close",
        [
            program(RING, "reap pool"),
            program(EPOLL, f"{ON_EPOLL} reap pool"),
            program(BY_HAND, "reap bare"),
        ],
        [Target("p50_us", BY_HAND, 1.2)],
        "p50_us",
        9,
    ),
    Case(
        "connections",
        "Echo of 64 B, by the number of connections",
        [
            echo_server(name, "echo", count, 64, f", {count:,}")
            for name in (RING, BY_HAND)
            for count in (900, 9000)
        ],
        [Target("cpu_us", f"{RING}, 900", 1.25, f"{RING}, 9,000")],
        rounds=9,
    ),
    Case(
        "routes",
        "A pooled request, by the number of routes",
        [routes(100), routes(1000)],
        [Target("cpu_us", f"{RING}, 100", 1.25, f"{RING}, 1,000")],
    ),
    Case(
        "memory",
        "Memory for an idle connection",
        [echo_server(name, "idle", 4000, 64) for name in (RING, EPOLL, "uv_write")],
        [Target("bytes", None, 400), Target("bytes", None, 400, EPOLL)],
        "bytes",
        9,
    ),
]
