#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A gRPC client and a gRPC server talk through the proxy.
# shellcheck disable=SC2317,SC2119 # run_tests finds the functions; some arguments are optional
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=peers.sh
. ./peers.sh

# Debian's grpc is for Debian's Python, which another may come before in PATH.
PYTHON=/usr/bin/python3

# start_grpc_server [PEM] - sets $port.
start_grpc_server() {
	needs "$PYTHON"
	launch_until '^[0-9]\+$' "$tmp/backend" "$PYTHON" "$here/grpc_peers.py" server "$@"
	! grep -q "No module named 'grpc'" "$tmp/backend" || skip "needs python3-grpcio"
	port=$(grep -x '[0-9]\+' "$tmp/backend") || { cat "$tmp/backend" && false; }
}

# client NAME [CA] - see grpc_peers.py.
client() {
	timeout "$WAIT_LIMIT" "$PYTHON" "$here/grpc_peers.py" "$1" "${url#*//}" "${@:2}"
}

# through_the_proxy CLIENT
through_the_proxy() {
	start_grpc_server
	serve --proxy "/=h2c://127.0.0.1:$port" --workers 1
	client "$1"
	stop_server
}

test_a_unary_call_passes_with_its_metadata() {
	through_the_proxy unary
}

test_a_large_message_passes_both_ways() {
	through_the_proxy large
}

test_either_side_can_stream() {
	through_the_proxy streams
}

test_both_sides_can_stream_in_turns() {
	through_the_proxy conversation
}

test_an_error_keeps_its_status_and_its_message() {
	through_the_proxy errors
}

test_an_error_reaches_a_client_that_is_still_streaming() {
	through_the_proxy early_error
}

test_a_deadline_reaches_the_server_and_ends_only_its_call() {
	through_the_proxy deadline
}

test_a_cancel_reaches_the_server() {
	through_the_proxy cancel
}

test_both_sides_can_have_tls() {
	make_certs
	start_grpc_server "$tmp/server.pem"
	serve --proxy "/=https://127.0.0.1:$port" --backend-ca "$tmp/ca.pem" --tls-cert "$tmp/server.pem"
	client conversation "$tmp/ca.pem"
	stop_server
}

test_a_server_that_is_down_is_unavailable() {
	start_grpc_server
	reserve_port
	serve --proxy "/=h2c://127.0.0.1:$port"
	client unavailable
	has_metric 'http_responses_total{code="5xx"}' 1
	stop_server
}

run_tests
