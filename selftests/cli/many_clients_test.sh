#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Many clients at once: slow ones, too many, and all of them during a stop.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# start_clients WAY PATH COUNT - returns once all are at work. Sets $clients.
start_clients() {
	needs node
	[ "$(ulimit -Hn)" -gt $((3 * $3)) ] || skip "needs $((3 * $3)) descriptors"
	launch "$tmp/clients" node "$here/clients.js" "$1" "$url/$2" "$3"
	clients=$pid
}

make_site() {
	mkdir "$tmp/root"
	echo home >"$tmp/root/index.html"
	truncate -s 1G "$tmp/root/big"
	head -c 100000 /dev/urandom >"$tmp/root/medium"
}

test_unfinished_uploads_hold_up_neither_a_get_nor_a_real_upload() {
	make_site
	start_backend
	serve --proxy "/=$backend" --pool-max 40 --pool-wait-timeout 10s --workers 1
	start_clients upload digest 200
	eventually has_figure pool_pending 0
	[ "$(status "$url")" = 200 ]
	for how in -HExpect: -HTransfer-Encoding:chunked; do
		get "$how" --data-binary "@$tmp/root/medium" "$url/echo" | cmp "$tmp/root/medium"
		[ "$(get "$how" -d short "$url/echo")" = short ]
	done
	[ "$(figure pool_leased)" -le 20 ]
	kill "$clients"
	eventually has_figure pool_leased 0
	stop_server
}

test_stalled_readers_give_way_to_a_request_that_waits_for_the_backend() {
	start_backend
	serve --proxy "/=$backend" --pool-max 4 --pool-wait-timeout 20s --workers 1
	start_clients stall produce?100 4
	[ "$(status "$url")" = 200 ]
	kill "$clients"
	stop_server
}

test_stalled_uploads_give_way_to_a_real_one() {
	make_site
	start_backend
	serve --proxy "/=$backend" --pool-max 4 --pool-wait-timeout 20s --workers 1
	start_clients halt digest 3
	get --data-binary "@$tmp/root/medium" "$url/echo" | cmp "$tmp/root/medium"
	kill "$clients"
	stop_server
}

test_uploads_beyond_the_share_are_served_in_order() {
	local uploads=()

	make_site
	start_backend
	serve --proxy "/=$backend" --pool-max 2
	for _ in {1..8}; do
		get --data-binary "@$tmp/root/medium" "$url/echo" | cmp "$tmp/root/medium" &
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
	timeout 20 grep -m1 first <&3
	exec 3>&-
	stop_server
}

serve_with_256_descriptors() {
	needs curl
	listen bash -c 'ulimit -n 256 && exec "$@"' - ./finloop serve --listen 0 --workers 2 "$@"
}

test_more_clients_than_descriptors_are_all_served() {
	make_site
	start_backend
	serve_with_256_descriptors --root "$tmp/root" --proxy "/api=$backend"
	needs wrk
	for path in api medium; do
		wrk -t1 -c400 -d2s --timeout 60s "$url/$path" | tee "$tmp/wrk"
		grep -E '^ +[1-9][0-9]* requests in' "$tmp/wrk"
		! grep Non-2xx "$tmp/wrk" || false
	done
	! grep finloop: "$tmp/said" || false
	stop_server
}

# Growing it later would stall the workers.
test_the_table_of_descriptors_has_its_full_size_at_the_start() {
	listen bash -c 'ulimit -n 1024 && exec "$@"' - ./finloop serve --listen 0 --root "$tmp"
	[ "$(awk '/^FDSize/ { print $2 }' "/proc/$server/status")" -ge 1024 ]
	stop_server
}

test_idle_connections_give_way() {
	make_site
	serve_with_256_descriptors --root "$tmp/root" --head-timeout none
	start_clients silent '' 400
	[ "$(get "$url")" = home ]
	kill "$clients"
	stop_server
}

resident() {
	awk '/RssAnon/ { print $2 }' "/proc/$server/status"
}

has_settled() {
	local before

	before=$(grep -E '^(rchar|wchar)' "/proc/$server/io"; resident)
	sleep 0.5
	[ "$(grep -E '^(rchar|wchar)' "/proc/$server/io"; resident)" = "$before" ]
}

takes_less_than() {
	[ $(($(resident) - at_start)) -lt "$1" ]
}

# stalled_readers PATH - each takes under 64 KiB. If that adds up to much, half of it is given back.
stalled_readers() {
	local count=400 taken

	# A sanitizer's own memory would be all that was measured.
	! grep -q __asan_init finloop || skip "built with ASan"
	at_start=$(resident)
	start_clients stall "$1" "$count"
	eventually has_settled
	taken=$(($(resident) - at_start))
	echo "$taken KiB"
	takes_less_than $((64 * count))
	kill "$clients"
	[ "$taken" -lt $((8 * count)) ] || eventually takes_less_than $((taken / 2))
}

test_stalled_readers_of_a_backend_take_little_memory_and_give_it_back() {
	start_backend
	serve --proxy "/=$backend" --workers 1
	stalled_readers produce?100
	stop_server
}

test_stalled_readers_of_a_file_take_little_memory_and_give_it_back() {
	make_site
	serve --root "$tmp/root" --workers 1
	stalled_readers big
	stop_server
}

test_a_stop_loses_no_request_of_busy_clients() {
	make_site
	truncate -s 300K "$tmp/root/page"
	printf '$' >>"$tmp/root/page"
	serve --root "$tmp/root" --workers 1
	start_clients busy page 30
	stop_server
	wait "$clients"
	grep -x '0 lost' "$tmp/clients"
}

run_tests
