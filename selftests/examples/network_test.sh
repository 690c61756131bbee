#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

test_echo_returns_more_than_its_buffers_hold() {
	local port

	coproc { exec examples/echo localhost:0; }
	trap 'kill $COPROC_PID' EXIT
	read -r _ _ port _ <&"${COPROC[0]}"
	head -c 20000000 /dev/urandom >"$tmp/sent"
	exec 3<>"/dev/tcp/127.0.0.1/${port##*:}"
	cat "$tmp/sent" >&3 &
	head -c 20000000 <&3 | cmp "$tmp/sent"
}

test_echo_names_a_bad_address() {
	! examples/echo 7000 2>"$tmp/errors" || false
	grep 'echo: 7000: Not an address' "$tmp/errors"
}

test_the_server_uses_every_loop_and_stops_cleanly_on_sigterm() {
	local port loops line pid fd

	coproc { exec examples/server 127.0.0.1:0; }
	pid=$COPROC_PID
	trap 'kill -9 $pid 2>/dev/null || true' EXIT
	read -r _ _ port _ loops _ <&"${COPROC[0]}"
	[ "$loops" = "$(nproc)" ]
	for _ in $(seq $((loops * 30))); do
		exec {fd}<>"/dev/tcp/127.0.0.1/${port##*:}"
		echo >&"$fd"
		read -r line <&"$fd"
		echo "$line"
	done >"$tmp/answers"
	[ "$(sort -u "$tmp/answers" | wc -l)" = "$loops" ]

	kill -TERM "$pid"
	cat <&"$fd"
	wait "$pid"
}

test_a_killed_server_can_restart_on_its_port_at_once() {
	local where=127.0.0.1:0 pid

	for _ in {1..10}; do
		coproc { exec examples/echo "$where"; }
		pid=$COPROC_PID
		read -r _ _ where _ <&"${COPROC[0]}"
		exec 3<>"/dev/tcp/127.0.0.1/${where##*:}"
		echo >&3
		read -r <&3
		kill "$pid"
		wait "$pid" || true
	done
}

test_the_incident_hits_the_swept_pool_and_not_ours() {
	examples/incident | tee "$tmp/table"
	grep -E '^swept once a second +[1-9][0-9]* +[1-9][0-9]* of 200' "$tmp/table"
	grep -E '^finloop \([a-z]+, [a-z]+\) +0 +0 of 200' "$tmp/table"
}

run_tests
