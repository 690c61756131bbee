#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

test_echo_returns_more_than_its_buffers_hold() {
	listen examples/echo localhost:0
	head -c 20000000 /dev/urandom >"$tmp/sent"
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	cat "$tmp/sent" >&3 &
	head -c 20000000 <&3 | cmp "$tmp/sent"
}

test_echo_names_a_bad_address() {
	! examples/echo 7000 2>"$tmp/errors" || false
	grep 'echo: 7000: Not an address' "$tmp/errors"
}

test_the_server_uses_every_loop_and_stops_cleanly_on_sigterm() {
	local loops line fd

	listen examples/server 127.0.0.1:0
	read -r _ _ _ _ loops _ <"$tmp/said"
	[ "$loops" = "$(nproc)" ]
	for _ in $(seq $((loops * 30))); do
		exec {fd}<>"/dev/tcp/127.0.0.1/${url##*:}"
		echo >&"$fd"
		read -r line <&"$fd"
		echo "$line"
	done >"$tmp/answers"
	[ "$(sort -u "$tmp/answers" | wc -l)" = "$loops" ]

	kill -TERM "$server"
	cat <&"$fd"
	wait "$server"
}

test_a_killed_server_can_restart_on_its_port_at_once() {
	reserve_port
	for _ in {1..10}; do
		listen examples/echo "127.0.0.1:$port"
		exec 3<>"/dev/tcp/127.0.0.1/$port"
		echo >&3
		read -r <&3
		kill "$server"
		wait "$server" || true
	done
}

# The example runs by the real clock, so a run in which a process is held up shows something else.
shows_the_incident() {
	examples/incident | tee "$tmp/table" || exit
	grep -qE '^swept once a second +[1-9][0-9]* +[1-9][0-9]* of 200' "$tmp/table" &&
		grep -qE '^finloop \([a-z]+, [a-z]+\) +0 +0 of 200' "$tmp/table"
}

test_the_incident_hits_the_swept_pool_and_not_ours() {
	eventually shows_the_incident
}

run_tests
