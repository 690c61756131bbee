#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The store example.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

start_store() {
	needs curl
	mkdir -p "$tmp/store"
	head -c 3000000 /dev/urandom >"$tmp/large"
	listen "$@" ./store "$tmp/store" "127.0.0.1:${port:-0}"
}

# put NAME TEXT - prints the status.
put() {
	status -X PUT --data-binary "$2" "$url/$1"
}

# Opens descriptor 3, and sends the start of an upload on it once the store is reading.
begin_upload() {
	local line

	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'PUT /%s HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n' "$1" >&3
	printf 'Content-Length: 4000000\r\n\r\n' >&3
	read -r line <&3
	[[ $line = *100* ]]
	cat "$tmp/large" >&3
}

test_an_object_is_stored_replaced_and_deleted() {
	start_store
	[ "$(put a%20b "")" = 204 ]
	[ "$(status "$url/a%20b")" = 200 ]
	[ "$(status -T - "$url/a%20b" <"$tmp/large")" = 204 ]
	get "$url/a%20b" | cmp "$tmp/large"
	[ "$(status -X DELETE "$url/a%20b")" = 204 ]
	[ "$(status "$url/a%20b")" = 404 ]
	printf '%s a b\n' PUT PUT DELETE | cmp "$tmp/store/journal"
	stop_server
}

test_a_range_is_served_refused_or_ignored() {
	start_store
	put a 0123456789
	[ "$(get -r 2-4 -D "$tmp/head" "$url/a")" = 234 ]
	grep 'Content-Range: bytes 2-4/10' "$tmp/head"
	[ "$(status -r 10- "$url/a")" = 416 ]
	[ "$(get -r 2-4 -H 'If-Range: "old"' "$url/a")" = 0123456789 ]
	stop_server
}

test_bad_names_are_refused_and_change_nothing() {
	start_store
	for flags in '-X PUT -d x' '' '-X DELETE'; do
		all_give 400 "" . .. ../journal %2e%2e%2fjournal a/b a%00 a%0Ab % .new "$(printf %0256d 0)"
	done
	[ -z "$(ls -A "$tmp/store/objects")" ]
	[ ! -s "$tmp/store/journal" ]
	[ "$(put "$(printf %0255d 0)" x)" = 204 ]
	stop_server
}

test_an_upload_that_is_cut_short_keeps_the_old_object() {
	start_store
	put a old
	begin_upload a
	exec 3>&-
	eventually grep -q '^store: a: ' "$tmp/said"
	[ "$(get "$url/a")" = old ]
	stop_server
}

test_a_kill_loses_no_acknowledged_object_and_the_journal_names_them_all() {
	reserve_port
	start_store
	put a old
	begin_upload a
	for i in {1..1000}; do
		[ "$(put "n$i" "$i")" = 204 ] || break
		echo "$i"
	done >"$tmp/acknowledged" &
	eventually grep -qx 10 "$tmp/acknowledged"
	kill -9 "$server"
	wait $!
	wait "$server" || true
	start_store
	[ "$(get "$url/a")" = old ]
	while read -r i; do
		[ "$(get "$url/n$i")" = "$i" ]
	done <"$tmp/acknowledged"
	for path in "$tmp"/store/objects/*; do
		grep -qx "PUT ${path##*/}" "$tmp/store/journal"
	done
	stop_server
}

test_a_torn_record_is_dropped_from_the_journal() {
	mkdir "$tmp/store"
	printf 'PUT a\nDELE' >"$tmp/store/journal"
	start_store
	put b x
	printf 'PUT %s\n' a b | cmp "$tmp/store/journal"
	stop_server
}

can_put() {
	[ "$(put "$@")" = 204 ]
}

test_a_full_disk_keeps_the_old_object_and_allows_a_delete() {
	unshare -rm mount -t tmpfs none "$tmp" 2>/dev/null || skip "needs a mount namespace"
	# shellcheck disable=SC2016 # the inner shell expands them
	start_store unshare -rm sh -c 'mount -t tmpfs -o size=1m none "$2" && exec "$@"' sh
	can_put a old
	[ "$(status -T "$tmp/large" "$url/a")" = 507 ]
	[ "$(get "$url/a")" = old ]

	# Take every free block, and then log more than the journal's last block can hold.
	eventually can_put b x
	store=/proc/$server/root$tmp/store
	mapfile -t names < <(printf '%0255d\n' {1..20})
	touch "${names[@]/#/$store/objects/}"
	! cat /dev/zero >"$store/filler" || false
	flags='-X DELETE' all_give 204 "${names[@]}"
	# A request that frees nothing must not use up the journal's reserve.
	[ "$(status -X DELETE "$url/missing")" = 404 ]
	! grep missing "$store/journal" || false
	[ "$(status -X DELETE "$url/a")" = 204 ]
	stop_server
}

run_tests
