#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

count=$PWD/examples/count

# The kernel's headers come with libc's, so they are there; repeat them if there are too few.
headers() {
	find /usr/include -name '*.h' -type f | sort | awk -v count="$(rounds 3000)" '
		{ names[NR] = $0 } END { for (i = 0; i < count; i++) print names[i % NR + 1] }'
}

agrees() {
	local ours=0 theirs=0

	"$count" "$@" >"$tmp/ours" 2>"$tmp/errors" || ours=$?
	wc -lc "$@" >"$tmp/theirs" 2>/dev/null || theirs=$?
	diff "$tmp/theirs" "$tmp/ours"
	[ "$ours" = "$theirs" ]
}

test_it_agrees_with_wc_on_many_headers() {
	mapfile -t files < <(headers)
	agrees "${files[@]}"
	[ "$(wc -l <"$tmp/ours")" = $(($(rounds 3000) + 1)) ]
}

test_it_agrees_with_wc_on_odd_files() {
	: >"$tmp/empty"
	printf 'no end of line' >"$tmp/with space"
	seq 500000 >"$tmp/large"
	agrees /proc/version
	agrees "$tmp/empty"
	agrees /proc/version "$tmp/empty" "$tmp/with space" "$tmp/large"
	agrees /dev/null "$tmp/large"
	[ "$(seq 3 | "$count" -)" = "$(seq 3 | wc -lc -)" ]
}

test_each_unreadable_file_gets_its_own_error() {
	agrees "$tmp/missing" /proc/version "$tmp"
	grep -x "count: $tmp/missing: No such file or directory" "$tmp/errors"
	grep -x "count: $tmp: Is a directory" "$tmp/errors"
}

test_it_works_with_few_descriptors() {
	mapfile -t files < <(headers)
	ulimit -n 32
	agrees "${files[@]}"
}

counts_without_a_thread() {
	# The leak check cannot run under a tracer.
	ASAN_OPTIONS=detect_leaks=0 strace -f -o "$tmp/trace" "$count" "$tmp"/file* >"$tmp/counted" || exit
	grep -qE '^ *200 +692 total' "$tmp/counted" || exit
	[ "$(grep -cE '^[0-9]+ +(clone|v?fork)' "$tmp/trace")" = 0 ]
}

test_small_cached_files_take_no_thread() {
	needs strace
	[[ $(stat -f -c %T "$tmp") =~ ^(ext2/ext3|xfs|tmpfs)$ ]] || skip "needs ext4, XFS or tmpfs"
	for i in {1..200}; do
		echo "$i" >"$tmp/file$i"
	done
	# A read leaves an access time in the future alone.
	touch -a -d tomorrow "$tmp"/file*
	# A mount anywhere on the machine makes the kernel refuse a lookup that must not wait.
	eventually counts_without_a_thread
}

run_tests
