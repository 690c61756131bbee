#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node starts, ends and runs threads and children in the same way with the preload.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=node.sh
. ./node.sh

# A thread reads 25 files, each with an open, an fstat, a read and a close.
test_every_call_of_one_worker_thread_bypasses_libuv() {
	same oneWorker
	[ $((inline + on_workers)) -ge 100 ]
}

# A read or a close is left to libuv while another thread's close of the same number is in flight.
test_worker_threads() {
	same workers
	[ $((inline + on_workers)) -ge 200 ]
}

test_a_worker_is_terminated_with_reads_in_flight() {
	same terminatedWorker
}

test_child_processes_with_and_without_libuv() {
	same children
	[ $((inline + on_workers)) -ge 256 ]
}

test_an_exit_with_reads_in_flight() {
	same exitWithReadsInFlight 3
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
