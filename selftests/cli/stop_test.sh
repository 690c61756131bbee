#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# The loop asks for each family only after its first query has hung for a while.
is_looking_up() {
	[ "$(cat "/proc/$server/task/"*/comm | grep -cx finloop-resolve)" -gt 1 ]
}

# The hosts file is a FIFO that nobody opens for writing, so a lookup never returns. A server that
# waited for it would be ended by its own alarm, and fail.
test_a_hung_lookup_does_not_delay_the_exit() {
	local client

	needs curl
	unshare -rm mount -t tmpfs none /etc 2>/dev/null || skip "needs a mount namespace"
	listen unshare -rm sh -c 'mount -t tmpfs none /etc && mkfifo /etc/hosts &&
		echo "hosts: files" >/etc/nsswitch.conf && exec "$@"' sh \
		./finloop serve --listen 127.0.0.1:0 --proxy /=http://backend.test:1 --connect-timeout none
	curl -s --noproxy '*' "$url" &
	client=$!
	eventually is_looking_up
	kill "$client"
	stop_server
}

test_a_stalled_log_reader_stops_neither_serving_nor_the_exit() {
	needs curl
	mkfifo "$tmp/pipe"
	./finloop serve --listen 0 --workers 1 --access-log - --stop-timeout 1ms >"$tmp/pipe" 2>&1 &
	server=$!
	trap stop_all EXIT
	exec 3<"$tmp/pipe"
	read -r _ _ url _ <&3
	get -A "$(printf '%030000d' 0)" -o /dev/null "$url/tap.sh?[1-200]" >/dev/null
	kill "$server"
	! wait "$server" || false
}

run_tests
