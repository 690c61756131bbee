#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The example that pools libpq's connections, against Debian's PostgreSQL.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

HOST=127.0.0.1
# These are the states in /proc/net/tcp.
ESTABLISHED=01
CLOSE_WAIT=08

unset "${!PG@}"
export PGUSER=tester PGDATABASE=postgres PGPASSWORD=$SRANDOM$SRANDOM

# PostgreSQL refuses to run as root.
as_owner=(setpriv --pdeathsig QUIT)
[ "$(id -u)" != 0 ] || as_owner+=(--reuid nobody --regid nogroup --clear-groups)

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT

# The server is copied if the user nobody has no way into the directory that it came in.
create_cluster() {
	local package

	package=$(realpath "$(dirname "$(command -v debian-postgres)")/..")
	echo "$PGPASSWORD" >"$home/password"
	if "${as_owner[@]}" test -x "$package/bin/debian-postgres"; then
		ln -s "$package" "$home/server"
	else
		cp -r "$package" "$home/server"
	fi
	[ "$(id -u)" != 0 ] || chown -hR nobody "$home"
	env -C "$home" "${as_owner[@]}" server/bin/debian-postgres initdb --no-sync --no-locale \
		--auth scram-sha-256 --username "$PGUSER" --pwfile password data
}

is_ready() {
	grep -qs '^ready' "$home/data/postmaster.pid"
}

start_postgres() {
	env -C "$home" "${as_owner[@]}" server/bin/debian-postgres postgres -D data -F -h "$HOST" \
		-p "$port" -k "$home" -c shared_buffers=1MB &
	server=$!
	eventually is_ready
}

stop_postgres() {
	kill -INT "$server"
	wait "$server"
	server=
}

tear_down() {
	tail -n 40 "$tmp/out" || true
	[ -z "${server:-}" ] || stop_postgres
	stop_all
}

set_up() {
	[ -e examples/postgres ] || skip "needs libpq's headers"
	command -v debian-postgres >/dev/null || skip "needs debian-postgres, from scripts/fetch.sh"
	[ -e "$home/data" ] || create_cluster
	reserve_port
	trap tear_down EXIT
	socket=unix:$home/.s.PGSQL.$port
	start_postgres
}

# Run the example, with its input on descriptor 3.
start_client() {
	mkfifo "$tmp/in"
	PGAPPNAME=pooled examples/postgres "$HOST:$port" >"$tmp/out" 2>&1 <"$tmp/in" &
	client=$!
	exec 3>"$tmp/in"
}

# The example fails if any query has, and under ASan if it has leaked.
end_client() {
	exec 3>&-
	wait "$client"
}

# Another run of the example administers the server, through the Unix socket.
admin() {
	examples/postgres "$socket" <<<"$1"
}

# has_printed COUNT PATTERN
has_printed() {
	[ "$(grep -c "$2" "$tmp/out")" = "$1" ]
}

# has_sockets COUNT STATE - whether that many connections to the server are in the state.
has_sockets() {
	[ "$(grep -cE ": [0-9A-F:]+ 0100007F:$(printf %04X "$port") $2 " /proc/net/tcp)" = "$1" ]
}

# Each of four queries waits until all have begun, so they need four connections.
send_four() {
	local meet="perform nextval('met'); while (select last_value % 4 from met) <> 0"

	for _ in 1 2 3 4; do
		echo "do \$\$ begin $meet loop perform pg_sleep(0.002); end loop; end \$\$; ${1:-} &"
	done >&3
	sent=$((sent + 4))
}

await_four() {
	eventually has_printed "$sent" '^[0-9]*: DO '
	eventually is_all_idle
}

is_all_idle() {
	echo >&3
	[[ $(tail -n 1 "$tmp/out") == 'pool: 0 leased'* ]]
}

# start_with_four [STATEMENT]
start_with_four() {
	set_up
	admin 'drop sequence if exists met; create sequence met'
	start_client
	sent=0
	send_four "${1:-}"
	await_four
}

