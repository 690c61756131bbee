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

# program_prints LINE... - what every test program prints.
program_prints() {
	printf '%s\n' 1..1 "${@/#/# }" "ok 1 selftests: planted: planted${verdict:-}" >"$tmp/tap"
}

make_tree() {
	local path

	stub scripts/fetch.sh 'echo "$1" >>fetched'
	stub scripts/need.sh 'echo "$* ${NEVER_SUDO:+never sudo}" >>needed'
	stub bin/strip true
	for path in build/{.,asan,tsan}; do
		stub "$path/examples/engine" 'echo "${FINLOOP_ENGINE:-uring}"'
		stub "$path/kselftest/run_kselftest.sh" 'echo "$FINLOOP_ENGINE $*" >>arguments; cat tap'
	done
	# Each collection that is built has one program.
	stub bin/make 'for word; do case $word in PROGRAMS=*)
		printf "%s\n" ${word#*=} | sed "s/%/a_test/" | tee build/*san/kselftest/kselftest-list.txt \
			>build/kselftest/kselftest-list.txt;; esac; done'
	touch "$tmp"/build/{asan,tsan}/kselftest/kselftest-list.txt
	for path in kselftest ring kmod loop thread fs log monitor net udp dns process pool http; do
		stub "build/kselftest/$path/a_test" true
	done
	stub selftests/vm/boot.sh 'echo $1 $4 >>arguments; cat tap'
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
	grep -Fx '1 passed, 0 failed, 0 skipped (1 distinct tests, in 6 runs)' "$tmp/said"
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
	[ "$(cut -d' ' -f3 "$tmp/arguments" | sort -u | xargs)" = "fs:a_test net:a_test pool:a_test" ]
}

test_a_program_can_be_named_in_any_of_the_usual_ways() {
	make_tree
	mkdir "$tmp"/selftests/{fs,cli}
	touch "$tmp"/selftests/{fs/b_test.c,cli/c_test.sh}
	run "fs:b_test, selftests/fs/b_test.c cli/c_test cli:c_test.sh" check
	[ "$(cut -d' ' -f3 "$tmp/arguments" | sort -u | xargs)" = "cli:c_test.sh fs:b_test" ]
	fails_with "has no test program 'd_test'" fs:d_test check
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
	echo 'case $* in *=thread*) echo "planted error" && false ;; esac' >>"$tmp/bin/make"
	fails_with "planted error" fs host
}

test_a_host_without_the_module_says_so_once_and_counts_no_skip() {
	make_tree
	program_prints "$LEFT_OUT" 1..1 "ok 1 pool.poll.planted"
	run pool host
	[ "$(grep -c finwatch "$tmp/said")" = 1 ]
	grep '^1 passed, 0 failed, 0 skipped' "$tmp/said"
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

test_the_vm_passes_one_program_that_has_no_test_of_the_module() {
	make_tree
	mkdir "$tmp/selftests/http"
	touch "$tmp/selftests/http/a_test.c"
	run http:a_test vm
}

test_a_test_counts_once_and_passes_only_if_each_variant_has() {
	make_tree
	program_prints 1..4 "ok 1 a.one.whole" "ok 2 a.two.whole" "ok 3 a.one.half" \
		"ok 4 a.two.half # SKIP planted"
	run fs host
	grep -Fx '1 passed, 0 failed, 1 skipped (2 distinct tests, in 18 runs)' "$tmp/said"
}

test_a_test_that_fails_in_one_pass_of_many_has_failed() {
	make_tree
	stub build/asan/kselftest/run_kselftest.sh 'sed "s/^# ok/# not ok/" tap'
	fails_with "0 passed, 1 failed" fs host
	grep 'The log is build/results/host-asan-uring/fs-a_test.tap' "$tmp/said"
}

test_check_runs_a_collection_once_with_no_root_vm_or_peers() {
	make_tree
	run pool check
	[ "$(cat "$tmp/arguments")" = "uring -t pool:a_test" ]
	[ "$(cat "$tmp/fetched")" = kselftest ]
	! grep -v 'never sudo' "$tmp/needed" || false
}

test_check_uses_epoll_where_the_ring_is_refused() {
	make_tree
	stub build/examples/engine 'echo "epoll: Operation not permitted"'
	run ring,fs check
	[ "$(cat "$tmp/arguments")" = "epoll -t fs:a_test" ]
	grep 'SKIP what needs the ring' "$tmp/said"
}

test_a_collection_without_its_libraries_is_skipped_by_name() {
	make_tree
	stub scripts/need.sh '[ "$1" != adapters ]'
	run adapters,fs check
	grep 'SKIP the collection adapters' "$tmp/said"
	grep '^1 passed, 0 failed, 1 skipped' "$tmp/said"
}

test_each_vm_runs_what_depends_on_the_kernel_and_one_runs_the_rest() {
	make_tree
	run fs,dns vm
	[ "$(grep -c fs:a_test "$tmp/arguments")" = 4 ]
	[ "$(grep -c dns:a_test "$tmp/arguments")" = 1 ]
}

test_each_vm_runs_the_modules_tests_in_any_program() {
	make_tree
	stub build/kselftest/dns/a_test 'echo finwatch'
	run dns vm
	[ "$(grep -c 'ONLY_MODULE=1 .* dns:a_test' "$tmp/arguments")" = 3 ]
}

test_a_job_that_is_killed_fails() {
	make_tree
	# A VM's job ends by looking for the module's tests in its log.
	stub bin/grep 'case $* in *trixie-uring.tap) kill -KILL $PPID ;; *) exec /bin/grep "$@" ;; esac'
	program_prints 1..1 "ok 1 pool.finwatch.planted"
	fails_with "did not run to its end" pool vm
}

test_a_collection_with_no_program_fails() {
	make_tree
	echo 'sed -i /^net:/d build/kselftest/kselftest-list.txt' >>"$tmp/bin/make"
	fails_with "there is no test program net:%" fs,net check
}

run_tests
