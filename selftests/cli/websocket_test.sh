#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

export TIMEOUT_MS=300

# start_ws_backend [PEM] - sets $backend.
start_ws_backend() {
	needs node
	launch_until '^[0-9]\+$' "$tmp/backend" node "$here/websocket.js" backend "$@"
	! grep -q "Cannot find module 'ws'" "$tmp/backend" || skip "needs node-ws"
	backend=http${1:+s}://127.0.0.1:$(cat "$tmp/backend")
}

serve_plain() {
	start_ws_backend
	serve --proxy "/=$backend" --access-log "$tmp/log" --workers 1 "$@"
}

serve_tls() {
	make_certs
	start_ws_backend "$tmp/server.pem"
	serve --proxy "/=$backend" --backend-ca "$tmp/ca.pem" --tls-cert "$tmp/server.pem"
}

# client NAME [PATH]
client() {
	local ca=()

	[[ $url != https* ]] || ca=("$tmp/ca.pem")
	timeout "$WAIT_LIMIT" node "$here/websocket.js" "$1" "$url${2:-}" "${ca[@]}"
}

hold() {
	launch "$tmp/held" node "$here/websocket.js" hold "$url"
	grep -x open "$tmp/held"
}

talk() {
	client echo
	eventually grep -x 'closed 4001' "$tmp/backend"
	client halfClose /answer-last
	client writeAfterEnd /end-first
	eventually grep -x 'got more' "$tmp/backend"
	eventually has_metric websockets 0
	has_metric 'http_responses_total{code="1xx"}' 3
	stop_server
}

test_messages_and_half_closes_pass_and_are_logged() {
	mkdir "$tmp/site"
	touch "$tmp/site/index.html"
	serve_plain --root "$tmp/site"
	talk
	[ "$(wc -l <"$tmp/log")" = 3 ]
	grep -E '"GET /answer-last HTTP/1.1" 101 18 .* "-"$' "$tmp/log"
}

test_messages_and_half_closes_pass_under_tls() {
	serve_tls
	talk
}

test_a_server_that_offers_http2_takes_one_on_a_connection_of_its_own() {
	serve_tls
	client besideHttp2
	stop_server
}

test_a_backend_that_prefers_http2_gets_one_over_http1() {
	BACKEND_HTTP2=1 serve_tls
	[ "$(get --cacert "$tmp/ca.pem" "$url/version")" = 2.0 ]
	client echo
	stop_server
}

test_only_a_websocket_is_passed_on_and_nothing_is_smuggled() {
	serve_plain
	[ "$(get -H 'Connection: Upgrade' -H 'Upgrade: h2c' "$url")" = upgrade=undefined ]
	[ "$(get -H 'Connection: Upgrade' -H 'Upgrade: websocket' -XGET -d a "$url")" = upgrade=undefined ]
	[ "$(client smuggle /refuse)" = 'HTTP/1.1 403' ]
	[ "$(client smuggle /h2c)" = 'HTTP/1.1 502' ]
	stop_server
	! grep hidden "$tmp/log" || false
}

test_a_client_that_does_not_read_holds_the_backend_back() {
	! grep -qE '__[at]san_init' "$here/finloop" || skip "a sanitizer keeps freed memory"
	serve_plain
	client echo
	before=$(peak_kib)
	client stall
	[ $(($(peak_kib) - before)) -lt 8192 ]
	stop_server
}

test_traffic_keeps_it_open_and_silence_closes_it() {
	serve_plain --websocket-timeout "${TIMEOUT_MS}ms"
	client ping
	eventually grep -x 'closed 1006' "$tmp/backend"
	stop_server
	grep -E ' 101 .*"Timer expired"$' "$tmp/log"
}

test_a_client_that_takes_nothing_is_closed_although_it_sends() {
	serve_plain --websocket-timeout "${TIMEOUT_MS}ms"
	client neverRead
	stop_server
	grep -E ' 101 .*"Timer expired"$' "$tmp/log"
}

test_they_have_most_places_in_the_connection_limit_and_none_in_the_pool() {
	serve_plain --max-connections 3 --pool-max 1
	hold
	hold
	has_metric websockets 2
	[ "$(status -H 'Connection: Upgrade' -H 'Upgrade: websocket' "$url")" = 503 ]
	[ "$(status "$url")" = 200 ]
	kill "$pid"
	eventually has_metric websockets 1
	hold
	stop_server
}

test_sigterm_closes_it_and_the_exit_is_clean() {
	serve_plain --stop-timeout none
	hold
	stop_server
	eventually grep -x 'closed 1006' "$tmp/held"
	eventually grep -x 'closed 1006' "$tmp/backend"
	grep '" 101 ' "$tmp/log"
}

test_a_tls_client_that_offers_only_spdy_gets_the_alert() {
	serve_tls
	node -e 'require("tls").connect({ host: "127.0.0.1", port: process.argv[1], ALPNProtocols: ["spdy/3"],
		rejectUnauthorized: false }, () => process.exit()).on("error", e => console.log(e.code))' \
		"${url##*:}" | grep ALERT_NO_APPLICATION_PROTOCOL
	for how in --no-alpn --http1.0 --http1.1 --http2; do
		[ "$(status --cacert "$tmp/ca.pem" "$how" "$url")" = 200 ]
	done
	stop_server
}

run_tests
