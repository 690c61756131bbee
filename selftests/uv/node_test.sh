#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# scenarios.js under Debian's Node, which has a shared libuv, with and without the preload.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

here=$PWD
export UV_THREADPOOL_SIZE=4

set_up() {
	command -v debian-node >/dev/null || skip "needs debian-node, from scripts/fetch.sh node"
	install -D finloop "$tmp/bin/finloop"
	install -D libfinloop-uv.so "$tmp/lib/libfinloop-uv.so"
}

# play NAME SCENARIO [PREFIX...] - in a new folder. Its output and status go to $tmp/NAME.
play() {
	local status=0

	mkdir "$tmp/$1.d"
	(cd "$tmp/$1.d" && exec timeout -sKILL 60 "${@:3}" debian-node "$here/scenarios.js" "$2") \
		>"$tmp/$1" 2>"$tmp/$1.errors" || status=$?
	echo "status $status" >>"$tmp/$1"
	cat "$tmp/$1.errors"
}

# preloaded SCENARIO - sets $inline and $on_workers.
preloaded() {
	play preloaded "$1" "$tmp/bin/finloop" run --stats
	read -r _ _ _ inline _ on_workers _ < <(grep '^finloop: file calls' "$tmp/preloaded.errors")
}

# same SCENARIO [STATUS] - it prints the same both ways, and some of its calls went inline.
same() {
	set_up
	play plain "$1"
	preloaded "$1"
	diff "$tmp/plain" "$tmp/preloaded"
	sed '/^finloop: file calls/d' "$tmp/preloaded.errors" | diff "$tmp/plain.errors" -
	grep -x finished "$tmp/plain"
	grep -x "status ${2:-0}" "$tmp/plain"
	[ "$inline" -gt 0 ]
}

said() {
	grep -x -- "$1" "$tmp/preloaded" || { cat "$tmp/preloaded" && false; }
}

test_whole_files_by_callback_and_by_promise() {
	same wholeFiles
	[ $((inline + on_workers)) -ge 256 ]
}

test_reads_at_a_position_and_at_the_files_own() {
	same positions
}

test_attributes_are_those_of_the_synchronous_calls() {
	same attributes
	[ "$(grep -c 'differs in: $' "$tmp/preloaded")" = 5 ]
}

test_errors_have_the_same_codes_and_messages() {
	same errors
	for code in ENOENT ENOTDIR ELOOP EISDIR EINVAL ENAMETOOLONG EACCES EBADF; do
		grep -qw "$code" "$tmp/preloaded"
	done
}

test_streams() {
	same streams
}

test_a_fifos_open_waits_and_a_large_write_is_whole() {
	same fifo
	said 'opened without a writer: false'
	said 'one write took 1048576'
	said 'all arrived: true'
}

test_worker_threads() {
	same workers
	[ $((inline + on_workers)) -ge 400 ]
}

test_a_worker_is_terminated_with_reads_in_flight() {
	same terminatedWorker
}

test_child_processes_with_and_without_libuv() {
	same children
	[ $((inline + on_workers)) -ge 256 ]
}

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

test_an_exit_with_reads_in_flight() {
	same exitWithReadsInFlight 3
}

test_immediates_come_before_timers_after_a_file_callback() {
	same phases
	[ "$(grep -cx 'returned earlier-tick callback tick promise immediate timeout' "$tmp/preloaded")" = 20 ]
}

test_a_chain_of_calls_does_not_starve_timers() {
	same fairness
	said 'both fired'
}

test_libuv_behind_libnode_is_not_reported_as_static() {
	set_up
	# shellcheck disable=SC2016 # for Node
	debian-node -e 'const { argv, execPath } = process;
		const { stdout, stderr } = child_process.spawnSync(argv[1], ["run", execPath, "-p", "6 * 7"]);
		process.stdout.write(`${stdout}${stderr}`)' "$tmp/bin/finloop" | tee "$tmp/out"
	grep -x 42 "$tmp/out"
	! grep statically "$tmp/out" || false
}

run_tests
