#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

unset FINLOOP_ENGINE

works_without_the_ring() {
	local line

	[ "$(./without_ring "$1" examples/count /proc/version tap.sh)" = "$(wc -lc /proc/version tap.sh)" ]

	listen ./without_ring "$1" examples/echo 127.0.0.1:0
	grep -F '(epoll)' "$tmp/said"
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	echo hello >&3
	read -r line <&3
	[ "$line" = hello ]

	./without_ring "$1" examples/engine | grep '^epoll: .*seccomp'
	! FINLOOP_ENGINE=uring ./without_ring "$1" examples/count tap.sh 2>"$tmp/errors" || false
	grep seccomp "$tmp/errors"
}

test_the_examples_work_when_the_filter_says_eperm() {
	works_without_the_ring EPERM
}

test_the_examples_work_when_the_filter_says_enosys() {
	works_without_the_ring ENOSYS
}

# The numbers of the incident are network_test.sh's to judge.
test_the_demo_runs_and_says_why_it_is_on_epoll() {
	./without_ring EPERM ./demo.sh examples /usr/include/linux | tee "$tmp/demo"
	grep 'on epoll: .*seccomp' "$tmp/demo"
	grep -E '^finloop \(epoll, [a-z]+\) .* of 200' "$tmp/demo"
}

run_tests
