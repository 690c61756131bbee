# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034,SC2154 # the tests set $tmp, and use what is set here
#
# Starting servers on loopback for a test. They end with it.

here=$PWD
started=()

stop_all() {
	kill "${started[@]}" 2>/dev/null || true
	wait
}

needs() {
	for program; do
		command -v "$program" >/dev/null || skip "needs $program"
	done
}

# eventually COMMAND... - for what no event tells of.
eventually() {
	for _ in {1..1000}; do
		! "$@" || return 0
		sleep 0.02
	done
	false
}

# launch LOG COMMAND... - and wait for its first line. Sets $pid.
launch() {
	: >"$1"
	"${@:2}" >>"$1" 2>&1 &
	pid=$!
	started+=("$pid")
	trap stop_all EXIT
	eventually test -s "$1"
}

# listen COMMAND... - a server that prints its URL. Sets $url and $server.
listen() {
	launch "$tmp/said" "$@"
	server=$pid
	url=$(grep -om1 'listening on [^ ]*' "$tmp/said" | cut -d' ' -f3) || { cat "$tmp/said" && false; }
}

# serve FLAG... - sets $metrics too.
serve() {
	needs curl
	listen "$here/finloop" serve --listen 127.0.0.1:0 --metrics 127.0.0.1:0 "$@"
	metrics=$(grep -o 'http://.*/metrics' "$tmp/said")
}

# refused TEXT FLAG... - serve fails at once, with a line that has TEXT.
refused() {
	local listen=(--listen 127.0.0.1:0)

	# The default port may be another test's.
	[[ " ${*:2} " != *" --listen "* ]] || listen=()
	! timeout 20 ./finloop serve "${listen[@]}" "${@:2}" 2>"$tmp/errors" || false
	cat "$tmp/errors"
	grep -qF -- "$1" "$tmp/errors"
}

# has_said COUNT PATTERN - the server has printed that many such lines.
has_said() {
	[ "$(grep -c -- "$2" "$tmp/said")" = "$1" ]
}

# Under the sanitizers, this is also where leaks show.
stop_server() {
	kill "$server"
	wait "$server" || { cat "$tmp/said" && false; }
}

# start_backend [PORT FILE] - sets $backend.
# shellcheck disable=SC2120
start_backend() {
	needs node
	launch "$tmp/backend" node "$here/backend.js" "$@"
	backend=http://127.0.0.1:$(cat "$tmp/backend")
}

make_certs() {
	(cd "$tmp" && "$here/make_certs")
}

# nginx cannot be told to pick a port, so it shares ones that are being held, on another address.
start_nginx() {
	local ports=()

	needs nginx
	make_certs
	for _ in 1 2; do
		listen "$here/hello" 127.0.0.1:0
		ports+=("${url##*:}")
	done
	cat >"$tmp/nginx.conf" <<-END
		daemon off;
		master_process off;
		pid nginx.pid;
		error_log stderr notice;
		events {}
		http {
			access_log off;
			$(printf '%s_temp_path .;' client_body proxy fastcgi uwsgi scgi)
			ssl_certificate server.pem;
			ssl_certificate_key server.pem;
			ssl_protocols TLSv1.2 TLSv1.3;
			ssl_client_certificate ca.pem;
			ssl_verify_client optional;
			server {
				listen 127.0.0.2:${ports[0]};
				listen 127.0.0.2:${ports[1]} ssl;
				root .;
				location /who { return 200 "\$connection \$ssl_session_reused \$ssl_client_s_dn"; }
				location /brief { keepalive_timeout 30ms; return 200 ok; }
			}
		}
	END
	launch "$tmp/nginx.log" nginx -p "$tmp" -c nginx.conf -e stderr
	plain=http://127.0.0.2:${ports[0]}
	secure=https://127.0.0.2:${ports[1]}
	eventually get -o /dev/null "$plain"
}

get() {
	curl -sS --max-time 100 --noproxy '*' --path-as-is "$@"
}

status() {
	get -o /dev/null -w '%{http_code}' "$@"
}

# figure NAME - a metric's first value.
figure() {
	get "$metrics" | awk -v name="finloop_$1" '!found && index($1, name) == 1 { found = 1; print $2 }'
}

has_figure() {
	[ "$(figure "$1")" = "$2" ]
}

# load WRK-ARGUMENT... - for a second, with no error.
load() {
	needs wrk
	wrk -t1 -c16 -d1s --timeout 20s "$@" | tee "$tmp/wrk"
	grep -E '^ +[1-9][0-9]* requests in' "$tmp/wrk"
	! grep -E 'Non-2xx|Socket errors' "$tmp/wrk" || false
}

# start_load URL - each request on a new connection, until stop_load.
start_load() {
	needs wrk
	wrk -t1 -c8 -d60s --timeout 60s -H 'Connection: close' "$1" >"$tmp/wrk" &
	loader=$!
	started+=("$loader")
}

has_lines() {
	[ "$(wc -l <"$1")" -ge "$2" ]
}

# await_requests LOG - until it has grown by more requests than wrk has in flight.
await_requests() {
	eventually has_lines "$1" $(($(wc -l <"$1") + 20))
}

stop_load() {
	kill -INT "$loader"
	wait "$loader"
	cat "$tmp/wrk"
	grep -E '^ +[1-9][0-9]* requests in' "$tmp/wrk"
	! grep -E 'Non-2xx|Socket errors' "$tmp/wrk" || false
}
