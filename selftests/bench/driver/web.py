# SPDX-License-Identifier: GPL-2.0
"""The HTTP servers, each as one process with one thread, no log, and connections that last."""

from .lab import BLOCK, LOAD_CORE, PROXIED_SIZE, Figures, Lab, free_port

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 1000000000;
    types {{ text/html html; }}
    {upstream}
    server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
}}
"""

HAPROXY = """
global
    nbthread 1
    maxconn 1000
listen proxy
    mode http
    bind 127.0.0.1:{port}
    timeout connect 10s
    timeout client 60s
    timeout server 60s
    http-reuse always
    server backend 127.0.0.1:{backend}
"""

FINLOOP = "finloop serve --workers 1 --max-requests 1000000000 --listen 127.0.0.1:{port}"


def nginx(lab: Lab, port: int, location: str, upstream: str = "") -> str:
    text = NGINX.format(port=port, location=location, upstream=upstream)
    (lab.folder / "nginx.conf").write_text(text)
    return "nginx -p . -c nginx.conf -e stderr"


def load(lab: Lab, command: str, port: int, size: int, mode: str = "http") -> Figures:
    with lab.server(command, port=port) as server:
        return lab.measure(f"load {mode} {server.pid} {port} 64 {size}", LOAD_CORE)


def static(lab: Lab, kind: str, settings: str, mode: str) -> Figures:
    port = free_port()
    if kind == "nginx":
        return load(lab, nginx(lab, port, f"root .; {settings}"), port, BLOCK, mode)
    return load(lab, f"{settings} {FINLOOP.format(port=port)} --root .", port, BLOCK, mode)


def proxy(lab: Lab, kind: str, settings: str = "") -> Figures:
    with lab.server("echo_epoll response", LOAD_CORE) as backend:
        port = free_port()
        if kind == "nginx":
            command = nginx(
                lab,
                port,
                'proxy_pass http://up; proxy_http_version 1.1; proxy_set_header Connection "";',
                f"upstream up {{ server 127.0.0.1:{backend.port};"
                " keepalive 256; keepalive_requests 1000000000; }",
            )
        elif kind == "haproxy":
            text = HAPROXY.format(port=port, backend=backend.port)
            (lab.folder / "haproxy.cfg").write_text(text)
            command = "haproxy -db -f haproxy.cfg"
        else:
            command = f"{settings} {FINLOOP.format(port=port)}"
            command += f" --proxy /=http://127.0.0.1:{backend.port}"
        return load(lab, command, port, PROXIED_SIZE)