# survives COMMAND [STATEMENT] - one of these has the server end four idle connections, twice.
survives() {
	# The pool closes its ends without being asked for a connection.
	start_with_four "${2:-}"
	"$1"
	eventually has_sockets 0 "($ESTABLISHED|$CLOSE_WAIT)"
	send_four "${2:-}"
	await_four

	# The closes and the next queries both arrive while the loop is not running.
	freeze "$client"
	"$1"
	eventually has_sockets 0 "$ESTABLISHED"
	send_four
	kill -CONT "$client"
	await_four
	eventually has_sockets 4 "$ESTABLISHED"
	eventually has_sockets 0 "$CLOSE_WAIT"
	end_client
	tail -n 1 "$tmp/out" | grep '4 idle, 12 opened, 0 reused'
}

terminate_backends() {
	admin "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'pooled'"
}

restart_postgres() {
	stop_postgres
	start_postgres 3>&-
}

test_it_survives_pg_terminate_backend() {
	survives terminate_backends
}

test_it_survives_a_restart() {
	survives restart_postgres
}

test_it_survives_idle_session_timeout() {
	survives true 'set idle_session_timeout = 200'
}

test_a_notification_leaves_idle_connections_in_the_pool() {
	start_with_four 'listen news'
	for word in first second; do
		admin "notify news, '$word'"
		eventually has_printed 4 "^notification on news: $word"
	done
	send_four
	await_four
	end_client
	tail -n 1 "$tmp/out" | grep '4 idle, 4 opened, 4 reused, 0 closed'
}

is_waiting_for_a_lock() {
	admin 'select count(*) from pg_locks where not granted' | grep -x '1: 1'
}

# A backend drops its temporary table between its goodbye and its close, and a lock holds that up.
test_a_goodbye_evicts_a_connection_before_its_close_arrives() {
	local table

	set_up
	start_client
	echo "create temp table t (); select pg_my_temp_schema()::regnamespace || '.t'" >&3
	eventually has_printed 1 '^1: SELECT'
	table=$(sed -n 's/^1: \(pg_temp.*\)/\1/p' "$tmp/out")
	admin "begin; lock $table; select pg_terminate_backend(pid) from pg_stat_activity \
		where application_name = 'pooled'; select pg_sleep($WAIT_LIMIT); end" 3>&- &
	eventually has_printed 1 '^FATAL: .*terminating connection'
	eventually has_sockets 0 "$ESTABLISHED"
	eventually is_waiting_for_a_lock
	echo 'select 1' >&3
	end_client
	has_printed 1 '^2: SELECT 1 (new connection'
}

# Having found no standby, libpq closes its socket and starts again with a new one.
test_libpq_may_change_its_socket_while_it_connects() {
	set_up
	echo 'select 6 * 7' | PGTARGETSESSIONATTRS=prefer-standby examples/postgres "$HOST:$port" |
		grep -x '1: 42'
}

test_a_target_that_is_down_fails_no_query_while_another_is_up() {
	set_up
	printf 'select %s &\n' {1..20} | examples/postgres "unix:$tmp/.s.PGSQL.1,$HOST:$port" >"$tmp/out"
	has_printed 20 "SELECT 1 (.* connection to $HOST:$port)"
}

test_errors_name_their_cause_and_later_lines_still_run() {
	set_up
	start_client
	printf '%s\n' 'select 1 / 0' begin 'copy (select 1) to stdout' \
		'select pg_terminate_backend(pg_backend_pid())' >&3
	printf "select 'last'" >&3
	! end_client || false
	has_printed 1 '^1: error: .*division by zero'
	has_printed 1 '^2: error: a transaction must end'
	has_printed 1 '^3: error: .*COPY'
	has_printed 1 '^4: error: '
	has_printed 1 '^5: last$'
	[[ $(PGPASSWORD=wrong admin 'select 1' 2>&1) == *'password authentication failed'* ]]
}

run_tests
