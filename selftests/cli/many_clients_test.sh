#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Many clients at once: too many, their memory, and all of them during a stop.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

make_site() {
	mkdir "$tmp/root"
	echo home >"$tmp/root/index.html"
	truncate -s 1G "$tmp/root/big"
}

# make_page SIZE - with the end that clients.js looks for.
make_page() {
	truncate -s "$1" "$tmp/root/page"
	printf '$' >>"$tmp/root/page"
}

await_clients() {
	wait "$clients" || { cat "$tmp/clients" && false; }
}

serve_with_256_descriptors() {
	needs curl
	listen bash -c 'ulimit -n 256 && exec "$@"' - ./finloop serve --listen 0 --workers 2 "$@"
}

# The requests pile up while the server is stopped, so that it meets them all at once. A response
# fits the kernel's buffers, so no client can be taken for one that has stopped reading.
test_more_clients_than_descriptors_are_all_served() {
	make_site
	make_page 40K
	start_backend
	serve_with_256_descriptors --root "$tmp/root" --proxy "/api=$backend"
	for path in api/dollar page; do
		freeze "$server"
		start_clients single "$path" 400
		kill -CONT "$server"
		await_clients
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
	serve_with_256_descriptors --root "$tmp/root" --head-timeout none --idle-timeout none
	start_clients silent '' 400
	[ "$(get "$url")" = home ]
	kill "$clients"
	stop_server
}

resident() {
	awk '/RssAnon/ { print $2 }' "/proc/$server/status"
}

takes_less_than() {
	[ $(($(resident) - at_start)) -lt "$1" ]
}

# has_settled LIMIT - or is past that. The request shows that the server and any backend have run.
has_settled() {
	local before

	takes_less_than "$1" || return 0
	before=$(resident)
	sleep 0.2
	get -o /dev/null "$url" && [ "$(resident)" = "$before" ]
}

# stalled_readers PATH - each takes under 64 KiB, beside the 16 sends of 256 KiB that a loop may have
# queued. Afterwards half is given back, or all but the ring's buffers and a little for each.
stalled_readers() {
	local count limit kept taken

	# A sanitizer's own memory would be all that was measured.
	! grep -qE '__[at]san_init' finloop || skip "built with a sanitizer"
	count=$(rounds 200 100)
	limit=$((64 * count + 16 * 256))
	kept=$((1024 + 8 * count))
	at_start=$(resident)
	start_clients stall "$1" "$count"
	eventually has_settled "$limit"
	taken=$(($(resident) - at_start))
	echo "$taken KiB"
	takes_less_than "$limit"
	kill "$clients"
	eventually takes_less_than $((taken / 2 > kept ? taken / 2 : kept))
}

# The kernel's buffers must fill first, and those of a Unix socket are far smaller than TCP's.
test_stalled_readers_of_a_backend_take_little_memory_and_give_it_back() {
	start_backend "$tmp/socket"
	serve --proxy "/=unix:$tmp/socket" --workers 1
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
	make_page 300K
	serve --root "$tmp/root" --workers 1
	start_clients busy page 30
	stop_server
	await_clients
}

run_tests
