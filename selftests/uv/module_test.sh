#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The preload finds the libuv of a module that dlopen() loaded, and leaves an unknown one alone.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

# load MODULE... - each has to run. Sets $bypassed and $left.
load() {
	local inline on_workers

	install -D finloop "$tmp/bin/finloop"
	install -D libfinloop-uv.so "$tmp/lib/libfinloop-uv.so"
	"$tmp/bin/finloop" run --stats ./loader "$@" >"$tmp/output" 2>"$tmp/errors"
	cat "$tmp/errors"
	[ "$(grep -cx ran "$tmp/output")" = $# ]
	read -r _ _ _ inline _ on_workers _ _ _ left _ < <(grep '^finloop: file calls' "$tmp/errors")
	bypassed=$((inline + on_workers))
}

test_a_modules_private_libuv_is_found() {
	load ./module.so
	[ "$bypassed $left" = "1 0" ]
}

test_an_older_or_newer_libuv_is_left_alone() {
	for module in old new; do
		load "./$module.so"
		[ "$bypassed $left" = "0 1" ]
		grep -E '1\.(43|99)\.0' "$tmp/errors"
	done
}

test_each_module_keeps_its_own_libuv() {
	load ./module.so ./new.so ./module.so ./old.so
	[ "$bypassed $left" = "2 2" ]
}

test_a_libuv_inside_a_module_that_has_no_version_is_left_alone() {
	load ./bundled.so
	[ "$bypassed $left" = "0 1" ]
	load ./module.so ./bundled.so
	[ "$bypassed $left" = "1 1" ]
}

run_tests
