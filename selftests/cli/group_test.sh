#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# Sets $first and $second, and $second_pid.
start_two() {
	start_backend
	first=$backend
	start_backend
	second=$backend second_pid=$pid
}

# hosts_seen CURL-ARGUMENT... - the different Host headers that twenty requests arrive with.
hosts_seen() {
	get "$@" "$url/api?[1-20]" | sed -n 's/^host: //p' | sort -u | xargs
}

test_each_member_gets_the_whole_path_and_its_own_host() {
	start_two
	serve --proxy "/api=$first" --proxy "api/=$second" --workers 1
	grep -F "/api -> $first, $second" "$tmp/said"
	[ "$(hosts_seen)" = "$(printf '%s\n' "${first#*//}" "${second#*//}" | sort | xargs)" ]
	[ "$(get "$url/api/a?[1-4]" | grep -c '^GET /api/a?')" = 4 ]
	stop_server
	serve --proxy "/api=$first" --proxy "/api=$second" --preserve-host
	[ "$(hosts_seen -H 'Host: front')" = front ]
	stop_server
}

test_a_redirect_to_any_member_is_rewritten() {
	start_two
	serve --proxy "/=$first" --proxy "/=$second"
	for member in "$first" "$second"; do
		[ "$(get -w '%{redirect_url}' -H "X-To: $member/a" "$url/redirect")" = "$url/a" ]
	done
	stop_server
}

test_a_unix_socket_is_a_backend_alone_or_in_a_group() {
	start_backend "$tmp/app.sock"
	start_backend
	serve --proxy "/=unix:$tmp/app.sock" --proxy "/api= UNIX://$tmp/app.sock" --proxy "/api=$backend" \
		--proxy "/absent=unix:$tmp/absent" --workers 1
	get "$url/a" | grep -x 'host: localhost'
	[ "$(get -w '%{redirect_url}' -H 'X-To: http://localhost/a' "$url/redirect")" = "$url/a" ]
	[ "$(hosts_seen)" = "${backend#*//} localhost" ]
	[ "$(status "$url/absent")" = 502 ]
	grep -F "unix:$tmp/absent: No such file" "$tmp/said"
	stop_server
}

test_https_members_are_verified_by_their_own_names() {
	make_certs
	mkdir "$tmp/site"
	echo ok >"$tmp/site/file"
	members=()
	for host in 127.0.0.3 127.0.0.1 127.0.0.2; do
		listen "$here/finloop" serve --listen "$host:0" --tls-cert "$tmp/server.pem" --root "$tmp/site" \
			--workers 1
		members+=(--proxy "/=$url")
	done
	serve "${members[@]}" --backend-ca "$tmp/ca.pem" --workers 1
	[ "$(get "$url/file?[1-20]" | grep -cx ok)" = 20 ]
	has_metric pool_failing 1
	stop_server
}

has_failing_member() {
	status -d x "$url/api" >/dev/null
	has_metric pool_failing "$1"
}

test_a_member_that_accepts_and_hangs_is_left_out_until_it_answers() {
	start_two
	serve --proxy "/api=$first" --proxy "/api=$second" --backend-timeout 300ms --workers 1
	freeze "$second_pid"
	eventually has_failing_member 1
	kill -CONT "$second_pid"
	eventually has_failing_member 0
	stop_server
}

run_tests
