#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The ad front end, against PostgreSQL, Redis and two Node servers.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck disable=SC2016 # $$ quotes a string in SQL
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

unset "${!PG@}"
export PGUSER=tester PGDATABASE=postgres PGPASSWORD=$SRANDOM$SRANDOM
# A test that wants the budget to run out sets its own.
export FRONTEND_BUDGET_MS=$((WAIT_LIMIT * 1000))

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT

# Each backend goes by the name of the part that it gives.
PARTS=(bid profile segment views)
declare -A ports pids

# Every backend gets a port, which refuses until it is started. The log is among the creatives.
set_up() {
	[ -e examples/frontend ] || skip "needs the headers of libpq and hiredis"
	needs curl
	for part in "${PARTS[@]}"; do
		reserve_port
		ports[$part]=$port
	done
	mkdir "$tmp/ads"
	log=$tmp/ads/clicks.log
	conninfo="host=127.0.0.1 port=${ports[segment]}"
	arguments=(127.0.0.1:0 "http://127.0.0.1:${ports[profile]}" "http://127.0.0.1:${ports[bid]}"
		"$conninfo" "127.0.0.1:${ports[views]}" "$tmp/ads" "$log")
}

sql() {
	examples/postgres "$conninfo" "$@"
}

start_part() {
	case $1 in
	profile | bid)
		start_backend "${ports[$1]}"
		;;
	segment)
		launch_until 'ready to accept' "$tmp/postgres" \
			./postgres.sh run "$home" -h 127.0.0.1 -p "${ports[$1]}"
		;;
	views)
		launch_until 'eady to accept' "$tmp/redis" \
			redis-server --bind 127.0.0.1 --port "${ports[$1]}" --dir "$tmp" --save ''
		;;
	esac
	pids[$1]=$pid
}

# After SIGTERM, PostgreSQL would wait for its clients to leave.
stop_part() {
	if [ "$1" = segment ]; then kill -INT "${pids[$1]}"; else kill "${pids[$1]}"; fi
	wait "${pids[$1]}" || true
}

start_backends() {
	set_up
	needs node redis-server debian-postgres
	[ -e "$home/data" ] || ./postgres.sh create "$home"
	for part in "${PARTS[@]}"; do
		start_part "$part"
	done
	sql "create table if not exists users as select 'ann' as id, 'cyclists' as segment"
}

start_frontend() {
	listen "$@" examples/frontend "${arguments[@]}"
	metrics=$url/metrics
}

# ad_lacks [PART...] - the answer is 200, with all the other parts. Any other status ends the test.
ad_lacks() {
	local part expected=()

	[ "$(get -o "$tmp/ad" -w '%{http_code}' "$url/ad?user=ann")" = 200 ] || exit
	for part in "${PARTS[@]}"; do
		[[ " $* " == *" $part "* ]] || expected+=("$part")
	done
	[ "$(cut -d: -f1 "$tmp/ad" | sort | xargs)" = "${expected[*]}" ]
}

failures() {
	get "$metrics" | awk '$1 == "frontend_failures_total" { print $2 }'
}

click() {
	status -X POST "$url/click?user=$1&ad=$2"
}

test_an_ad_has_a_line_from_each_backend() {
	start_backends
	start_frontend
	get "$url/ad?user=ann" | sort | diff - <(printf '%s\n' 'bid: GET /ad?user=ann' \
		'profile: GET /ad?user=ann' 'segment: cyclists' 'views: 1')
	get "$url/ad?user=%61nn" | grep -x 'views: 2'
	get "$url/ad?user=bob" | grep -x 'segment: none'
	stop_server
}

test_a_backend_that_is_down_is_counted_and_named() {
	start_backends
	stop_part views
	start_frontend
	ad_lacks views
	[ "$(failures)" = 1 ]
	grep '^frontend: views: .*refused' "$tmp/said"
	stop_server
}

test_a_value_that_is_too_long_is_left_out() {
	start_backends
	sql "insert into users values ('fits', repeat('x', 200)), ('long', repeat('x', 201))"
	start_frontend
	get "$url/ad?user=fits" | grep -xE 'segment: x{200}'
	[ "$(get "$url/ad?user=long" | cut -d: -f1 | sort | xargs)" = 'bid profile views' ]
	stop_server
}

