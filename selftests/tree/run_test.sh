#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# That run.sh cannot pass without testing. It runs in a tree where all that it calls is a stub.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck disable=SC2016 # the stubs expand their own variables
# shellcheck source=../lib/tap.sh
. selftests/lib/tap.sh

source=$PWD
LEFT_OUT="# The module's tests are left out: /dev/finwatch: No such file or directory"

# stub PATH COMMAND
stub() {
	mkdir -p "$(dirname "$tmp/$1")"
	printf '#!/bin/sh\n%s\n' "$2" >"$tmp/$1"
	chmod +x "$tmp/$1"
}

# program_prints LINE... - what the one test program of each pass prints.
program_prints() {
	printf '%s\n' 1..1 "${@/#/# }" "ok 1 selftests: planted: planted${verdict:-}" >"$tmp/tap"
}

make_tree() {
	local path

	for path in scripts/{need,fetch}.sh bin/make build/{.,asan,tsan}/examples/engine; do
		stub "$path" true
	done
	for path in selftests/vm/boot.sh build/{.,asan,tsan}/kselftest/run_kselftest.sh; do
		stub "$path" 'echo "$*" >>arguments; cat tap'
	done
	stub bin/uname 'echo x86_64'
	ln -s "$source/selftests/lib" "$tmp/selftests/"
	program_prints 1..1 "ok 1 planted"
}

# run ONLY PART...
run() {
	(cd "$tmp" && env -i PATH="$tmp/bin:$PATH" BUILD=build CACHE=cache ONLY="$1" \
		"$source/selftests/run.sh" "${@:2}") 2>&1 | tee "$tmp/said"
}

# fails_with TEXT ONLY PART...
fails_with() {
	! run "${@:2}" || false
	grep -F "$1" "$tmp/said"
}

test_a_host_collection_fails_in_the_vm_alone() {
	make_tree
	fails_with "The VM has no tests of cli" cli vm
}

test_a_host_collection_passes_when_the_host_runs_too() {
	make_tree
	run cli host vm
	grep '^6 passed, 0 failed' "$tmp/said"
}

test_a_failed_download_of_the_harness_fails() {
	make_tree
	stub scripts/fetch.sh false
	fails_with "harness could not be downloaded" "" host vm
}

test_an_unknown_collection_is_named_before_anything_runs() {
	make_tree
	fails_with "'pol' is not a collection" fs,pol host vm
	fails_with "names no collection" , host
	[ ! -e "$tmp/arguments" ]
}

test_a_list_may_have_capitals_spaces_and_slashes() {
	make_tree
	run " Pool/, selftests/NET  fs,pool" host
	[ "$(sort -u "$tmp/arguments")" = "-c fs -c net -c pool" ]
}

test_a_run_of_only_skips_fails() {
	make_tree
	program_prints 1..1 "ok 1 planted # SKIP needs node"
	fails_with "everything was skipped" node host
}

test_a_program_with_no_test_fails() {
	make_tree
	program_prints 1..0
	fails_with "ended after 0 of its tests" fs host
}

test_a_failed_sanitized_build_fails() {
	make_tree
	stub bin/make 'case $* in *=thread*) echo "planted error" && false ;; esac'
	fails_with "planted error" fs host
}

test_a_host_without_the_module_says_so_once_and_counts_no_skip() {
	make_tree
	program_prints "$LEFT_OUT" 1..1 "ok 1 pool.poll.planted"
	run pool host
	[ "$(grep -c finwatch "$tmp/said")" = 1 ]
	grep '^6 passed, 0 failed, 0 skipped' "$tmp/said"
}

test_a_run_of_only_left_out_tests_fails() {
	make_tree
	verdict=" # SKIP" program_prints "$LEFT_OUT" "1..0 # SKIP every test needs the module"
	fails_with "no test ran" kmod host
}

test_the_vm_fails_if_module_tests_are_left_out() {
	make_tree
	program_prints "$LEFT_OUT" 1..1 "ok 1 pool.finwatch.planted"
	fails_with "FAIL The module's tests are left out" pool vm
}

test_the_vm_passes_only_if_module_tests_ran() {
	make_tree
	fails_with "none of the module's tests ran" pool vm
	program_prints 1..1 "ok 1 pool.finwatch.planted"
	run pool vm
}

run_tests
