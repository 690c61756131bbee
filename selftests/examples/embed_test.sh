#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

# prints_three_times EXAMPLE - a lost wake-up would leave it waiting.
prints_three_times() {
	local example=examples/$1 status=0

	[ "$(timeout "$WAIT_LIMIT" "$example" | wc -l)" = 3 ]
	# A small file is read inline, and a large one by the ring or a worker.
	for lines in 1 500000; do
		seq "$lines" >"$tmp/file"
		timeout "$WAIT_LIMIT" "$example" "$tmp/file" | cmp - <(cat "$tmp"/{file,file,file})
	done
	timeout "$WAIT_LIMIT" "$example" "$tmp/absent" 2>"$tmp/errors" || status=$?
	[ "$status" = 1 ]
	[ "$(cat "$tmp/errors")" = "$1: $tmp/absent: No such file or directory" ]
}

test_finloop_reads_inside_a_plain_epoll_loop() {
	prints_three_times embed_epoll
}

test_finloop_reads_inside_libuv() {
	[ -e examples/embed_libuv ] || skip "needs libuv's headers"
	prints_three_times embed_libuv
}

run_tests
