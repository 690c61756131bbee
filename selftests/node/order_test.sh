#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

test_random_programs_run_in_the_same_order_as_in_node() {
	local count

	needs node
	count=$(rounds 300)
	node generate.js "$count" >"$tmp/node"
	[ "$(wc -l <"$tmp/node")" -ge "$count" ]
	cut -f1 "$tmp/node" | ./replay | diff "$tmp/node" -
}

run_tests
