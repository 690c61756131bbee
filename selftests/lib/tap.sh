# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For tests written in shell. Each function named test_* is one, and fails with its first command
# that does. It runs in a subshell, with an empty folder of its own in $tmp.

skip() {
	echo "$*" >"$tmp.skip"
	exit 0
}

run_tests() {
	local tests name number=0 status failed=0 root

	root=$(mktemp -d)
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
