#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# libuv's own tests of files and the thread pool, with and without the preload. It fails if a result
# differs, apart from those that MAY_DIFFER names. Run it as `make test-libuv`.
#
# It tests the system's libuv with the tests of the same Debian release. If LIBUV names the prefix
# of a newer one, it also tests that, with the tests in LIBUV_SOURCE or those of Debian 13.
set -euo pipefail

NEWER_SUITE=trixie
# Those that use uv_fs_ calls, and the rest of their families. None needs a network.
CHOSEN='^(fs_|threadpool_|fork_|metrics_|spawn_(fs_open|std.*_to_file))|osfhandle'
CHOSEN+='|^(close_fd|closed_fd_events|eintr_handling|getters_setters|pipe_set_non_blocking'
CHOSEN+='|queue_foreach_delete)$'
# These count the loop's iterations and events, which docs/adopting.md lists as a difference.
MAY_DIFFER='^metrics_(info_check|pool_events)$'

finloop=$(realpath -m "$BUILD/bin/finloop")
status=0
export UV_RUN_AS_ROOT=1

# build_runner SOURCE - sets $directory, which has the runner and the files that its tests read.
build_runner() {
	directory=$(realpath -m "$BUILD/libuv/$(realpath "$1" | cksum | cut -d' ' -f1)")
	mkdir -p "$directory/test"
	echo "Building libuv's tests from $1"
	{
		cmake -S "$1" -B "$directory" -DLIBUV_BUILD_TESTS=ON -DCMAKE_SKIP_RPATH=ON &&
			env -u MAKEFLAGS cmake --build "$directory" --target uv_run_tests -j "$(nproc)"
	} >"$directory/build.log" 2>&1 || { tail -n 30 "$directory/build.log" && false; }
	cp -r "$1/test/fixtures" "$directory/test"
}

# result LOG COMMAND... - print passed, skipped or failed.
result() {
	if (cd "$directory" && exec "${@:2}") </dev/null >"$1" 2>&1; then
		echo passed
	elif grep -q '^ok .* # SKIP' "$1"; then
		echo skipped
	else
		echo failed
	fi
}

# compare NAME SOURCE [LIBRARY-DIRECTORY]
compare() {
	local logs=$BUILD/results/libuv-$1 tests test plain preloaded inline
	local -A count=([passed]=0 [skipped]=0 [failed]=0 [differ]=0)
	local -x LD_LIBRARY_PATH=${3:-}

	LD_LIBRARY_PATH='' build_runner "$2"
	rm -rf "$logs"
	mkdir -p "$logs"
	echo "== $(ldd "$directory/uv_run_tests" | awk '$1 ~ /^libuv/ { print $3 }')"
	tests=$("$directory/uv_run_tests" --list | cut -d' ' -f1 | grep -E "$CHOSEN")
	for test in $tests; do
		plain=$(result "$logs/$test.plain" ./uv_run_tests "$test")
		preloaded=$(result "$logs/$test.preloaded" "$finloop" run --stats ./uv_run_tests "$test")
		if [ "$plain" != "$preloaded" ]; then
			echo "  DIFFERS $test: $plain without the preload, and $preloaded with it"
			plain=differ
			if [[ $test =~ $MAY_DIFFER ]]; then
				echo "    which is expected"
			else
				status=1
			fi
		elif [ "$plain" = failed ]; then
			echo "  $test failed both ways"
		fi
		count[$plain]=$((count[$plain] + 1))
	done
	inline=$(cat "$logs"/*.preloaded | awk '/^finloop: file calls/ { sum += $4 } END { print sum + 0 }')
	echo "  Both ways ${count[passed]} passed, ${count[skipped]} were skipped and ${count[failed]} failed;" \
		"${count[differ]} differ. $inline calls went inline. The logs are in $logs/"
	if [ "$inline" = 0 ]; then
		echo "  FAIL: the preload took no call, so nothing was compared"
		status=1
	fi
}

if [[ -n ${LIBUV:-} && ! -e $LIBUV/lib/libuv.so.1 ]]; then
	echo "LIBUV=$LIBUV has no lib/libuv.so.1" >&2
	exit 2
fi
scripts/need.sh build libuv
make -s -j"$(nproc)" all
scripts/fetch.sh libuv "$CACHE/libuv"
compare system "$CACHE/libuv"
if [ -n "${LIBUV:-}" ]; then
	[ -n "${LIBUV_SOURCE:-}" ] || scripts/fetch.sh libuv "$CACHE/libuv-$NEWER_SUITE" $NEWER_SUITE
	compare newer "${LIBUV_SOURCE:-$CACHE/libuv-$NEWER_SUITE}" "$(realpath "$LIBUV/lib")"
fi
exit $status
