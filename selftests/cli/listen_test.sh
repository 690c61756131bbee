#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

test_listen_can_be_repeated() {
	serve --workers 2 --listen 127.0.0.2:0 --listen "unix:$tmp/socket"
	get "$url/tap.sh" | cmp tap.sh
	get "$(grep -o 'http://127.0.0.2.*' "$tmp/said")/tap.sh" | cmp tap.sh
	get --unix-socket "$tmp/socket" http://localhost/tap.sh | cmp tap.sh
	refused 'is given twice' --listen "${url#*//}" --listen "${url##*:}"
	refused 'Address already in use' --listen "unix:$tmp/socket"
	refused 'Address already in use' --listen "unix:$tmp/other" --listen "${url#*//}"
	[ ! -e "$tmp/other" ]
	stop_server
}

test_every_interface_can_be_given_for_each_family() {
	unshare -rn true 2>/dev/null || skip "needs a network namespace"
	[ -e /proc/net/if_inet6 ] || skip "needs IPv6"
	listen unshare -rn ./finloop serve --listen '[::]:80' --listen 0.0.0.0:80 --workers 2
	grep 'and on http://0.0.0.0:80' "$tmp/said"
	stop_server
}

# The idle connection is closed only because the one on the other address needs its place.
test_the_limit_covers_all_addresses() {
	serve --max-connections 1 --idle-timeout none --listen "unix:$tmp/socket"
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'HEAD /tap.sh HTTP/1.1\r\nHost: a\r\n\r\n' >&3
	read -r _ <&3
	get --unix-socket "$tmp/socket" http://localhost/tap.sh | cmp tap.sh
	timeout "$WAIT_LIMIT" cat <&3
	stop_server
}

# send_and_leave ADDRESS PATH
send_and_leave() {
	printf 'OPTIONS %s HTTP/1.0\r\n\r\n' "$2" >"/dev/tcp/${1/://}"
}

# The requests wait in the backlogs while the server is stopped, and its log has their order.
test_a_busy_address_does_not_starve_another() {
	serve --max-connections 1 --access-log "$tmp/log" --listen 127.0.0.2:0
	freeze "$server"
	for _ in {1..40}; do
		send_and_leave "${url#*//}" /busy
	done
	for _ in {1..4}; do
		send_and_leave "$(grep -o '127.0.0.2:.*' "$tmp/said")" /other
	done
	kill -CONT "$server"
	eventually awk 'END { exit NR != 44 }' "$tmp/log"
	stop_server
	[ "$(head -n 22 "$tmp/log" | grep -c /other)" = 4 ]
}

test_the_socket_of_a_killed_server_is_replaced_and_no_other_file_is() {
	serve --listen "unix:$tmp/socket"
	kill -KILL "$server"
	! wait "$server" || false
	serve --listen "unix:$tmp/socket"
	get --unix-socket "$tmp/socket" http://localhost/tap.sh | cmp tap.sh
	stop_server
	touch "$tmp/file"
	refused 'Address already in use' --listen "unix:$tmp/file"
	[ -f "$tmp/file" ]
}

run_tests
