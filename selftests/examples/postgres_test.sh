#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The example for libpq, against Debian's PostgreSQL. The adapter's own tests are in adapters/.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck disable=SC2016 # $1 is a statement's parameter
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

unset "${!PG@}"
export PGUSER=tester PGDATABASE=postgres PGPASSWORD=$SRANDOM$SRANDOM

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT

is_ready() {
	grep -qs '^ready' "$home/data/postmaster.pid"
}

tear_down() {
	kill -INT "$server"
	wait "$server"
	server=
	stop_all
}

# start_postgres [FLAG...]
start_postgres() {
	[ -e examples/postgres ] || skip "needs libpq's headers"
	command -v debian-postgres >/dev/null || skip "needs debian-postgres, from scripts/fetch.sh"
	[ -e "$home/data" ] || ./postgres.sh create "$home"
	reserve_port
	./postgres.sh run "$home" -h 127.0.0.1 -p "$port" "$@" &
	server=$!
	trap tear_down EXIT
	eventually is_ready
	conninfo="host=127.0.0.1 port=$port"
}

# fails_with WORDS CONNINFO STATEMENT
fails_with() {
	! examples/postgres "${@:2}" 2>"$tmp/said" || false
	grep -F "$1" "$tmp/said"
}

test_it_prints_rows_and_passes_parameters_as_data() {
	start_postgres
	examples/postgres "$conninfo" 'select n, $1::text from generate_series(1, $2) n' "it's" 2 |
		diff - <(printf '%s\n' "1|it's" "2|it's")
}

test_errors_name_their_cause() {
	start_postgres
	fails_with 'division by zero' "$conninfo" 'select 1 / 0'
	fails_with 'password authentication failed' "$conninfo password=wrong" 'select 1'
	fails_with 'may have run' "$conninfo" 'select pg_terminate_backend(pg_backend_pid())'
	fails_with 'invalid connection option "hots"' hots=db 'select 1'
}

test_over_tls_the_certificate_is_checked_against_the_name_of_the_host() {
	local tls="sslmode=verify-full sslrootcert=$home/cert"

	needs openssl
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
		-keyout "$home/key" -out "$home/cert"
	[ "$(id -u)" != 0 ] || chown nobody "$home/key"
	start_postgres -c ssl=on -c ssl_cert_file="$home/cert" -c ssl_key_file="$home/key"
	for hosts in localhost 127.0.0.1,localhost; do
		examples/postgres "host=$hosts port=$port $tls" 'select repeat($1, 100000)' x |
			wc -c | grep -x 100001
	done
	fails_with 'does not match host name' "$conninfo $tls" 'select 1'
}

run_tests
