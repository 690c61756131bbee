#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

serve_proxy() {
	start_backend
	serve --proxy " /api/ = ${backend^^}/ " "$@"
}

test_the_longest_prefix_wins_and_the_path_is_unchanged() {
	start_nginx
	serve_proxy --proxy "/=$plain" --proxy "/api/static=$plain"
	mkdir -p "$tmp/api/static"
	echo nginx | tee "$tmp/api/static/file" >"$tmp/apiary"
	[ "$(get "$url/api/static/file" "$url/apiary" | xargs)" = "nginx nginx" ]
	get "$url/api//a/../%2F%41?x=%20&y" | grep -Fx 'GET /api//a/../%2F%41?x=%20&y'
	get "$url/%61pi/x" | grep -Fx 'GET /%61pi/x'
	all_give 400 api/%2e%2e/admin /api/x ./api/x a/../api/x api//static/file
	stop_server
}

test_hop_by_hop_headers_are_dropped_and_forwarding_ones_added() {
	serve_proxy
	get -H 'Host: front' -H 'Connection: X-Private, X-Forwarded-Proto' -H 'X-Private: 1' -H 'TE: trailers' \
		-H 'Upgrade: x' -H 'X-Forwarded-For: 192.0.2.1' -H 'X-Forwarded-Proto: https' -A '' \
		-H 'X-Real-IP: x' -H 'Proxy-Authorization: x' "$url/api" | diff - <(
		printf '%s\n' 'GET /api' "host: ${backend#*//}" 'accept: */*' 'x-forwarded-host: front' \
			'x-forwarded-for: 127.0.0.1' 'x-forwarded-proto: http' 'via: 1.1 finloop'
	)
	get -i "$url/api/hop" | tr -d '\r' | grep -vE '^(Date|Keep-Alive|$)' | diff - <(
		printf '%s\n' 'HTTP/1.1 103 Early Hints' 'Link: </a>' 'HTTP/1.1 418 Short And Stout' \
			'Set-Cookie: a=1' 'Set-Cookie: b=2' 'Transfer-Encoding: chunked' 'Connection: keep-alive' body
	)
	stop_server
	serve --proxy "/=$backend" --preserve-host
	get -H 'Host: front' "$url" | grep -x 'host: front'
	stop_server
}

test_bodies_of_every_framing_pass_both_ways() {
	serve_proxy
	for size in 0 1 16384 16385 3000000; do
		head -c "$size" /dev/urandom >"$tmp/body"
		for how in -HExpect: -HExpect:100-continue -HTransfer-Encoding:chunked --http1.0; do
			get "$how" --expect100-timeout 200 --data-binary "@$tmp/body" "$url/api/echo" | cmp "$tmp/body"
		done
	done
	[ "$(status -I "$url/api/produce?1")" = 200 ]
	stop_server
}

test_a_bad_response_gives_502_or_is_cut_short() {
	serve_proxy
	all_give 502 api/{drop,garbage,strange}
	! get "$url/api/cut" || false
	! get --http1.0 "$url/api/cut" || false
	eventually grep "finloop: $backend: .*, while " "$tmp/said"
	stop_server
}

test_a_backend_that_dies_gives_502() {
	reserve_port
	start_backend "$port"
	victim=$pid
	serve --proxy "/=$backend"
	all_give 502 hang &
	eventually hangs 1
	kill "$victim"
	wait $!
	wait "$victim" || true
	all_give 502 ''
	stop_server
}

test_a_full_pool_gives_503() {
	serve_proxy --pool-max 1 --pool-wait-timeout 100ms
	# The request that is to fill the pool can run out of time too.
	while [ "$(status "$url/api/hang")" = 503 ]; do :; done &
	eventually hangs 1
	all_give 503 api
	get "$backend/release"
	wait $!
	stop_server
}

test_a_silent_backend_gives_504() {
	serve_proxy --backend-timeout 100ms
	all_give 504 api/hang
	stop_server
}

test_retry_unread_does_not_repeat_a_post_that_was_read() {
	start_backend 0 "$tmp/bodies"
	serve --proxy "/=$backend" --retry-unread --workers 1
	[ "$(status -d first "$url/once")" = 200 ]
	[ "$(status -d second "$url/once?1")" = 502 ]
	[ "$(status -d third -H Transfer-Encoding:chunked "$url/once?1")" = 502 ]
	[ "$(xargs <"$tmp/bodies")" = "first second third" ]
	stop_server
}

test_a_client_that_leaves_frees_what_it_held() {
	serve_proxy --pool-max 1 --head-timeout none --body-timeout none --pool-wait-timeout none \
		--backend-timeout none
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}" 4<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'GET /api/hang HTTP/1.1\r\nHost: a\r\n\r\n' >&3
	eventually hangs 1
	printf 'POST /api/hang HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\nx' >&4
	eventually has_metric pool_pending 1
	exec 4>&-
	eventually has_metric pool_pending 0
	exec 3>&-
	eventually hangs 0
	eventually has_metric pool_leased 0
	[ "$(status "$url/api")" = 200 ]
	stop_server
}

test_the_proxy_waits_for_no_response_whose_client_has_left() {
	serve_proxy --backend-timeout none
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'GET /api/hang HTTP/1.1\r\nHost: a\r\n\r\n' >&3
	eventually hangs 1
	exec 3>&-
	eventually hangs 0
	has_metric pool_late 0
	stop_server
}

test_a_long_body_passes_each_way_to_a_slow_reader_in_little_memory() {
	local mebibytes before

	# A sanitizer's own memory would be all that was measured.
	! grep -qE '__[at]san_init' finloop || skip "built with a sanitizer"
	mebibytes=$(rounds 256 64)
	head -c "${mebibytes}M" < <(yes finloop) >"$tmp/body"
	serve_proxy
	before=$(peak_kib)
	get --limit-rate 100M "$url/api/produce?$mebibytes" | cmp "$tmp/body"
	[ "$(get -T - "$url/api/digest" <"$tmp/body")  -" = "$(md5sum <"$tmp/body")" ]
	echo "peak: $before KiB, and then $(peak_kib)"
	[ $(($(peak_kib) - before)) -lt 8192 ]
	stop_server
}

test_nginx_is_proxied_under_load_plain_and_with_tls() {
	start_nginx
	serve --proxy "/who=$secure" --proxy "/=$plain" --backend-ca "$tmp/ca.pem" \
		--backend-cert "$tmp/client.pem" --workers 1
	[ "$(get "$url/who")" = "$(get "$url/who")" ]
	get "$url/who" | grep ' CN=client$'
	load "$url/who"
	load "$url/ca.pem"
	stop_server
	serve --proxy "/=$secure" --backend-ca "$tmp/stranger.pem"
	[ "$(status "$url/who")" = 502 ]
	eventually grep 'not from a trusted authority, while in the TLS handshake (not sent)' "$tmp/said"
	stop_server
}

# A close that overtakes the connection's return to the pool is not counted, so this may take more posts.
posts_until_reaped() {
	[ "$(get -d x "$url/brief")" = ok ] && eventually has_metric pool_available 0 || exit
	[ "$(metric 'pool_closed_total{pool="proxy",reason="fin"}')" -ge "$1" ]
}

test_connections_that_nginx_closes_are_reaped_and_the_next_post_succeeds() {
	start_nginx
	for to in "$plain" "$secure"; do
		serve --proxy "/=$to" --proxy "/unused=$secure" --backend-ca "$tmp/ca.pem" --workers 1
		eventually posts_until_reaped 3
		[ "$to" = "$plain" ] || get "$url/who" | grep ' r $'
		stop_server
	done
}

run_tests
