#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

test_help_and_version() {
	./finloop --version | grep -E '^finloop [0-9]+\.[0-9]+\.[0-9]+$'
	./finloop --help | grep doctor
	./finloop serve --help | grep -- '--listen ADDR:PORT .*(127.0.0.1:8080)'
	./finloop doctor -h | grep -- --json
	! ./finloop sever 2>"$tmp/errors" || false
	grep 'use serve, run or doctor' "$tmp/errors"
}

test_a_mistake_names_its_flag_and_the_cure() {
	make_certs
	refused 'see finloop serve --help' --lisen 1
	refused '--root needs a value: write --root DIR' --root --workers 1
	refused '--listen ":": give an address' --listen :
	refused '--trusted-proxy "10.0.0.0/33": give an address or a block' --trusted-proxy 10.0.0.0/33
	refused '--idle-timeout "1m30": give a time' --idle-timeout 1m30
	refused '--max-connections 1 leaves a worker with none' --max-connections 1 --workers 2
	refused '--workers "0": give a whole number' --workers=0
	refused '--workers 2000: give at most 1024' --workers 2000
	refused '--idle-timeout "-5s": give a time' --idle-timeout -5s
	refused '--idle-timeout "nan": give a time' --idle-timeout nan
	refused '--max-body "1x": give a size' --max-body 1x
	refused '--preserve-host takes no value' --preserve-host=no
	refused '--root is given twice' --root . --root ..
	refused 'give PREFIX=URL' --proxy /a=127.0.0.1:1
	refused 'leave the path out' --proxy /a=http://127.0.0.1:1/b
	refused 'has this backend already' --proxy /a=http://127.0.0.1:1 --proxy a/=HTTP://127.0.0.1:1/
	refused 'must all be https, or none' --proxy /a=https://127.0.0.1:1 --proxy /a=http://127.0.0.1:2
	refused 'must all be https, or none' --proxy "/a=unix:$tmp/a" --proxy /a=https://127.0.0.1:2
	refused 'repeat --proxy with the same prefix' --proxy /a=http://127.0.0.1:1,http://127.0.0.1:2
	refused 'write a Unix socket as PREFIX=unix:PATH' --proxy "/a=http://unix:$tmp/a"
	refused "give the socket's path" --proxy /a=unix:
	refused "give the socket's path" --proxy "/a=unix:$tmp/$(printf '%0200d' 0)"
	refused "--root $tmp/absent: No such file" --root "$tmp/absent"
	refused "--access-log $tmp: Is a directory" --access-log "$tmp"
	refused 'add --tls-cert FILE' --tls-key "$tmp/server.pem"
	refused 'add --tls-key FILE' --tls-cert "$tmp/ca.pem"
	refused "--tls-key $tmp/client.pem: " --tls-cert "$tmp/server.pem" --tls-key "$tmp/client.pem"
	refused "--backend-ca $tmp/absent: No such" --proxy /=https://127.0.0.1:1 --backend-ca "$tmp/absent"
	refused 'which no backend speaks' --backend-insecure
	FINLOOP_ENGINE=kqueue refused FINLOOP_ENGINE
}

test_it_says_how_it_runs_and_takes_values_as_typed() {
	serve --Idle-Timeout ' 1.5 MIN ' --max-body '1 kb' --max-requests ' 3 '
	grep -E "with $(nproc) workers?, engine ${FINLOOP_ENGINE:-[a-z]+}, watcher (poll|finwatch)" "$tmp/said"
	get -I "$url/tap.sh" | grep 'Keep-Alive: timeout=90, max=2'
	[ "$(head -c 1025 /dev/zero | status --data-binary @- "$url")" = 413 ]
	stop_server
}

test_a_second_server_cannot_share_the_port() {
	serve --workers 2
	refused 'Address already in use: stop what listens there' --listen "${url#*//}" --workers 2
	refused "--metrics ${url#*//}: Address already in use" --metrics "${url#*//}"
	stop_server
}

# under_limit MIB COMMAND...
under_limit() {
	ulimit -v $(($1 << 10))
	exec "${@:2}"
}

connection_limit() {
	sed -n 's/.*up to \([0-9]*\) connections/\1/p' "$tmp/said"
}

# serves_from_the_least_limit_up PATH FLAG... - the least is the one that the refusal names.
serves_from_the_least_limit_up() {
	local command=(./finloop serve --listen 127.0.0.1:0 "${@:2}") least at_once

	! (under_limit 30 timeout "$WAIT_LIMIT" "${command[@]}") 2>"$tmp/errors" || false
	least=$(sed -n 's/.*ulimit -v is 30 MiB, and .* needs \([0-9]*\) MiB.*/\1/p' "$tmp/errors")
	[ "$least" -le 128 ]
	for mib in "$least" 160 224; do
		listen under_limit "$mib" "${command[@]}"
		# A client beyond a worker's limit would evict one that is slow to send its request.
		at_once=$(($(connection_limit) / 2))
		get -kfZ --parallel-immediate --parallel-max "$at_once" -o /dev/null "$url/$1?[1-20]"
		stop_server
	done
}

