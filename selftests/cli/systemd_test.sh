#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# hold NOTIFY_SOCKET ADDRESS... -- FLAG... - sets $holder, and $held to the addresses.
hold() {
	local words=("$@")

	needs curl
	while [ "$1" != -- ]; do shift; done
	launch "$tmp/said" ./holder "${words[@]:0:${#words[@]}-$#}" -- ./finloop serve "${@:2}"
	holder=$pid
	starts=0
	mapfile -t held < <(sed -n 's/^holding //p' "$tmp/said")
}

start_held() {
	local before

	before=$(grep -c ^READY=1 "$tmp/said" || true)
	kill -USR1 "$holder"
	starts=$((starts + 1))
	eventually has_said $((before + 1)) ^READY=1
	server=$(sed -n 's/^started //p' "$tmp/said" | tail -n 1)
}

await_exit() {
	eventually has_said "$starts" ^exited
	has_said "$starts" '^exited 0$' || { cat "$tmp/said" && false; }
}

stop_held() {
	kill "$server"
	await_exit
}

test_it_serves_every_socket_that_it_is_passed_and_removes_no_file() {
	hold "$tmp/notify" 127.0.0.1:0 "unix:$tmp/socket" 127.0.0.2:0 -- --workers 3
	for _ in 1 2; do
		start_held
		get "http://${held[0]}/tap.sh" | cmp tap.sh
		get --unix-socket "$tmp/socket" http://localhost/tap.sh | cmp tap.sh
		get "http://${held[2]}/tap.sh" | cmp tap.sh
		stop_held
	done
	has_said 2 "^listening on http://${held[0]} with 3 workers"
	has_said 4 '^  and on '
}

test_flags_can_name_passed_sockets_and_add_others() {
	hold "$tmp/notify" "unix:$tmp/a" "unix:$tmp/m" -- \
		--listen "unix:$tmp/a" --listen "unix:$tmp/b" --metrics "unix:$tmp/m"
	start_held
	get --unix-socket "$tmp/a" http://localhost/tap.sh | cmp tap.sh
	get --unix-socket "$tmp/b" http://localhost/tap.sh | cmp tap.sh
	get --unix-socket "$tmp/m" http://localhost/metrics | grep ^finloop_log_failures_total
	stop_held
	[ -S "$tmp/a" ]
	[ ! -e "$tmp/b" ]
}

test_it_tells_when_it_is_ready_reloading_and_stopping() {
	make_certs
	hold "@$tmp" 127.0.0.1:0 -- --tls-cert "$tmp/server.pem"
	start_held
	kill -HUP "$server"
	eventually has_said 2 ^READY=1
	rm "$tmp/server.pem"
	kill -HUP "$server"
	eventually has_said 3 ^READY=1
	stop_held
	[ "$(grep -oE '^[A-Z]+=1$' "$tmp/said" | xargs)" = \
		'READY=1 RELOADING=1 READY=1 RELOADING=1 READY=1 STOPPING=1' ]
	has_said 2 '^MONOTONIC_USEC=[1-9][0-9]*$'
}

# The first connection fills the limit, the second is accepted and waits, and the third is not.
test_a_stop_leaves_the_backlog_for_the_next_process() {
	start_backend
	hold "$tmp/notify" 127.0.0.1:0 -- --max-connections 1 --proxy "/=$backend"
	start_held
	exec 3<>"/dev/tcp/${held[0]/://}"
	printf 'GET /hang HTTP/1.0\r\n\r\n' >&3
	eventually hangs 1
	exec 4<>"/dev/tcp/${held[0]/://}" 5<>"/dev/tcp/${held[0]/://}"
	printf 'GET / HTTP/1.0\r\n\r\n' >&4
	printf 'GET / HTTP/1.0\r\n\r\n' >&5
	kill "$server"
	eventually test ! -e "/proc/$server/fd/3"
	get "$backend/release"
	grep ' 200 ' <&3
	exec 3>&-
	await_exit
	! read -rt 0 <&5 || false

	# A backlog that had been shortened would have no room for these.
	for _ in {1..8}; do timeout "$WAIT_LIMIT" bash -c "exec 3<>/dev/tcp/${held[0]/://}"; done
	start_held
	head -n 1 <&4 | grep ' 200 '
	head -n 1 <&5 | grep ' 200 '
	stop_held
}

test_restarts_under_load_fail_no_request() {
	hold "$tmp/notify" 127.0.0.1:0 -- --workers 2 --access-log "$tmp/log"
	start_held
	start_load "http://${held[0]}/tap.sh"
	for _ in $(seq "$(rounds 10 3)"); do
		await_requests
		stop_held
		start_held
	done
	await_requests
	stop_load
	stop_held
}

test_variables_for_another_process_are_ignored_and_bad_ones_are_named() {
	LISTEN_PID=1 LISTEN_FDS=1 serve
	stop_server
	for case in '1:descriptor 3 is not a listening stream socket' 'x:LISTEN_FDS=x: that is not'; do
		# shellcheck disable=SC2016 # for the inner shell
		! LISTEN_FDS=${case%%:*} timeout "$WAIT_LIMIT" bash -c 'LISTEN_PID=$$ exec ./finloop serve --listen 0' \
			3</dev/null 2>"$tmp/errors" || false
		grep -F "${case#*:}" "$tmp/errors"
	done
	NOTIFY_SOCKET=nowhere refused 'NOTIFY_SOCKET=nowhere: that is not the address' --listen 0
}

run_tests
