#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the proxy believes, where it sends a request, and what it mends on the way.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

claims() {
	get -H 'X-Forwarded-For: 192.0.2.1' -H 'X-Forwarded-Proto: https' -H 'X-Forwarded-Host: claimed' \
		-H 'X-Real-IP: 192.0.2.1' -H 'Forwarded: for=192.0.2.1' -H 'X_Real_IP: forged' \
		-H 'x_forwarded_proto: forged' -H 'X-Forwarded_For: forged' -H 'X.Forwarded.Port: forged' \
		-H 'Proxy: forged' -H 'My_Own: kept' -H 'Host: front' -H Accept: -A '' "$@" "$url" |
		grep -vE '^(GET|host|via)' | sort | xargs
}

test_no_claim_passes_under_any_variant_of_its_name() {
	start_backend
	for flag in '' --trusted-proxy=127.0.0.2/31,::1; do
		serve --proxy "/=$backend" ${flag:+"$flag"}
		[ "$(claims)" = 'my_own: kept x-forwarded-for: 127.0.0.1 x-forwarded-host: front x-forwarded-proto: http' ]
		stop_server
	done
}

test_a_trusted_proxy_is_believed_under_the_standard_names() {
	start_backend
	serve --proxy "/=$backend" --trusted-proxy unix --trusted-proxy ' ::1, 127.0.0.2/31 '
	[ "$(claims --interface 127.0.0.3)" = "forwarded: for=192.0.2.1 my_own: kept \
x-forwarded-for: 192.0.2.1, 127.0.0.3 x-forwarded-host: claimed x-forwarded-proto: https x-real-ip: 192.0.2.1" ]
	stop_server
}

test_a_target_that_a_backend_could_take_for_another_route_is_refused() {
	start_backend
	serve --proxy /api=http://127.0.0.1:1 --proxy "/=$backend"
	all_give 400 ../api/s %2e%2e/api/s api%2fs x/..%2fapi/s 'x\..\api/s' 'x/..;/api/s' 'api;x/s' \
		%zz/../api/s api%00/s "$(printf 'x%.0s' {1..5000})/../api/s" ..
	for path in a%2Fb 100% 'a;b' a/../b; do
		get "$url/$path" | grep -Fx "GET /$path"
	done
	stop_server
}

location() {
	get -o /dev/null -D - -H "X-To: $1" "${@:2}" "$url/redirect" | tr -d '\r' | sed -n 's/^Location: //p'
}

test_a_redirect_to_the_backend_itself_points_at_the_gateway() {
	start_backend
	serve --proxy "/=$backend"
	[ "$(location "$backend/a?b")" = "$url/a?b" ]
	[ "$(location "http://LocalHost:${backend##*:}" -H 'Host: front')" = http://front/ ]
	[ "$(location "$backend//example.com" -0 -H Host:)" = /.//example.com ]
	for other in /a http://example.com/ "${backend}0/" "/a?next=$backend/"; do
		[ "$(location "$other")" = "$other" ]
	done
	stop_server
}

# ask TEXT - send it as it is, and print the answer.
ask() {
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf %b "$1" >&3
	cat <&3
}

test_raw_utf8_and_a_backends_bare_line_feeds_work_and_leave_us_well_formed() {
	start_backend
	serve --proxy "/=$backend"
	ask 'GET /caf\xc3\xa9?\xc3\xa9 HTTP/1.0\r\n\r\n' | grep -Fx 'GET /caf%C3%A9?%C3%A9'
	ask 'GET /bare HTTP/1.0\r\n\r\n' | grep -v ^Date |
		cmp <(printf 'HTTP/1.1 200 OK\r\nA: b\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n')
	ask 'GET / HTTP/1.0\n\n' | grep '^HTTP/1.1 400'
	stop_server
}

test_another_protocol_is_refused_and_max_forwards_counts_down() {
	start_backend
	serve --proxy "/=$backend"
	ask 'GET / RTSP/1.0\r\n\r\n' | grep '^HTTP/1.1 400'
	[ "$(get -w '%{http_code}' -X OPTIONS -H 'Max-Forwards: 0' "$url")" = 200 ]
	[ "$(status -X TRACE -H 'Max-Forwards: 0' "$url")" = 501 ]
	get -X OPTIONS -H 'Max-Forwards: 3' "$url" | grep -x 'max-forwards: 2'
	get -H 'Max-Forwards: 0' "$url" | grep -x 'max-forwards: 0'
	stop_server
}

run_tests
