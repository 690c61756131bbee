#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

# Read the example's output until that many workers have started, and add them to $pids.
await_workers() {
	local left=$1 pid event

	while [ "$left" != 0 ]; do
		read -r -t "$WAIT_LIMIT" _ pid event <&"$said"
		echo "$pid $event" >>"$tmp/events"
		[ "$event" = started ] || continue
		pids+=("$pid")
		left=$((left - 1))
	done
}

# Any arguments are a command that runs the example.
start() {
	mkfifo "$tmp/said" "$tmp/errors"
	"$@" examples/workers 127.0.0.1:0 >"$tmp/said" 2>"$tmp/errors" &
	parent=$!
	trap stop_all EXIT
	exec {said}<"$tmp/said" {errors}<"$tmp/errors"
	read -r -t "$WAIT_LIMIT" _ _ where <&"$said"
	pids=()
	await_workers 4
}

# The client gets its end of file only if the parent has closed its copy too.
each_of_them_answers() {
	for _ in {1..12}; do
		timeout "$WAIT_LIMIT" cat <"/dev/tcp/127.0.0.1/${where##*:}"
	done | sort | diff - <(printf 'worker %s\n' "$@" "$@" "$@" | sort)
}

test_the_workers_take_turns() {
	start
	each_of_them_answers "${pids[@]}"
}

test_a_worker_that_dies_is_replaced() {
	start
	kill -KILL "${pids[0]}"
	await_workers 1
	grep "^${pids[0]} died of signal 9" "$tmp/events"
	each_of_them_answers "${pids[@]:1}"
}

test_all_of_the_workers_can_be_replaced_at_once() {
	start
	kill -KILL "${pids[@]}"
	await_workers 4
	each_of_them_answers "${pids[@]:4}"
}

# The kernel refuses a write while its user has more descriptors in transit than it may open.
test_a_worker_whose_channel_has_failed_is_replaced() {
	local unprivileged=()

	[ "$UID" != 0 ] || unprivileged=(setpriv --bounding-set=-all --inh-caps=-all)
	start prlimit --nofile=64 "${unprivileged[@]}"
	trap 'kill -CONT "${pids[@]}" 2>/dev/null || true; stop_all' EXIT
	freeze "${pids[@]}"
	for _ in {1..70}; do
		: <"/dev/tcp/127.0.0.1/${where##*:}"
	done
	timeout "$WAIT_LIMIT" grep -m1 'Too many references' <&"$errors"
	kill -CONT "${pids[@]}"
	trap stop_all EXIT
	await_workers 1
	grep 'exited with 0' "$tmp/events"
}

# Each worker holds the pipe of errors open until it ends.
test_the_workers_end_with_their_parent() {
	start
	kill -KILL "$parent"
	timeout "$WAIT_LIMIT" cat <&"$errors" >"$tmp/last_words"
	[ ! -s "$tmp/last_words" ]
}

test_a_bad_address_is_named() {
	! examples/workers 7000 2>"$tmp/errors" || false
	grep 'workers: 7000: Not an address' "$tmp/errors"
}

run_tests
