#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh

test_the_blocking_pool_finds_its_stale_connections_and_needs_no_liburing() {
	examples/blocking | tee "$tmp/out"
	grep -E '[1-9][0-9]* reused, [1-9][0-9]* closed while idle, [0-9]+ found closed, 0 failed' "$tmp/out"
	[ "$(grep -ac io_uring_queue_init examples/blocking)" = 0 ]
}

admin() {
	REDISCLI_AUTH='open sesame' redis-cli -s "$tmp/socket" "$@"
}

eventually() {
	for _ in {1..200}; do
		! "$@" || return 0
		sleep 0.1
	done
	false
}

is_ours() {
	[ "$(admin info server 2>/dev/null | grep -c "^process_id:$redis")" = 1 ]
}

has_clients() {
	[ "$(admin client list | grep -c ' addr=127')" = "$1" ]
}

# Administered through a Unix socket of our own, so that we never talk to another's server.
start_redis() {
	redis-server --bind 127.0.0.1 --port "$port" --unixsocket "$tmp/socket" --dir "$tmp" \
		--requirepass 'open sesame' --timeout 1 --save '' --appendonly yes >>"$tmp/log" &
	redis=$!
	trap 'kill $redis 2>/dev/null || true' EXIT
	eventually is_ours
}

ask() {
	local reply

	echo "$1" >&"${COPROC[1]}"
	read -r reply <&"${COPROC[0]}"
	echo "$1 -> $reply"
	[[ $reply == "$2"* ]]
}

pick_port() {
	coproc { exec examples/echo 127.0.0.1:0; }
	read -r _ _ port _ <&"${COPROC[0]}"
	port=${port##*:}
	kill "$COPROC_PID"
	wait || true
}

test_redis_connections_survive_its_timeout_a_kill_and_a_restart() {
	command -v redis-server >/dev/null || skip "needs redis-server"
	pick_port
	start_redis
	[ "$(echo PING | REDIS_PASSWORD=wrong examples/redis "127.0.0.1:$port")" = "error: Permission denied" ]

	coproc { REDIS_PASSWORD='open sesame' exec examples/redis "127.0.0.1:$port"; }
	ask 'INCR n' '1 (new connection)'
	ask 'GET n' '1 (reused connection)'
	eventually has_clients 0
	ask 'INCR n' '2 (new connection)'
	[ "$(admin client kill type normal)" = 1 ]
	ask 'INCR n' '3 (new connection)'

	admin shutdown
	wait "$redis"
	ask 'INCR n' 'error: Connection refused'
	start_redis
	eventually admin get n
	ask 'INCR n' '4 (new connection)'
}

run_tests