test_each_backend_can_restart_and_only_its_part_is_missing_meanwhile() {
	start_backends
	start_frontend
	ad_lacks
	for part in "${PARTS[@]}"; do
		stop_part "$part"
		eventually ad_lacks "$part"
		start_part "$part"
		eventually ad_lacks
	done
	stop_server
}

is_locked() {
	[ "$(sql "select count(*) from pg_stat_activity where wait_event = 'PgSleep'")" = 1 ]
}

# Queries of the table wait until $locker is killed.
lock_users() {
	examples/postgres "$conninfo" 'do $$ begin lock users; perform pg_sleep(3600); end $$' &
	locker=$!
	eventually is_locked
}

test_late_backends_are_left_out() {
	start_backends
	FRONTEND_BUDGET_MS=200 start_frontend
	eventually ad_lacks
	freeze "${pids[bid]}"
	eventually ad_lacks bid
	freeze "${pids[profile]}" "${pids[views]}"
	lock_users
	ad_lacks "${PARTS[@]}"
	kill -CONT "${pids[profile]}" "${pids[bid]}" "${pids[views]}"
	kill "$locker"
	eventually ad_lacks
	stop_server
}

# A request that takes longer than the budget to arrive has none left for its backend.
slow_request_gets_an_empty_ad() {
	exec 3<>"/dev/tcp/127.0.0.1/${url##*:}"
	printf 'GET /ad?user=ann HTTP/1.0\r\n' >&3
	sleep 0.3
	printf '\r\n' >&3
	grep -i '^content-length: 0' <&3
}

test_the_budget_counts_from_the_first_byte() {
	set_up
	start_part bid
	FRONTEND_BUDGET_MS=200 start_frontend
	eventually ad_lacks profile segment views
	eventually slow_request_gets_an_empty_ad
	stop_server
}

waits_at_least_30_ms() {
	get -o /dev/null -w '%{time_total}\n' "$url/ad?user=ann" | awk '{ exit $1 < 0.03 }'
}

test_the_default_budget_is_not_cut_short() {
	set_up
	start_part bid
	freeze "${pids[bid]}"
	start_frontend env -u FRONTEND_BUDGET_MS
	LC_ALL=C waits_at_least_30_ms
	stop_server
}

# has_blocked_queries COUNT
has_blocked_queries() {
	[ "$(sql "select count(*) from pg_stat_activity where wait_event_type = 'Lock'")" = "$1" ]
}

# has_views COUNT - Redis has seen that many requests, so they have all reached their handler.
has_views() {
	[ "$(redis-cli -h 127.0.0.1 -p "${ports[views]}" get views:ann)" = "$1" ]
}

# hold_requests COUNT - each on a connection of its own, until $locker is killed. Sets $held.
hold_requests() {
	local fd

	needs redis-cli
	lock_users
	held=()
	for _ in $(seq "$1"); do
		exec {fd}<>"/dev/tcp/127.0.0.1/${url##*:}"
		printf 'GET /ad?user=ann HTTP/1.0\r\n\r\n' >&"$fd"
		held+=("$fd")
	done
	eventually has_views "$1"
}

held_requests_are_answered() {
	kill "$locker"
	for fd in "${held[@]}"; do
		timeout "$WAIT_LIMIT" grep -x 'segment: cyclists' <&"$fd"
	done
}

test_the_loops_share_eight_connections_to_postgres() {
	start_backends
	start_frontend
	hold_requests 24
	eventually has_blocked_queries 8
	eventually has_metric 'pool_pending{pool="postgres"' 16
	has_blocked_queries 8
	held_requests_are_answered
	stop_server
}

is_refused() {
	get "$metrics" >/dev/null 2>&1 || [ $? != 7 ] || return 0
	false
}

test_a_stop_answers_the_requests_in_progress() {
	start_backends
	reserve_port
	arguments[0]=127.0.0.1:$port
	start_frontend
	hold_requests 4
	[ "$(click ann shoes)" = 204 ]
	kill -TERM "$server"
	eventually is_refused
	held_requests_are_answered
	wait "$server"
	grep ' ann shoes$' "$log"
}

