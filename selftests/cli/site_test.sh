#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
#
# The flags for a real site: a fallback, headers, and HTTP beside HTTPS.
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

make_site() {
	mkdir -p "$tmp/site/.well-known/acme-challenge"
	echo app >"$tmp/site/index.html"
	echo secret >"$tmp/site/.env"
	echo token >"$tmp/site/.well-known/acme-challenge/a"
}

test_the_fallback_is_named_from_the_root_or_by_its_path() {
	local name

	make_site
	for name in index.html /index.html ./index.html "$tmp/site/index.html"; do
		serve --root "$tmp/site" --fallback "$name"
		[ "$(get "$url/users/42")" = app ]
		[ "$(status "$url/main.js")" = 404 ]
		stop_server
	done
}

test_a_fallback_that_cannot_be_served_is_refused() {
	make_site
	refused 'no such file under' --root "$tmp/site" --fallback missing.html
	refused 'no such file under' --root "$tmp/site" --fallback ../site/../errors
	refused 'add --serve-hidden' --root "$tmp/site" --fallback .env
	refused 'add --root' --proxy /=http://127.0.0.1:1 --fallback index.html
}

test_headers_go_on_files_errors_and_proxied_responses() {
	local path

	make_site
	start_backend
	serve --root "$tmp/site" --proxy "/api=$backend" --header ' X-Frame-Options :DENY ' \
		--header 'Link: </a:b>'
	for path in index.html missing api/; do
		get -i "$url/$path" | tr -d '\r' >"$tmp/response"
		grep -x 'X-Frame-Options: DENY' "$tmp/response"
		grep -x 'Link: </a:b>' "$tmp/response"
	done
	stop_server
}

test_a_bad_header_is_refused_with_its_cause() {
	refused "give 'NAME: VALUE'" --header X-Frame-Options
	refused '--header ": x": give' --header ': x'
	refused "give 'NAME: VALUE'" --header 'X A: b'
	refused 'on one line' --header $'A: b\r\nSet-Cookie: c'
	refused 'the server writes' --header 'content-length: 1'
	refused 'in quotes' --header X-Frame-Options: DENY
}

test_a_prefix_with_a_pattern_is_refused() {
	refused 'no pattern' --proxy /users/:id=http://127.0.0.1:1
	refused 'no pattern' --proxy '/users/{id}=http://127.0.0.1:1'
}

test_one_process_serves_http_and_https_and_redirects_the_one_to_the_other() {
	local secure

	needs curl
	make_site
	make_certs
	listen ./finloop serve --root "$tmp/site" --tls-cert "$tmp/server.pem" --redirect-to-https \
		--listen ' HTTP://127.0.0.1:0/' --listen https://127.0.0.1:0 --metrics http://127.0.0.1:0/metrics
	secure=$(grep -o 'https://127.0.0.1:[0-9]*' "$tmp/said")
	[ "$(get -o /dev/null -w '%{redirect_url}' "$url/?a=b")" = "$secure/?a=b" ]
	[ "$(get -L --cacert "$tmp/ca.pem" "$url/")" = app ]
	[ "$(get "$url/.well-known/acme-challenge/a")" = token ]
	get "${secure/https/http}/" | grep 'speaks HTTPS'
	get "$(grep -o 'http://.*/metrics' "$tmp/said")" | grep -c ^finloop_http_responses_total
	stop_server
}

test_addresses_that_do_not_fit_their_flags_are_refused() {
	make_certs
	refused --tls-cert --listen https://127.0.0.1:0
	refused 'give --listen http://' --redirect-to-https
	refused 'https://ADDR:PORT' --redirect-to-https --tls-cert "$tmp/server.pem" \
		--listen http://127.0.0.1:0 --listen "https://unix:$tmp/socket"
	refused 'without TLS' --metrics https://127.0.0.1:0
}

test_the_log_says_that_a_file_has_changed_while_it_was_sent() {
	make_site
	truncate -s 64M "$tmp/site/large"
	serve --root "$tmp/site" --access-log "$tmp/log"
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'GET /large HTTP/1.0\r\n\r\n' >&3
	read -r _ <&3
	truncate -s 32M "$tmp/site/large"
	[ "$(wc -c <&3)" -lt $((64 << 20)) ]
	stop_server
	grep 'GET /large.*"The file changed while it was sent"' "$tmp/log"
}

test_a_stop_that_cuts_requests_on_several_workers_says_so_once() {
	start_backend
	serve --workers 4 --stop-timeout 100ms --proxy "/=$backend"
	for _ in {1..16}; do
		get "$url/hang" >/dev/null 2>&1 &
	done
	eventually hangs 16
	kill "$server"
	! wait "$server" || false
	has_said 1 'stop-timeout has passed'
}

test_a_low_limit_on_connections_leaves_each_worker_enough_for_a_share() {
	serve --max-connections 2
	grep 'with 1 worker,' "$tmp/said"
	stop_server
}

run_tests
