#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

serve_site() {
	mkdir -p "$tmp/root/docs/empty" "$tmp/root/a b"
	echo home >"$tmp/root/index.html"
	echo docs >"$tmp/root/docs/index.html"
	echo accent >"$tmp/root/a b/café.TXT"
	echo secret >"$tmp/secret"
	head -c 3000000 /dev/urandom >"$tmp/root/big"
	serve --root "$tmp/root/" "$@"
}

header() {
	get -o /dev/null -D - "${@:2}" | tr -d '\r' | sed -n "s/^$1: //p"
}

test_files_directories_and_their_types_are_served() {
	serve_site
	[ "$(get "$url" "$url/docs/?x" "$url/a%20b/caf%C3%A9.TXT" "$url/a%20b/café.TXT" | xargs)" = "home docs accent accent" ]
	get "$url/big" | cmp "$tmp/root/big"
	[ "$(header Content-Type "$url/a%20b/caf%C3%A9.TXT")" = "text/plain; charset=utf-8" ]
	[ "$(header Content-Type "$url/big")" = application/octet-stream ]
	[ "$(header Content-Length -I "$url/big")" = 3000000 ]
	[ "$(header Location "$url//a%20b?x=1")" = "/a%20b/?x=1" ]
	[ "$(header Allow -d x "$url/big")" = "GET, HEAD" ]
	[ "$(status -X OPTIONS --request-target '*' "$url")" = 200 ]
	all_give 404 absent docs/empty/ big/ big/x
	stop_server
}

test_nothing_outside_the_root_is_served() {
	serve_site
	ln -s ../secret "$tmp/root/up"
	ln -s "$tmp/secret" "$tmp/root/absolute"
	ln -s .. "$tmp/root/parent"
	ln -s ../../../secret "$tmp/root/docs/empty/index.html"
	ln -s ../index.html "$tmp/root/docs/inside"
	mkfifo "$tmp/root/fifo"
	all_give 400 ../secret %2e%2e/secret docs/../../secret index.html%00
	all_give 404 ..%2fsecret "$tmp/secret" up absolute parent/secret docs/empty/ fifo
	[ "$(get "$url/docs/inside")" = home ]
	stop_server
}

test_conditions_and_ranges_work_with_curl() {
	serve_site
	etag=$(header ETag "$url/big")
	[ "$(status -H "If-None-Match: $etag" "$url/big")" = 304 ]
	[ "$(status -H "If-Modified-Since: $(header Last-Modified "$url/big")" "$url/big")" = 304 ]
	[ "$(header Content-Range -r 5-9 "$url/big")" = "bytes 5-9/3000000" ]
	[ "$(header Content-Range -r 3000000- "$url/big")" = "bytes */3000000" ]
	get -r 0-999 "$url/big" >"$tmp/copy"
	get -C - -o "$tmp/copy" "$url/big"
	cmp "$tmp/copy" "$tmp/root/big"
	touch -d '1 hour ago' "$tmp/root/big"
	[ "$(status -r 5-9 -H "If-Range: $etag" "$url/big")" = 200 ]
	truncate -s 5G "$tmp/root/huge"
	echo end >>"$tmp/root/huge"
	[ "$(get -r -4 "$url/huge")" = end ]
	stop_server
}

# While the server is stopped they pile up, so that it gets them all in one iteration.
test_requests_that_share_an_open_each_get_their_own_answer() {
	local paths=(index.html '' big docs absent) fds=() fd

	serve_site --workers 1 --head-timeout none
	for path in "${paths[@]}" "${paths[@]}"; do
		exec {fd}<>"/dev/tcp/127.0.0.1/${url##*:}"
		fds+=("$fd")
	done
	get -o /dev/null "$url"
	freeze "$server"
	for i in "${!fds[@]}"; do
		printf 'GET /%s HTTP/1.0\r\nRange: bytes=%d-\r\n\r\n' "${paths[i % 5]}" $((i / 5)) >&"${fds[i]}"
	done
	kill -CONT "$server"
	for i in "${!fds[@]}"; do
		cat <&"${fds[i]}" >"$tmp/answer$i"
	done
	[ "$(tail -qn1 "$tmp"/answer[0156] | xargs)" = "home home ome ome" ]
	tail -c 3000000 "$tmp/answer2" | cmp "$tmp/root/big"
	tail -c 2999999 "$tmp/answer7" | cmp - "$tmp/root/big" 0 1
	[ "$(head -qn1 "$tmp"/answer[3849] | cut -d' ' -f2 | xargs)" = "301 404 301 404" ]
	stop_server
}

test_wrk_meets_no_error() {
	serve_site --max-requests 50
	load "$url"
	stop_server
}

test_tls_with_client_certificates_and_resumption() {
	make_certs
	serve_site --tls-cert "$tmp/server.pem" --tls-client-ca "$tmp/ca.pem" --max-requests 1
	# After HTTP/2, curl 7.88 sends no close_notify, and its OpenSSL then drops the session.
	get -v --http1.1 --cacert "$tmp/ca.pem" --cert "$tmp/client.pem" "$url/big" "$url/big" 2>"$tmp/trace" |
		cmp <(cat "$tmp/root/big" "$tmp/root/big")
	[ "$(grep -c 'IN.*Request CERT' "$tmp/trace")" = 1 ]
	! get --cacert "$tmp/ca.pem" "$url" || false
	eventually grep "TLS with 127.0.0.1: The peer's certificate is missing" "$tmp/said"
	stop_server
	serve_site --tls-cert "$tmp/server.pem"
	load "$url"
	stop_server
}

run_tests
