#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

copytree=$PWD/examples/copytree

describe() {
	(cd "$1" && find . -printf '%p %y %m %T@ %l\n' | sort)
}

same() {
	diff -r --no-dereference "$1" "$2"
	diff <(describe "$1") <(describe "$2")
}

test_it_copies_the_kernels_headers_with_no_difference_on_few_descriptors() {
	(ulimit -n 48 && "$copytree" /usr/include/linux "$tmp/copy")
	same /usr/include/linux "$tmp/copy"
}

test_it_keeps_links_modes_times_and_holes() {
	cd "$tmp"
	mkdir -p from/closed/deep "from/with space" from/empty
	echo data >from/closed/deep/file
	for other in a b c; do ln from/closed/deep/file "from/$other"; done
	ln -s nowhere from/dangling
	ln -s closed from/directory-link
	truncate -s 8M from/sparse
	touch from/$'new\nline' from/program
	chmod 2751 from/program
	touch -h -d '2001-02-03 04:05:06.123456789' from/dangling from/empty from/a
	chmod 500 from/closed

	"$copytree" from/ to/
	same from to
	[ "$(stat -c %h to/b)" = 4 ]
	[ "$(stat -c %b to/sparse)" -lt 1000 ]
	chmod -R u+w .
}

test_a_tree_deeper_than_the_descriptor_limit_is_no_trouble() {
	mkdir -p "$tmp/from/$(printf 'd/%.0s' {1..300})"
	(ulimit -n 48 && "$copytree" "$tmp/from" "$tmp/to")
	same "$tmp/from" "$tmp/to"
}

test_a_copy_inside_its_source_is_left_out_of_itself() {
	mkdir "$tmp/from"
	echo data >"$tmp/from/file"
	"$copytree" "$tmp/from" "$tmp/from/copy"
	[ "$(ls "$tmp/from/copy")" = file ]
}

test_it_overwrites_nothing_and_names_what_it_cannot_copy() {
	cd "$tmp"
	mkdir from taken
	mkfifo from/fifo
	echo data >from/file
	! "$copytree" from taken 2>errors || false
	grep -x 'copytree: from to taken: File exists' errors
	! "$copytree" from to 2>errors || false
	grep 'from/fifo.*not supported' errors
	cmp from/file to/file
}

run_tests
