#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# HTTP/2 with curl, nghttp2's tools and Node, as clients and as a backend.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

serve_site() {
	mkdir "$tmp/root"
	echo home >"$tmp/root/index.html"
	seq 400000 >"$tmp/root/big"
	serve --root "$tmp/root" "$@"
}

serve_secure_site() {
	make_certs
	serve_site --tls-cert "$tmp/server.pem" "$@"
}

# Sets $backend. It appends the bodies of POSTs to $tmp/processed.
start_h2c_backend() {
	BACKEND_HTTP2=1 start_backend 0 "$tmp/processed"
	backend=h2c${backend#http}
}

serve_h2c_backend() {
	start_h2c_backend
	serve --proxy "/=$backend" --workers 1 "$@"
}

# get2 ARGUMENT... - for one URL only, since curl 7.88 cannot reuse a connection with this flag.
get2() {
	get --http2-prior-knowledge "$@"
}

version() {
	get -o /dev/null -w '%{http_version}' "$@"
}

# client NAME [CA] - see http2.js.
client() {
	needs node
	timeout "$WAIT_LIMIT" node "$here/http2.js" "$1" "$url" "${@:2}"
}

test_curl_gets_the_version_that_it_asks_for_under_tls() {
	serve_secure_site
	[ "$(version --cacert "$tmp/ca.pem" "$url")" = 2 ]
	[ "$(version --cacert "$tmp/ca.pem" --tls-max 1.2 "$url")" = 2 ]
	[ "$(version --cacert "$tmp/ca.pem" --http1.1 "$url")" = 1.1 ]
	get --cacert "$tmp/ca.pem" "$url/big" | cmp "$tmp/root/big"
	stop_server
}

test_a_client_certificate_is_demanded() {
	serve_secure_site --tls-client-ca "$tmp/ca.pem"
	[ "$(version --cacert "$tmp/ca.pem" --cert "$tmp/client.pem" -f "$url")" = 2 ]
	! get --cacert "$tmp/ca.pem" "$url" || false
	stop_server
}

test_a_tls_session_is_resumed() {
	serve_secure_site
	client resume "$tmp/ca.pem"
	stop_server
}

test_in_clear_text_the_preface_selects_it_and_an_upgrade_does_not() {
	serve_site
	[ "$(version --http2-prior-knowledge "$url")" = 2 ]
	[ "$(version --http2 "$url")" = 1.1 ]
	stop_server
}

test_curl_gets_files_ranges_heads_and_errors() {
	serve_site
	get2 "$url/big" | cmp "$tmp/root/big"
	[ "$(get2 -r -7 "$url/big")" = 400000 ]
	get2 -I "$url/big" | tr -d '\r' >"$tmp/head"
	grep -x "content-length: $(stat -c %s "$tmp/root/big")" "$tmp/head"
	get2 -i -H "If-None-Match: $(sed -n 's/^etag: //p' "$tmp/head")" "$url/big" | grep '^HTTP/2 304'
	get2 -i "$url/absent" | grep '^HTTP/2 404'
	get2 -i "$url/../big" | grep '^HTTP/2 400'
	stop_server
}

test_nghttp_gets_a_file_through_small_windows_with_tls_and_without() {
	needs nghttp
	serve_secure_site --listen http://127.0.0.1:0
	for address in "$url" "$(sed -n 's/^  and on //p' "$tmp/said")"; do
		timeout "$WAIT_LIMIT" nghttp --window-bits 13 --connection-window-bits 14 --padding 7 \
			--continuation "$address/big" | cmp "$tmp/root/big"
	done
	stop_server
}

test_h2load_meets_no_error_through_the_proxy() {
	needs h2load
	serve_site
	listen ./finloop serve --listen 0 --proxy "/=h2c${url#http}"
	timeout "$WAIT_LIMIT" h2load -n2000 -c4 -m32 "$url/index.html" | tee "$tmp/report"
	grep '2000 succeeded, 0 failed' "$tmp/report"
	stop_server
}

test_either_side_of_the_proxy_can_have_either_version() {
	seq 200000 >"$tmp/body"
	start_backend
	old=$backend
	start_h2c_backend
	serve --proxy "/1=$old" --proxy "/2=$backend"
	for how in --http1.1 --http2-prior-knowledge; do
		get "$how" "$url/1/x" | grep "^host: ${old#*//}"
		get "$how" "$url/2/x" | grep "^:authority: ${backend#*//}"
		for side in 1 2; do
			get "$how" --data-binary "@$tmp/body" "$url/$side/echo" | cmp "$tmp/body"
			get "$how" -T - "$url/$side/echo" < <(cat "$tmp/body") | cmp "$tmp/body"
		done
	done
	stop_server
}

test_a_backend_under_tls_gets_it_by_alpn() {
	make_certs
	BACKEND_HTTP2=1 BACKEND_PEM=$tmp/server.pem start_backend
	serve --proxy "/=https${backend#http}" --backend-ca "$tmp/ca.pem"
	get "$url/x" | grep -x ':scheme: https'
	client converse
	stop_server
}

test_requests_at_once_share_one_connection_to_the_backend() {
	serve_h2c_backend --pool-max 1
	client gather
	stop_server
}

test_trailers_pass_both_ways() {
	serve_h2c_backend
	client trailers
	stop_server
}

test_a_stream_that_is_not_read_holds_up_no_other() {
	serve_h2c_backend --pool-max 1
	client stall
	stop_server
}

test_a_cancel_reaches_the_backend() {
	serve_h2c_backend
	client cancel
	stop_server
}

test_many_cancels_do_not_fail_the_clients_other_request() {
	serve_h2c_backend
	client cancelOften
	stop_server
}

# The backend is a second proxy, which limits resets.
test_the_cancels_of_many_clients_do_not_fail_a_request_on_the_same_backend() {
	serve_h2c_backend
	rm "$tmp/said"
	serve --proxy "/=h2c${url#http}" --workers 1
	client cancelOnManyConnections
	stop_server
}

test_h2c_can_be_typed_in_any_case_with_spaces_and_a_slash() {
	start_h2c_backend
	address=${backend#*//}
	serve --proxy "/a=H2C://$address" --proxy " /b/ = h2c://$address/ " \
		--proxy "/c=H2c://LocalHost:${address#*:}"
	[ "$(get "$url"/{a,b,c}/dollar)" = '$$$' ]
	stop_server
	refused 'has this backend already' --proxy /=h2c://app:80 --proxy '/= H2C://APP/'
}

test_a_prefix_cannot_mix_h2c_with_other_backends() {
	refused 'all be h2c, or none' --proxy /=h2c://a:1 --proxy /=http://b:1
	refused 'all be h2c, or none' --proxy /=unix:/a --proxy /=H2C://b:1
	refused 'all be https, or none' --proxy /=h2c://a:1 --proxy /=https://b:1
	refused 'with no comma' --proxy /=h2c://a:1,h2c://b:1
}

test_a_wrong_way_to_ask_for_it_is_told_the_right_one() {
	for wrong in h2://a:1 GRPC://a:1 http2://a:1 h2c:a:1 h2c://; do
		refused h2c://HOST:PORT --proxy "/=$wrong"
	done
	refused 'leave the path out' --proxy /=h2c://a:1/path
	refused 'spoken to in HTTP/1.1' --proxy /=h2c://unix:/run/app.sock
	./finloop serve --help | grep h2c://
}

test_a_backend_with_the_wrong_scheme_is_reported_as_that() {
	start_backend
	old=$backend
	start_h2c_backend
	# A worker prints one complaint a second, so each mistake has a server of its own.
	for mistake in "h2c${old#http}" "http${backend#h2c}"; do
		serve --proxy "/=$mistake"
		get -i "$url/x" | grep '^HTTP/1.1 502'
		stop_server
		grep "$mistake: .*is its scheme (http, https or h2c) right" "$tmp/said"
	done
}

test_the_access_log_has_the_version_and_the_size() {
	serve_site --access-log "$tmp/log"
	get2 -A agent -e referer "$url/?a=b"
	stop_server
	grep -E '^127.0.0.1 .*"GET /\?a=b HTTP/2.0" 200 5 "referer" "agent" .*"-"$' "$tmp/log"
}

# start_posting CLIENT [CA] - sets $loader.
start_posting() {
	launch "$tmp/posted" node "$here/http2.js" "$1" "$url" "${@:2}"
	loader=$pid
}

posts() {
	grep -c ^answered "$tmp/posted" || true
}

has_posted_or_ended() {
	[ "$(posts)" -ge "$1" ] || has_ended "$loader"
}

await_posts() {
	eventually has_posted_or_ended $(($(posts) + 100))
}

# No request has failed, and the backend has processed just those that were answered, each once.
nothing_was_lost() {
	wait "$loader" || { grep -v ^answered "$tmp/posted" && false; }
	diff <(sed 's/^answered //' "$tmp/posted" | sort) <(sort "$tmp/processed")
}

test_a_stop_under_load_loses_nothing() {
	serve_h2c_backend --stop-timeout none
	start_posting post
	await_posts
	stop_server
	nothing_was_lost
}

test_reloads_and_replaced_connections_under_load_lose_nothing() {
	make_certs
	serve_h2c_backend --tls-cert "$tmp/server.pem" --max-requests 40
	start_posting postAndReconnect "$tmp/ca.pem"
	for round in 1 2 3; do
		await_posts
		kill -HUP "$server"
		eventually has_said "$round" 'certificates for'
	done
	await_posts
	kill -INT "$loader"
	nothing_was_lost
	stop_server
}

run_tests
