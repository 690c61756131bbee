#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

test_echo_returns_more_than_its_buffers_hold() {
	local port

	coproc examples/echo 'localhost:0'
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

test_the_incident_hits_the_swept_pool_and_not_ours() {
	examples/incident | tee "$tmp/table"
	grep -E '^swept once a second +[1-9][0-9]* +[1-9][0-9]* of 200' "$tmp/table"
	grep -E '^finloop \([a-z]+, [a-z]+\) +0 +0 of 200' "$tmp/table"
}

run_tests
