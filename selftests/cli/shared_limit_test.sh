#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The workers of the proxy share its limits, on a backend that counts its connections.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# serve_scheme SCHEME FLAG... - no timeout closes a connection or fails a request.
serve_scheme() {
	local trust=()

	if [ "$1" = https ]; then
		make_certs
		trust=(--backend-ca "$tmp/ca.pem")
		BACKEND_PEM=$tmp/server.pem start_backend
	else
		start_backend
	fi
	serve --proxy "/=${backend/http/$1}" "${trust[@]}" --pool-wait-timeout none \
		--pool-idle-timeout none --connect-timeout none --head-timeout none "${@:2}"
}

# make_requests COUNT CURL_FLAG... - sets $opened and $most_at_once, which count from the start.
make_requests() {
	get -f --no-progress-meter "${@:2}" "$url/counted?[1-$1]" >"$tmp/bodies" || exit
	[ "$(wc -c <"$tmp/bodies")" = "$1" ] || exit
	read -r opened most_at_once <<<"$(get "$url/connections")"
}

# Each request has a new client, so at least half come to a worker that has no connection.
reconnects_are_few() {
	local before=$opened

	make_requests 40 -H 'Connection: close'
	[ $((opened - before)) -le 4 ]
}

# stays_within SCHEME FLAG LIMIT - a worker that stalls loses its connections, so that takes tries.
stays_within() {
	local opened most_at_once

	serve_scheme "$1" --workers 8 "$2" "$3"
	make_requests 200 --parallel --parallel-immediate --parallel-max 32
	eventually reconnects_are_few
	[ "$most_at_once" -le "$3" ]
	stop_server
}

test_eight_workers_share_one_connection() {
	stays_within http --pool-max 1
}

test_eight_workers_share_four_connections() {
	stays_within http --pool-max-per-backend 4
}

test_eight_workers_share_one_tls_connection() {
	stays_within https --pool-max-per-backend 1
}

test_eight_workers_share_four_tls_connections() {
	stays_within https --pool-max 4
}

# Of seven clients, one of two workers has at least four. Every four in turn hold a request at once.
test_one_worker_can_use_the_whole_limit() {
	local fds=() four fd set i

	serve_scheme http --workers 2 --pool-max 4
	for _ in {1..7}; do
		exec {fd}<>"/dev/tcp/127.0.0.1/${url##*:}"
		fds+=("$fd")
	done
	for set in {0..127}; do
		four=()
		for i in "${!fds[@]}"; do
			((set >> i & 1)) && four+=("${fds[i]}")
		done
		[ "${#four[@]}" = 4 ] || continue
		# The shell's own printf writes line by line, and would wait for a delayed ACK.
		for fd in "${four[@]}"; do
			env printf 'GET /gather?4 HTTP/1.1\r\nHost: a\r\n\r\n' >&"$fd"
		done
		for fd in "${four[@]}"; do
			read -r -t "$WAIT_LIMIT" -d '$' -u "$fd"
		done
	done
	for fd in "${fds[@]}"; do
		exec {fd}>&-
	done
	stop_server
}

run_tests
