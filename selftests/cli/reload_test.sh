#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# reload - and wait for the outcome.
reload() {
	local before

	before=$(grep -c 'certificates for' "$tmp/said" || true)
	kill -HUP "$server"
	eventually has_said $((before + 1)) 'certificates for'
}

# is_trusted_by CA - on enough connections to reach each worker. HTTP/2 would use only one.
is_trusted_by() {
	get --fail-early --cacert "$1" --http1.1 -H 'Connection: close' "$url/tap.sh?[1-12]" >/dev/null
}

# Makes certificates from two authorities, in $tmp/0 and $tmp/1. $tmp/live leads to the first.
make_generations() {
	mkdir "$tmp/0" "$tmp/1"
	tmp=$tmp/0 make_certs
	tmp=$tmp/1 make_certs
	ln -s 0 "$tmp/live"
}

test_certificate_changes_under_load_fail_no_request() {
	make_generations
	serve --workers 2 --tls-cert "$tmp/live/server.pem" --access-log "$tmp/log"
	start_load "$url/tap.sh"
	for round in $(seq "$(rounds 10 2)"); do
		await_requests
		ln -sfn $((round % 2)) "$tmp/live"
		reload
		is_trusted_by "$tmp/live/ca.pem"
	done
	stop_load
	! is_trusted_by "$tmp/$((1 - round % 2))/ca.pem" || false
	stop_server
}

test_a_bad_certificate_is_reported_and_the_old_one_stays() {
	make_certs
	cp "$tmp/server.pem" "$tmp/cert"
	cp "$tmp/server.pem" "$tmp/key"
	serve --tls-cert "$tmp/cert" --tls-key "$tmp/key"
	cp "$tmp/stranger.pem" "$tmp/cert"
	reload
	has_said 1 "keeping the old certificates for clients: --tls-key $tmp/key: "
	head -c 300 "$tmp/server.pem" >"$tmp/cert"
	reload
	has_said 1 "keeping the old .* --tls-cert $tmp/cert: "
	tee "$tmp/cert" <"$tmp/expired.pem" >"$tmp/key"
	reload
	has_said 1 'keeping the old .* has expired'
	rm "$tmp/key"
	reload
	has_said 1 "keeping the old .* --tls-key $tmp/key: No such file"
	is_trusted_by "$tmp/ca.pem"
	stop_server
}

test_an_open_connection_goes_on() {
	make_generations
	start_backend
	serve --tls-cert "$tmp/live/server.pem" --proxy "/=$backend"
	# Newer versions of curl send the head only with the first bytes of the body.
	{
		echo first
		eventually test -e "$tmp/done"
		echo last
	} | get --cacert "$tmp/0/ca.pem" -T - -X POST -H Expect: "$url/digest" >"$tmp/digest" &
	eventually has_metric pool_leased 1
	client=$!
	ln -sfn 1 "$tmp/live"
	reload
	touch "$tmp/done"
	wait "$client"
	grep "$(printf 'first\nlast\n' | md5sum | cut -c-32)" "$tmp/digest"
	stop_server
}

# Opening a FIFO waits for a writer, as opening a file can wait for storage.
test_a_slow_load_holds_up_neither_requests_nor_metrics() {
	make_certs
	cp "$tmp/server.pem" "$tmp/key"
	serve --tls-cert "$tmp/server.pem" --tls-key "$tmp/key"
	rm "$tmp/key"
	mkfifo "$tmp/key"
	kill -HUP "$server"
	exec 3>"$tmp/key"
	is_trusted_by "$tmp/ca.pem"
	has_metric log_failures_total 0
	has_said 0 'certificates for'
	cat "$tmp/server.pem" >&3
	exec 3>&-
	eventually has_said 1 'certificates for'
	stop_server
}

test_the_certificates_for_backends_are_loaded_again_too() {
	make_generations
	listen ./finloop serve --listen 0 --tls-cert "$tmp/1/server.pem" --tls-client-ca "$tmp/1/ca.pem"
	rm "$tmp/said"
	serve --proxy "/=$url" --backend-ca "$tmp/live/ca.pem" --backend-cert "$tmp/live/client.pem"
	[ "$(status "$url/tap.sh")" = 502 ]
	ln -sfn 1 "$tmp/live"
	reload
	eventually get -fo /dev/null "$url/tap.sh"
	stop_server
}

# fetch_with_session OPTION... - as the client of the first authority.
fetch_with_session() {
	printf 'GET /tap.sh HTTP/1.0\r\n\r\n' |
		stdbuf -oL openssl s_client -ign_eof -connect "${url#https://}" \
			-cert "$tmp/0/client.pem" "$@" >"$tmp/fetched" 2>&1 || true
	grep -q '^HTTP/1.1 200' "$tmp/fetched"
}

test_a_session_ends_with_the_trust_in_its_authority() {
	needs openssl stdbuf
	make_generations
	serve --tls-cert "$tmp/0/server.pem" --tls-client-ca "$tmp/live/ca.pem"
	for version in -tls1_2 -tls1_3; do
		ln -sfn 0 "$tmp/live"
		reload
		fetch_with_session "$version" -sess_out "$tmp/session"
		fetch_with_session "$version" -sess_in "$tmp/session"
		grep '^Reused' "$tmp/fetched"
		ln -sfn 1 "$tmp/live"
		reload
		! fetch_with_session "$version" -sess_in "$tmp/session" || false
		grep 'SSL alert number' "$tmp/fetched"
	done
	stop_server
}

# No request comes while the second key is at the path, so only the reload sees it there.
test_every_key_that_was_loaded_stays_private() {
	make_generations
	serve --root "$tmp" --workers 2 --tls-cert "$tmp/live/server.pem"
	ln -sfn 1 "$tmp/live"
	reload
	ln -sfn 0 "$tmp/live"
	mv "$tmp/1/server.pem" "$tmp/moved"
	flags=-k all_give 404 moved{,,,,,} 0/server.pem
	[ "$(status -k "$url/1/ca.pem")" = 200 ]
	stop_server
}

run_tests