test_under_a_limit_on_address_space_it_serves_or_says_what_it_needs() {
	needs curl
	! grep -qE '__[at]san_init' finloop || skip "a sanitizer needs terabytes of address space"
	make_certs
	start_backend
	serves_from_the_least_limit_up tap.sh --workers 2
	serves_from_the_least_limit_up '' --workers 2 --proxy "/=${backend/127.0.0.1/localhost}"
	serves_from_the_least_limit_up tap.sh --workers 2 --tls-cert "$tmp/server.pem" \
		--tls-key "$tmp/server.pem"
	# This has room for one worker, so by default there is only one.
	listen under_limit 52 ./finloop serve --listen 127.0.0.1:0
	get -f "$url/tap.sh" | cmp tap.sh
	[ "$(connection_limit)" -lt 200 ]
	stop_server
}

test_it_can_listen_on_a_unix_socket() {
	needs curl
	listen ./finloop serve --listen "unix:$tmp/socket"
	get --unix-socket "$tmp/socket" http://localhost/tap.sh | cmp tap.sh
	stop_server
	[ ! -e "$tmp/socket" ]
}

test_sigterm_closes_idle_connections_and_finishes_requests() {
	start_backend
	serve --proxy "/=$backend" --head-timeout none --idle-timeout none
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}" 4<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'GET / HTTP/1.1\r\nHost: a\r\n\r\n' >&3
	grep -m1 ^via <&3
	printf 'POST /digest HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n' >&4
	eventually has_metric pool_leased 1
	kill "$server"
	timeout "$WAIT_LIMIT" cat <&3
	printf '0\r\n\r\n' >&4
	grep -a "$(md5sum </dev/null | cut -c-32)" <&4
	exec 3>&- 4>&-
	wait "$server"

	serve --proxy "/=$backend" --stop-timeout 50ms
	get "$url/hang" &
	eventually has_metric pool_leased 1
	kill "$server"
	! wait "$server" || false
	grep -- '--stop-timeout has passed' "$tmp/said"
}

test_sighup_and_sigusr1_end_nothing_and_reopen_any_log() {
	serve
	kill -HUP "$server"
	kill -USR1 "$server"
	get "$url/tap.sh" | cmp tap.sh
	stop_server
	serve --access-log "$tmp/log"
	rm "$tmp/log"
	kill -USR1 "$server"
	eventually test -e "$tmp/log"
	stop_server
}

# In a network of its own, since it listens on every interface.
test_a_port_after_a_colon_is_every_interface_and_a_time_can_be_a_sum() {
	unshare -rn true 2>/dev/null || skip "needs a network namespace"
	listen unshare -rn ./finloop serve --listen :8080
	[[ $url =~ ^http://(\[::\]|0\.0\.0\.0):8080$ ]]
	stop_server
	serve --idle-timeout 1m30s
	get -I "$url/tap.sh" | grep 'Keep-Alive: timeout=90,'
	stop_server
}

test_promtool_accepts_the_metrics_and_limits_are_shared() {
	needs promtool
	start_backend
	serve --proxy "/=$backend" --workers 3 --pool-max 100 --pool-max-per-backend 7
	for _ in {1..5}; do get -o /dev/null "$url"; done
	get "$metrics" | promtool check metrics
	has_metric 'pool_max{' 100
	eventually has_metric 'http_responses_total{code="2xx"}' 5
	load "$url"
	[ "$(metric pool_route_max)" -le 7 ]
	stop_server
}

test_the_log_escapes_what_clients_send_and_can_be_rotated() {
	serve --access-log "$tmp/log" --workers 1
	get -o /dev/null -A $'a"b\\c\t\xff' -e here "$url/%0a\"x"
	eventually test -s "$tmp/log"
	mv "$tmp/log" "$tmp/old"
	kill -HUP "$server"
	eventually test -e "$tmp/log"
	[ "$(status -H 'Bad Name: x' "$url")" = 400 ]
	stop_server
	grep -F '] "GET /%0a\x22x HTTP/1.1" 404 14 "here" "a\x22b\x5cc\x09\xff" 0.' "$tmp/old"
	grep -E '^127.0.0.1 - - \[.*\] "-" 400 16 "-" "-" [0-9.]+ "The peer sent malformed' "$tmp/log"
}

test_the_log_can_share_the_output_with_complaints() {
	needs curl
	start_backend
	listen bash -c "exec ./finloop serve --listen 0 --access-log - --proxy /=$backend \
		1<>'$tmp/said' 2>&1"
	[ "$(status "$url/drop")" = 502 ]
	stop_server
	grep '^127.0.0.1 .*GET /drop' "$tmp/said"
	grep '^finloop: .*while waiting for the response' "$tmp/said"
}

run_tests
