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

has_ended() {
	! kill -0 "$server" 2>/dev/null
}

# The hosts file is a FIFO that nobody opens for writing, so a lookup never returns.
test_a_hung_lookup_does_not_delay_the_exit() {
	local client

	needs curl
	unshare -rm mount -t tmpfs none /etc 2>/dev/null || skip "needs a mount namespace"
	listen unshare -rm sh -c 'mount -t tmpfs none /etc && mkfifo /etc/hosts &&
		echo "hosts: files" >/etc/nsswitch.conf && exec "$@"' sh \
		./finloop serve --listen 127.0.0.1:0 --proxy /=http://backend.test:1
	curl -s --noproxy '*' "$url" &
	client=$!
	eventually is_looking_up
	kill "$client"
	kill "$server"
	eventually has_ended || { kill -KILL "$server" && false; }
	wait "$server"
}

run_tests
