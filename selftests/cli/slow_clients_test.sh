#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Slow clients of the proxy, which must not keep others from a backend's connections.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

make_body() {
	head -c 100000 /dev/urandom >"$tmp/body"
}

# No timeout fails a request that waits, or makes room for it. The clients are spread over the workers.
serve_patiently() {
	start_backend
	serve --proxy "/=$backend" --workers 4 --pool-wait-timeout none --body-timeout none \
		--write-timeout none --backend-timeout none "$@"
}

test_unfinished_uploads_hold_up_neither_a_get_nor_a_real_upload() {
	make_body
	serve_patiently --pool-max 40
	start_clients upload digest 200
	eventually has_metric pool_pending 0
	[ "$(status "$url")" = 200 ]
	for how in -HExpect: -HTransfer-Encoding:chunked; do
		get "$how" --data-binary "@$tmp/body" "$url/echo" | cmp "$tmp/body"
		[ "$(get "$how" -d short "$url/echo")" = short ]
	done
	[ "$(metric pool_leased)" -le 35 ]
	kill "$clients"
	eventually has_metric pool_leased 0
	stop_server
}

test_stalled_readers_give_way_to_a_request_that_waits_for_the_backend() {
	serve_patiently --pool-max 4
	start_clients stall produce?100 4
	[ "$(status "$url")" = 200 ]
	kill "$clients"
	stop_server
}

test_stalled_readers_give_way_to_another_upstream_when_the_pool_is_full() {
	serve_patiently --pool-max 2 --proxy "/other=unix:$tmp/absent"
	start_clients stall produce?100 2
	[ "$(status "$url/other")" = 502 ]
	kill "$clients"
	stop_server
}

test_stalled_uploads_give_way_to_a_real_one() {
	make_body
	serve_patiently --pool-max 4
	start_clients halt digest 3
	get --data-binary "@$tmp/body" "$url/echo" | cmp "$tmp/body"
	kill "$clients"
	stop_server
}

test_uploads_beyond_the_share_are_served_in_order() {
	local uploads=()

	make_body
	start_backend
	serve --proxy "/=$backend" --pool-max 2 --workers 4
	for _ in {1..8}; do
		get --data-binary "@$tmp/body" "$url/echo" | cmp "$tmp/body" &
		uploads+=($!)
	done
	for upload in "${uploads[@]}"; do
		wait "$upload"
	done
	stop_server
}

test_a_body_still_streams_from_its_first_byte() {
	start_backend
	serve --proxy "/=$backend"
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n' >&3
	timeout "$WAIT_LIMIT" grep -m1 first <&3
	exec 3>&-
	stop_server
}

run_tests
