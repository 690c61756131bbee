# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For tests written in shell. Each function named test_* is one, and fails with its first command
# that does. It runs in a subshell, with an empty directory of its own in $tmp.

# Seconds after which a wait has hung. No test that passes comes near it, however busy the machine.
WAIT_LIMIT=100

skip() {
	echo "$*" >"$tmp.skip"
	exit 0
}

# needs PROGRAM... - or else skip the test.
needs() {
	local program

	for program; do
		command -v "$program" >/dev/null || skip "needs $program"
	done
}

# rounds COUNT [LEAST] - print how many of them this run does.
rounds() {
	local count=$(($1 / ${FINLOOP_TEST_DIVISOR:-1})) least=${2:-1}

	echo $((count > least ? count : least))
}

# eventually COMMAND... - repeat it until it succeeds, for what no event tells of. It is run as a
# condition, so only the last status of a function counts.
eventually() {
	local give_up_at=$((SECONDS + WAIT_LIMIT)) pause_ms=2

	until "$@"; do
		if ((SECONDS > give_up_at)); then
			echo "gave up waiting for: $*" >&2
			return 1
		fi
		sleep "${pause_ms}e-3"
		pause_ms=$((pause_ms < 100 ? pause_ms * 3 / 2 : pause_ms))
	done
}

run_tests() {
	local tests name number=0 status failed=0 root

	root=$(mktemp -d) || exit
	# A test that handles the signal would otherwise be followed by the next.
	trap 'rm -rf "$root"; exit 130' INT TERM
	mapfile -t tests < <(compgen -A function test_)
	printf 'TAP version 13\n1..%d\n' ${#tests[@]}
	for name in "${tests[@]}"; do
		tmp=$root/$name
		mkdir "$tmp"
		(
			set -eEo pipefail
			trap 'echo "line $LINENO: $BASH_COMMAND" >&2' ERR
			"$name"
		) >"$tmp.log" 2>&1
		status=$?
		if [ $status != 0 ]; then
			sed 's/^/# /' "$tmp.log"
			echo "not ok $((++number)) ${name#test_}"
			failed=1
		elif [ -e "$tmp.skip" ]; then
			echo "ok $((++number)) ${name#test_} # SKIP $(cat "$tmp.skip")"
		else
			echo "ok $((++number)) ${name#test_}"
		fi
	done
	rm -rf "$root"
	exit $failed
}
