# SPDX-License-Identifier: GPL-2.0
"""The HTTP servers, each at its best settings for a site: no log, and connections that last."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .lab import Lab

LARGE = 64 << 10  # From this size on, bodies get larger buffers, sendfile or splice.


@dataclass(frozen=True)
class Site:
    """What a server is to serve: a directory, or else what the backend has."""

    port: int
    size: int  # of a body
    root: str
    backend: int = 0
    upload: bool = False
    tls: bool = False
    workers: int = 1
    http2: bool = False
    http2_backend: bool = False


# Writes the server's configuration, and returns its command.
Configure = Callable[[Lab, Site], str]

NGINX = """
daemon off;
master_process {master};
worker_processes {site.workers};
{user}
pid nginx-{site.port}.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 1000000000;
    types {{ text/html html; }}
    upstream backend {{ server 127.0.0.1:{backend}; keepalive 256; keepalive_requests 1000000000; }}
    server {{
        listen 127.0.0.1:{site.port} reuseport {http2} {tls};
        location / {{ {location} }}
    }}
}}
"""
NGINX_TLS = "ssl; ssl_protocols TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem"
NGINX_PROXY = """
    proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header X-Forwarded-Proto http; proxy_set_header Via "1.1 nginx";
"""
NGINX_LARGE_PROXY = "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;"
NGINX_UPLOAD = "proxy_request_buffering off; client_max_body_size 0; client_body_buffer_size 256k;"

HAPROXY = """
global
    nbthread {site.workers}
    maxconn 1000
    tune.pipesize 524288
listen proxy
    mode http
    bind 127.0.0.1:{site.port}
    timeout connect 10s
    timeout client 60s
    timeout server 60s
    http-reuse always
    {splice}
    option forwardfor
    http-request set-header X-Forwarded-Host %[req.hdr(host)]
    http-request set-header X-Forwarded-Proto http
    http-request add-header Via "1.1 haproxy"
    server backend 127.0.0.1:{site.backend} {protocol}
"""

H2O = """
{user}
crash-handler: /bin/cat
num-threads: {site.workers}
listen: {{host: 127.0.0.1, port: {site.port}{tls}}}
hosts: {{default: {{paths: {{/: {{{handler}}}}}}}}}
"""
H2O_TLS = (
    ", ssl: {certificate-file: cert.pem, key-file: key.pem,"
    " ocsp-update-interval: 0, neverbleed: OFF}"
)


def finloop(lab: Lab, site: Site) -> str:
    command = f"finloop serve --workers {site.workers} --listen 127.0.0.1:{site.port}"
    command += " --max-requests 1000000000"
    command += " --tls-cert cert.pem --tls-key key.pem" if site.tls else ""
    if site.backend:
        scheme = "h2c" if site.http2_backend else "http"
        return f"{command} --proxy /={scheme}://127.0.0.1:{site.backend}"
    return f"{command} --root {site.root}"


def finloop_on_epoll(lab: Lab, site: Site) -> str:
    return f"FINLOOP_ENGINE=epoll {finloop(lab, site)}"


def finloop_with_current_openssl(lab: Lab, site: Site) -> str:
    """On epoll, and with the OpenSSL that current nginx brings along."""
    libraries = Path(lab.find("current-nginx") or "").parent.parent / "lib"
    return f"LD_LIBRARY_PATH={libraries} {finloop_on_epoll(lab, site)}"


def nginx(lab: Lab, site: Site, program: str = "nginx") -> str:
    large = site.size >= LARGE
    if site.upload:
        location = NGINX_PROXY + NGINX_UPLOAD
    elif site.backend:
        location = NGINX_PROXY + (NGINX_LARGE_PROXY if large else "")
    else:
        location = f"root {site.root}; open_file_cache max=1000;"
        if large:
            # With HTTP/2, sendfile takes a call for each frame, and costs five times as much.
            location += " http2_chunk_size 16k;" if site.http2 else " sendfile on; tcp_nopush on;"
            location += " output_buffers 1 256k;"
    text = NGINX.format(
        site=site,
        master="on" if site.workers > 1 else "off",
        user="" if os.geteuid() else "user root;",
        backend=site.backend or site.port,
        http2="http2" if site.http2 else "",
        tls=NGINX_TLS if site.tls else "",
        location=location,
    )
    (lab.directory / f"nginx-{site.port}.conf").write_text(text)
    return f"{program} -p . -c nginx-{site.port}.conf -e stderr"


def current_nginx(lab: Lab, site: Site) -> str:
    return nginx(lab, site, "current-nginx")


def haproxy(lab: Lab, site: Site) -> str:
    direction = "request" if site.upload else "response"
    splice = f"option splice-{direction}" if site.size >= LARGE else ""
    protocol = "proto h2" if site.http2_backend else ""
    text = HAPROXY.format(site=site, splice=splice, protocol=protocol)
    (lab.directory / "haproxy.cfg").write_text(text)
    return "haproxy -db -f haproxy.cfg"


def h2o(lab: Lab, site: Site) -> str:
    """As a proxy it adds X-Forwarded-For, X-Forwarded-Proto and Via by itself."""
    proxy = f'proxy.reverse.url: "http://127.0.0.1:{site.backend}/", proxy.timeout.keepalive: 60000'
    text = H2O.format(
        site=site,
        user="" if os.geteuid() else "user: root",
        tls=H2O_TLS if site.tls else "",
        handler=proxy if site.backend else f"file.dir: {site.root}",
    )
    (lab.directory / f"h2o-{site.port}.conf").write_text(text)
    return f"H2O_ROOT={Path(lab.find('h2o') or '').parent.parent} h2o -c h2o-{site.port}.conf"
