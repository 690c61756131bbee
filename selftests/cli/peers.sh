# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034,SC2154 # the tests set $tmp, and use what is set here
#
# Starting servers on loopback for a test. They end with it.
#
# Other programs bind and connect at the same time. So a server picks its own port, or gets one from
# reserve_port if it cannot, or if the test goes on using the port after the server has ended.

here=$PWD

# The number of a process that has ended may be another's by now, so this asks the shell.
stop_all() {
	local running

	mapfile -t running < <(jobs -pr)
	kill -CONT "${running[@]}" 2>/dev/null || true
	kill "${running[@]}" 2>/dev/null || true
	wait
}

has_ended() {
	! kill -0 "$1" 2>/dev/null
}

is_stopped() {
	! grep -h ^State: "/proc/$1"/task/*/status | grep -v stopped >/dev/null
}

# freeze PID... - until SIGCONT. A signal takes effect some time after kill has returned.
freeze() {
	local process

	kill -STOP "$@"
	for process; do
		eventually is_stopped "$process"
	done
}

# has_printed_or_ended LOG PATTERN - of the process that was launched last.
has_printed_or_ended() {
	grep -q "$2" "$1" || has_ended "$pid"
}

# launch_until PATTERN LOG COMMAND... - start it, and wait for such a line. Sets $pid.
launch_until() {
	: >"$2"
	"${@:3}" >>"$2" 2>&1 &
	pid=$!
	trap stop_all EXIT
	eventually has_printed_or_ended "$2" "$1"
}

# launch LOG COMMAND... - and wait for its first line.
launch() {
	launch_until . "$@"
}

# Sets $port to one of 127.0.0.1 that is this test's alone, and refuses while nothing listens there.
reserve_port() {
	launch "$tmp/port" "$here/reserve_port"
	read -r port <"$tmp/port"
}

# listen COMMAND... - a server that prints its URL. Sets $url and $server.
listen() {
	launch_until 'listening on' "$tmp/said" "$@"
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
	! timeout "$WAIT_LIMIT" ./finloop serve "${listen[@]}" "${@:2}" 2>"$tmp/errors" || false
	cat "$tmp/errors"
	grep -qF -- "$1" "$tmp/errors"
}

# has_said COUNT PATTERN - the server has printed that many such lines.
has_said() {
	[ "$(grep -c -- "$2" "$tmp/said")" = "$1" ]
}

peak_kib() {
	awk '$1 == "VmHWM:" { print $2 }' "/proc/$server/status"
}

# Under the sanitizers, this is also where leaks show.
stop_server() {
	kill "$server"
	wait "$server" || { cat "$tmp/said" && false; }
}

# start_backend [PORT [FILE]] - see backend.js. Sets $backend to its URL, if it has a port.
# shellcheck disable=SC2120
start_backend() {
	needs node
	launch "$tmp/backend" node "$here/backend.js" "$@"
	backend=http://127.0.0.1:$(cat "$tmp/backend")
}

# hangs COUNT - the backend holds that many requests for /hang.
hangs() {
	[ "$(get "$backend/hanging")" = "$1" ]
}

# start_clients WAY PATH COUNT - see clients.js. Returns once all are at work. Sets $clients.
start_clients() {
	needs node
	[ "$(ulimit -Hn)" -gt $((3 * $3)) ] || skip "needs $((3 * $3)) descriptors"
	launch "$tmp/clients" node "$here/clients.js" "$1" "$url/$2" "$3"
	clients=$pid
}

make_certs() {
	(cd "$tmp" && "$here/make_certs")
}

# Sets $plain and $secure to its URLs.
start_nginx() {
	local ports=()

	needs nginx
	make_certs
	for _ in 1 2; do
		reserve_port
		ports+=("$port")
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
				listen 127.0.0.1:${ports[0]};
				listen 127.0.0.1:${ports[1]} ssl;
				root .;
				location /who { return 200 "\$connection \$ssl_session_reused \$ssl_client_s_dn"; }
				location /brief { keepalive_timeout 30ms; return 200 ok; }
			}
		}
	END
	launch "$tmp/nginx.log" nginx -p "$tmp" -c nginx.conf -e stderr
	plain=http://127.0.0.1:${ports[0]}
	secure=https://127.0.0.1:${ports[1]}
	eventually get -o /dev/null "$plain"
}

get() {
	curl -sS --max-time "$WAIT_LIMIT" --noproxy '*' --path-as-is "$@"
}

status() {
	get -o /dev/null -w '%{http_code}' "$@"
}

# all_give STATUS PATH... - each on a connection of its own, with any flags for curl in $flags.
all_give() {
	local path requests=()

	for path in "${@:2}"; do
		requests+=(-o /dev/null "$url/$path")
	done
	# shellcheck disable=SC2086 # a list of arguments
	get ${flags:-} --http1.1 -H 'Connection: close' -w '%{http_code} %{url}\n' "${requests[@]}" >"$tmp/statuses" &&
		! grep -v "^$1 " "$tmp/statuses"
}

# metric NAME - a metric's first value.
metric() {
	get "$metrics" | awk -v name="finloop_$1" '!found && index($1, name) == 1 { found = 1; print $2 }'
}

has_metric() {
	[ "$(metric "$1")" = "$2" ]
}

# start_wrk ARGUMENT... - until stop_load.
start_wrk() {
	needs wrk
	launch "$tmp/wrk" wrk -t1 -d1h --timeout "${WAIT_LIMIT}s" -s "$here/load.lua" "$@"
	loader=$pid
}

answers() {
	grep -c ^answered "$tmp/wrk" || true
}

has_answers() {
	[ "$(answers)" -ge "$1" ]
}

# load URL - many requests on a few connections, with no error.
load() {
	local count

	count=$(rounds 4000 1000)
	start_wrk -c16 "$1" "$count"
	eventually has_answers "$count"
	stop_load
}

# start_load URL - each request on a new connection, until stop_load.
start_load() {
	start_wrk -c8 -H 'Connection: close' "$1"
}

# Wait for more responses than wrk has requests in flight.
await_requests() {
	eventually has_answers $(($(answers) + 20))
}

# wrk misses a signal that comes before its main thread has gone to sleep.
interrupt_wrk() {
	! kill -INT "$loader" 2>/dev/null
}

stop_load() {
	eventually interrupt_wrk
	wait "$loader"
	grep -v ^answered "$tmp/wrk"
	grep -E '^ +[1-9][0-9]* requests in' "$tmp/wrk"
	! grep -E 'Non-2xx|Socket errors' "$tmp/wrk" || false
}
