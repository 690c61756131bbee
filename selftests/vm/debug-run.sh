#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# What the debug kernel runs: the module's tests at full length, 100 reloads, and a scan for leaks.

reload_100_times() {
	for _ in $(seq 100); do
		rmmod finwatch && insmod /finwatch.ko || return
		kmod/event_test -t an_idle_socket_is_reaped_and_its_unread_bytes_stay | grep -q '^ok 1 [^#]*$' ||
			return
	done
}

# kmemleak reports an object only when it is old, and unchanged over two scans.
nothing_has_leaked() {
	mount -t debugfs debugfs /sys/kernel/debug && rmmod finwatch || return
	for _ in 1 2; do
		sleep 6
		echo scan >/sys/kernel/debug/kmemleak || return
	done
	insmod /finwatch.ko
	! grep '' /sys/kernel/debug/kmemleak
}

# Lockdep turns itself off at its first complaint, or when its tables are full.
lockdep_was_on_throughout() {
	grep -q 'debug_locks: *1' /proc/lockdep_stats
}

FINLOOP_TEST_DIVISOR=1 ./run_kselftest.sh -c kmod -o 3000
./run_kselftest.sh -t pool:reap_test

printf '1..1\n# 1..3\n'
number=0
for check in reload_100_times nothing_has_leaked lockdep_was_on_throughout; do
	$check >/tmp/log 2>&1 && verdict=ok || verdict='not ok'
	sed 's/^/# # /' /tmp/log
	echo "# $verdict $((number += 1)) $check"
done
echo "ok 1 selftests: vm: debug-run.sh"