test_it_runs_a_loop_on_each_core_and_sigint_stops_it_too() {
	set_up
	start_frontend
	[ "$(cat "/proc/$server"/task/*/comm | grep -cx finloop-loop)" = "$(nproc)" ]
	kill -INT "$server"
	wait "$server"
}

test_bad_ids_get_400_and_reach_neither_a_backend_nor_the_log() {
	set_up
	start_frontend
	for id in '' a%20b a%0d%0ab a%00b "a'--" a%26b=c %3Cb%3E %zz "$(printf 'a%.0s' {1..65})"; do
		[ "$(status "$url/ad?user=$id")" = 400 ]
		[ "$(click "$id" shoes)" = 400 ]
		[ "$(click ann "$id")" = 400 ]
	done
	get "$url/ad" | grep '^user must be 1 to 64 letters'
	[ "$(failures)" = 0 ]
	[ ! -s "$log" ]
	[ "$(status "$url/ad?user=$(printf 'a%.0s' {1..64})")" = 200 ]
	[ "$(failures)" = 4 ]
	stop_server
}

test_creatives_are_served_and_the_log_among_them_is_not() {
	set_up
	echo '<svg/>' >"$tmp/ads/shoes.svg"
	start_frontend
	get "$url/creatives/shoes.svg" | cmp - "$tmp/ads/shoes.svg"
	[ "$(click ann shoes)" = 204 ]
	ln "$log" "$tmp/ads/link"
	all_give 404 creatives/{clicks.log,link,absent}
	stop_server
}

test_the_log_is_not_served_after_it_has_been_renamed() {
	set_up
	start_frontend
	mv "$log" "$tmp/ads/old.txt"
	[ "$(click ann shoes)" = 204 ]
	all_give 404 creatives/old.txt
	stop_server
}

test_the_api_is_passed_to_the_profile_backend() {
	set_up
	start_part profile
	start_frontend
	get -X PUT "$url/api/users?id=ann" | grep -xF 'PUT /api/users?id=ann'
	stop_part profile
	[ "$(status "$url/api/users")" = 502 ]
	grep '^frontend: route: ' "$tmp/said"
	stop_server
}

test_acknowledged_clicks_are_in_the_log_after_a_kill() {
	set_up
	start_frontend
	get -Z -X POST -H 'Connection: close' -w '%{http_code}\n' "$url/click?user=ann&ad=[1-40]" |
		grep -cx 204 | grep -x 40
	kill -KILL "$server"
	wait "$server" || true
	sed -E 's/^[0-9]+ //' "$log" | sort -k2n | diff - <(seq -f 'ann %g' 40)
}

test_a_click_that_does_not_fit_in_the_log_is_not_acknowledged() {
	set_up
	needs prlimit
	truncate -s 1M "$log"
	start_frontend prlimit --fsize=$((1 << 20))
	[ "$(click ann shoes)" = 503 ]
	grep "frontend: $log: File too large" "$tmp/said"
	[ "$(failures)" = 1 ]
	: >"$log"
	[ "$(click ann hats)" = 204 ]
	[ "$(cut -d' ' -f2- "$log")" = 'ann hats' ]
	stop_server
}

# fails_with WORDS INDEX VALUE - with that value in place of one argument.
fails_with() {
	local changed=("${arguments[@]}") code=0

	changed[$2]=$3
	timeout "$WAIT_LIMIT" examples/frontend "${changed[@]}" 2>"$tmp/errors" || code=$?
	cat "$tmp/errors"
	[[ $code == [12] ]]
	grep -qF -- "$1" "$tmp/errors"
	! grep Sanitizer "$tmp/errors" || false
}

test_errors_name_their_cause() {
	set_up
	fails_with 'usage: frontend' 7 extra
	FRONTEND_BUDGET_MS=soon fails_with FRONTEND_BUDGET_MS 0 127.0.0.1:0
	fails_with '8080: Not an address' 0 8080
	fails_with 'frontend: profiles: ' 1 profiles
	fails_with 'frontend: bids: ' 2 bids
	fails_with 'PostgreSQL: invalid connection option "hots"' 3 hots=db
	fails_with 'Redis: a URI must begin with redis://' 4 http://127.0.0.1
	fails_with "$tmp/absent: No such file" 5 "$tmp/absent"
	fails_with "$tmp/absent/log: No such file" 6 "$tmp/absent/log"
}

run_tests
