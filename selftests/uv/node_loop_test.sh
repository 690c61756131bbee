#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node's loop does things in the same order with the preload, and reads do not wait for its pool.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=node.sh
. ./node.sh

test_a_read_sees_a_change_that_was_not_awaited() {
	UV_THREADPOOL_SIZE=1 same readAfterChange
	said '0 stale'
}

test_a_read_does_not_wait_for_hashes_that_fill_the_pool() {
	set_up
	play plain shortHashes
	grep -x '4096 bytes after a hash' "$tmp/plain"
	preloaded endlessHashes
	said '4096 bytes before any hash'
	[ $((inline + on_workers)) = 4 ]
}

test_calls_keep_the_process_alive_and_nothing_else_does() {
	same liveness
	[ "$(grep -c '^4096:' "$tmp/preloaded")" = 3 ]
}

test_immediates_come_before_timers_after_a_file_callback() {
	same phases
	[ "$(grep -cx 'returned earlier-tick callback tick promise immediate timeout' "$tmp/preloaded")" = 20 ]
}

test_a_chain_of_calls_does_not_starve_timers() {
	same fairness
	said 'both fired'
}

run_tests
