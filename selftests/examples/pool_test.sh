#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

# Its backend hangs up after 200 ms, which fails the request of a thread that is held up for so long.
# Only that is a reason to try again: a crash or a report of a sanitizer ends the test.
finds_stale_connections() {
	examples/blocking >"$tmp/said" 2>"$tmp/errors" || [ $? = 1 ] || exit
	! grep '' "$tmp/errors" || exit 1
	grep -E '[1-9][0-9]* reused, [1-9][0-9]* closed while idle, [0-9]+ found closed, 0 failed' "$tmp/said"
}

test_the_blocking_pool_finds_its_stale_connections_and_needs_no_liburing() {
	eventually finds_stale_connections
	[ "$(grep -ac io_uring_queue_init examples/blocking)" = 0 ]
}

admin() {
	REDISCLI_AUTH='open sesame' redis-cli -s "$tmp/socket" "$@"
}

has_no_client() {
	admin client list >"$tmp/clients" && ! grep ' addr=127' "$tmp/clients"
}

start_redis() {
	launch_until 'eady to accept' "$tmp/log" redis-server --bind 127.0.0.1 --port "$port" \
		--unixsocket "$tmp/socket" --dir "$tmp" --requirepass 'open sesame' --save '' --appendonly yes
	redis=$pid
}

ask() {
	local reply

	echo "$1" >&"${COPROC[1]}"
	read -r reply <&"${COPROC[0]}"
	echo "$1 -> $reply"
	[[ $reply == "$2"* ]]
}

test_redis_connections_survive_its_timeout_a_kill_and_a_restart() {
	needs redis-server redis-cli
	reserve_port
	start_redis
	[ "$(echo PING | REDIS_PASSWORD=wrong examples/redis "127.0.0.1:$port")" = "error: Permission denied" ]

	coproc { REDIS_PASSWORD='open sesame' exec examples/redis "127.0.0.1:$port"; }
	ask 'INCR n' '1 (new connection)'
	ask 'GET n' '1 (reused connection)'
	admin config set timeout 1
	eventually has_no_client
	eventually admin config set timeout 0
	ask 'INCR n' '2 (new connection)'
	[ "$(admin client kill type normal)" = 1 ]
	ask 'INCR n' '3 (new connection)'

	admin shutdown
	wait "$redis"
	ask 'INCR n' 'error: Connection refused'
	start_redis
	ask 'INCR n' '4 (new connection)'
}

run_tests
