#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# run.sh check|host|vm|debug-kernel|coverage|demo|build... - build and run the tests, and count the
# results. Run it through make.
set -uo pipefail

# Make runs this even under -n, since it runs make in turn.
[[ ! ${MAKEFLAGS:-} =~ ^[[:alpha:]]*n ]] || exit 0

here=$(dirname "$0")
# The collections. The first two do not depend on the engine, and run only with the ring.
IN_VM=(ring kmod loop thread fs log monitor net udp dns process pool http)
ON_HOST=("${IN_VM[@]}" node adapters examples uv cli)

mkdir -p "$BUILD/results"
# It gets a line for each run of a test, in the format of lib/report.awk.
verdicts=$(mktemp)
trap 'rm -f "$verdicts"' EXIT

# record WORD WHAT - if even this fails, as on a full disk, no total could be trusted.
record() {
	printf '%s\t%s\n' "$1" "$2" >>"$verdicts" || exit
}

fail() {
	echo "  FAIL $1"
	record failed "$1"
}

cannot_run() {
	if [ -n "${CI:-}" ]; then
		fail "$1 cannot run on this machine"
	else
		echo "  SKIP $1 cannot run on this machine, for the reason above"
		record skipped "$1"
	fi
}

build() {
	local jobs=(-j"$(nproc)")

	[[ ${MAKEFLAGS:-} != *-j* ]] || jobs=()
	make -s "${jobs[@]}" "$@" || { fail "the build" && false; }
}

# build_tests BUILD PATTERNS [VARIABLE=VALUE...] - and set $built to the programs, as "fs:file_test".
# A pattern is such a name, or a whole collection as "fs:%".
build_tests() {
	local pattern

	build selftests BUILD="$1" PROGRAMS="$2" "${@:3}" || return
	built=$(<"$1/kselftest/kselftest-list.txt")
	for pattern in $2; do
		grep -qx "${pattern/\%/.*}" <<<"$built" || fail "there is no test program $pattern"
	done
}

# spawn LIMIT COMMAND... - run it in the background once fewer than LIMIT others run there. What it
# prints comes in one piece at its end. If it is killed before then, it counts as a failure.
spawn() {
	while [ "$(jobs -pr | wc -l)" -ge "$1" ]; do
		wait -n
	done
	record started "${*:2}"
	{
		# Bash has its background jobs ignore Ctrl-C.
		trap - INT QUIT
		said=$("${@:2}" 2>&1; record ended "${*:2}")
		[ -z "$said" ] || cat <<<"$said"
	} &
}

# judge LOG [MUST_RUN] - keep the TAP on standard input in results/LOG.tap, and report on it.
judge() {
	tee "$BUILD/results/$1.tap" |
		awk -v verdicts="$verdicts" -v must_run="${2:-}" -v log_path="$BUILD/results/$1.tap" \
			-f selftests/lib/report.awk || fail "judging results/$1.tap"
}

# from_source COLLECTION SCRIPT ARGUMENT... - run a test that needs the source tree, and judge it.
from_source() {
	{
		echo "1..1"
		"selftests/$1/$2" "${@:3}" 2>&1 | sed 's/^/# /' || echo -n "not "
		echo "ok 1 selftests: $1: $2"
	} | judge "$1-$2"
}

get_kselftest() {
	local tree

	for tree in ${KDIR:+"$KDIR" "$KDIR/source"}; do
		[ ! -e "$tree/tools/testing/selftests/lib.mk" ] || export KSRC=${KSRC:-$tree}
	done
	scripts/need.sh build test || return
	[ -z "${KSRC:-}" ] || return 0
	scripts/fetch.sh kselftest "$CACHE/kselftest" && return
	echo "The kselftest harness could not be downloaded. KSRC= can name a kernel tree." >&2
	false
}

# Set $only to patterns for the collections and programs that ONLY= names.
parse_only() {
	local known="${ON_HOST[*]} tree" words word collection program

	read -rd '' -a words <<<"${ONLY//,/ }"
	for word in "${words[@],,}"; do
		word=${word#./}
		word=${word#selftests/}
		word=${word%/}
		IFS=:/ read -r collection program <<<"${word%.c}"
		if [[ $collection = '' || " $known " != *" $collection "* ]]; then
			echo "ONLY=$ONLY: '$collection' is not a collection. These are: $known" >&2
			exit 2
		fi
		if [[ $program && ($program != *_test* || ! -e selftests/$collection/${program%.sh}.sh &&
			! -e selftests/$collection/$program.c) ]]; then
			echo "ONLY=$ONLY: selftests/$collection/ has no test program '$program'" >&2
			exit 2
		fi
		[ ! -e "selftests/$collection/$program.sh" ] || program+=.sh
		only+=("$collection:${program:-%}")
	done
	if [[ ${#only[@]} = 0 && $ONLY = *,* ]]; then
		echo "ONLY=$ONLY names no collection. These are: $known" >&2
		exit 2
	fi
}

# Print those of the collections of which something is to run.
selected() {
	local collection

	for collection; do
		if runs_everything || [[ " ${only[*]}" = *" $collection:"* ]]; then
			echo "$collection"
		fi
	done
}

runs_everything() {
	[ ${#only[@]} = 0 ]
}

is_selected() {
	[ -n "$(selected "$@")" ]
}

# Print the patterns for what is to run of these collections.
patterns_of() {
	local collection pattern

	for collection; do
		! runs_everything || echo -n "$collection:% "
		for pattern in "${only[@]}"; do
			[ "${pattern%:*}" != "$collection" ] || echo -n "$pattern "
		done
	done
}

# matches PROGRAM PATTERN...
matches() {
	[[ " ${*:2} " = *" $1 "* || " ${*:2} " = *" ${1%:*}:% "* ]]
}

# programs ENGINE - print those of the programs built last that are to run on that engine.
programs() {
	if [ "$1" = uring ]; then
		echo "$built"
	else
		grep -vE '^(ring|kmod):' <<<"$built"
	fi
}

# shellcheck source=lib/host_passes.sh
. "$here/lib/host_passes.sh"
# shellcheck source=vm/passes.sh
. "$here/vm/passes.sh"

only=()
patterns=
[[ -z ${ONLY:-} || ! $* =~ check|host|vm|coverage ]] || parse_only
for part; do
	case $part in
	check) run_check ;;
	host) run_host ;;
	vm) run_vm ;;
	debug-kernel) run_debug_kernel ;;
	coverage) run_coverage ;;
	demo) run_demo ;;
	build) prepare_host && build_tests "$BUILD" "$patterns" && ! grep -q ^failed "$verdicts"; exit ;;
	*) echo "run.sh: '$part' is not a part of the tests" >&2 && exit 2 ;;
	esac
done
awk -f selftests/lib/totals.awk "$verdicts"
