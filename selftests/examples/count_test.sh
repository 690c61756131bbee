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

# make_tree DIRECTORY - 200 files, of which every twentieth is too large to be read inline.
make_tree() {
	mkdir "$1"
	for i in {1..200}; do
		seq $((i % 20 ? i : 60000)) >"$1/file$i"
	done
}

# trace_count FILE... - leaves what it prints in $tmp/ours, and its system calls in $tmp/trace.
trace_count() {
	# The leak check cannot run under a tracer.
	ASAN_OPTIONS=detect_leaks=0 strace -f -o "$tmp/trace" "$count" "$@" >"$tmp/ours"
}

# The kernel starts the ring's own workers without a system call.
started_no_thread() {
	[ "$(grep -cE '^[0-9]+ +(clone|v?fork)' "$tmp/trace")" = 0 ]
}

needs_disk_or_tmpfs() {
	[[ $(stat -f -c %T "$tmp") =~ ^(ext2/ext3|xfs|tmpfs)$ ]] || skip "needs ext4, XFS or tmpfs"
}

needs_ring() {
	needs strace
	trace_count /proc/version
	grep -qE 'io_uring_enter.* = [0-9]' "$tmp/trace" || skip "needs the ring"
}

counts_without_a_thread() {
	trace_count "$tmp"/file* || exit
	grep -qE '^ *200 +692 total' "$tmp/ours" || exit
	started_no_thread
}

test_small_cached_files_take_no_thread() {
	needs strace
	needs_disk_or_tmpfs
	for i in {1..200}; do
		echo "$i" >"$tmp/file$i"
	done
	# A read leaves an access time in the future alone, and a close has nothing to write back.
	touch -a -d tomorrow "$tmp"/file*
	sync "$tmp"/file*
	# A mount anywhere on the machine makes the kernel refuse a lookup that must not wait.
	eventually counts_without_a_thread
}

test_a_fresh_tree_takes_no_thread_on_the_ring() {
	needs_ring
	needs_disk_or_tmpfs
	make_tree "$tmp/tree"
	trace_count "$tmp"/tree/*
	wc -lc "$tmp"/tree/* | diff - "$tmp/ours"
	started_no_thread
}

# In a mount namespace. Mounting again leaves nothing cached, and no glob looks a name up.
count_on_new_mount() {
	mount -o loop "$tmp/image" "$tmp/disk"
	cp "$tmp"/tree/* "$tmp/disk"
	umount "$tmp/disk"
	mount -o loop "$tmp/image" "$tmp/disk"
	cd "$tmp/disk"
	trace_count file{1..200}
}

# cold_tree_takes_no_thread TYPE SIZE [OPTION OF MKFS]...
cold_tree_takes_no_thread() {
	local PATH=$PATH:/usr/sbin:/sbin

	needs_ring
	needs "mkfs.$1" unshare
	make_tree "$tmp/tree"
	mkdir "$tmp/disk"
	truncate -s "$2" "$tmp/image"
	"mkfs.$1" -q "${@:3}" "$tmp/image"
	unshare -m mount -o loop "$tmp/image" "$tmp/disk" || skip "needs root, loop devices and $1"
	export tmp count
	export -f count_on_new_mount trace_count
	unshare -m bash -ec count_on_new_mount
	(cd "$tmp/tree" && wc -lc file{1..200}) | diff - "$tmp/ours"
	started_no_thread
}

test_a_cold_tree_on_ext4_takes_no_thread_on_the_ring() {
	cold_tree_takes_no_thread ext4 32M -b 4096
}

test_a_cold_tree_on_xfs_takes_no_thread_on_the_ring() {
	cold_tree_takes_no_thread xfs 300M
}

run_tests
