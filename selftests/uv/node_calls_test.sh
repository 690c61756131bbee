#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node's file calls give the same results with the preload.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=node.sh
. ./node.sh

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

run_tests
