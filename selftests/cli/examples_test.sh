#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

test_hello_greets_echoes_and_stops() {
	needs curl
	listen ./hello 127.0.0.1:0
	[ "$(get "$url")" = "Hello, world" ]
	[ "$(get -d back "$url")" = back ]
	load "$url"
	stop_server
}

test_fetch_gets_a_file_from_nginx_plain_and_with_tls() {
	start_nginx
	head -c 3000000 /dev/urandom >"$tmp/file"
	./fetch "$plain/file" | cmp "$tmp/file"
	./fetch "$secure/file" "$tmp/ca.pem" | cmp "$tmp/file"
	! ./fetch "$secure/file" 2>"$tmp/errors" || false
	grep 'not from a trusted authority' "$tmp/errors"
	! ./fetch "$plain/absent" || false
}

# answers_with PATTERN - on a busy machine, even a quick backend can miss the budget of 30 ms.
answers_with() {
	get "$url" | paste -s | grep "$1"
}

test_fanout_answers_without_the_backend_that_hangs() {
	needs curl
	start_backend
	listen ./fanout 127.0.0.1:0 "$backend/late?0" "$backend/late?1" "$backend/hang"
	eventually answers_with $'^1: 200 late\t2: 200 late\t3: Timed out, while'
	listen ./fanout 127.0.0.1:0
	eventually answers_with '3: Timed out, while'
}

run_tests
