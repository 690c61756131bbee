#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

test_300_programs_run_in_the_same_order_as_in_node() {
	command -v node >/dev/null || skip "needs node"
	node generate.js 300 >"$tmp/node"
	[ "$(cut -f1 "$tmp/node" | sort -u | wc -l)" -ge 290 ]
	for kind in T M I R C; do
		[ "$(grep -c "(.*$kind" "$tmp/node")" -ge 100 ]
	done
	cut -f1 "$tmp/node" | ./replay | diff "$tmp/node" -
}

run_tests
