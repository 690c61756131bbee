#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

unset FINLOOP_ENGINE

works_without_the_ring() {
	local port line

	[ "$(./without_ring "$1" examples/count /proc/version tap.sh)" = "$(wc -lc /proc/version tap.sh)" ]

	coproc { exec ./without_ring "$1" examples/echo 127.0.0.1:0; }
	trap 'kill $COPROC_PID' EXIT
	read -r _ _ port line <&"${COPROC[0]}"
	[ "$line" = "(epoll)" ]
	exec 3<>"/dev/tcp/127.0.0.1/${port##*:}"
	echo hello >&3
	read -r line <&3
	[ "$line" = hello ]

	./without_ring "$1" ./demo.sh examples /usr/include/linux | tee "$tmp/demo"
	grep 'on epoll: .*seccomp' "$tmp/demo"
	grep -E '^finloop \(epoll, [a-z]+\) +0 +0 of 200' "$tmp/demo"

	! FINLOOP_ENGINE=uring ./without_ring "$1" examples/count tap.sh 2>"$tmp/errors" || false
	grep seccomp "$tmp/errors"
}

test_the_examples_work_when_the_filter_says_eperm() {
	works_without_the_ring EPERM
}

test_the_examples_work_when_the_filter_says_enosys() {
	works_without_the_ring ENOSYS
}

run_tests
