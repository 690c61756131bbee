#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# One descriptor is from the check at the start. The worker's own open may end after that.
worker_has_opened() {
	[ "$(find "/proc/$server/fd" -lname "$1" | wc -l)" = 2 ]
}

# The records gather in a batch behind a full pipe, whose reader then leaves.
test_each_lost_record_is_counted() {
	local requests

	mkfifo "$tmp/pipe"
	exec 4<>"$tmp/pipe"
	dd if=/dev/zero of="$tmp/pipe" bs=4096 oflag=nonblock status=none || true
	listen bash -c 'exec "$@" 4<&-' - ./finloop serve --listen 127.0.0.1:0 --metrics 127.0.0.1:0 \
		--access-log "$tmp/pipe" --workers 1
	metrics=$(grep -o 'http://.*/metrics' "$tmp/said")
	eventually worker_has_opened "$tmp/pipe"
	requests=$(printf 'HEAD /tap.sh HTTP/1.1\r\nHost: x\r\n\r\n%.0s' {1..49})
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf '%s\nHEAD /tap.sh HTTP/1.0\r\n\r\n' "$requests" >&3
	[ "$(grep -c '^HTTP/1.. 200' <&3)" = 50 ]
	exec 4<&-
	eventually has_metric log_failures_total 50
	grep 'Broken pipe' "$tmp/said"
	stop_server
}

test_a_reopen_that_fails_loses_no_record_and_counts_none() {
	mkdir "$tmp/logs"
	serve --access-log "$tmp/logs/log" --workers 1
	get -o /dev/null "$url/tap.sh"
	eventually test -s "$tmp/logs/log"
	mv "$tmp/logs" "$tmp/moved"
	kill -HUP "$server"
	eventually grep 'going on with the file that was open' "$tmp/said"
	has_metric log_failures_total 0
	stop_server
}

run_tests
