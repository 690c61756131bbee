# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Playing scenarios.js under Debian's Node, which has a shared libuv, with and without the preload.
# shellcheck disable=SC2034 # the tests read what these functions set
# shellcheck source=../lib/tap.sh
. ./tap.sh

here=$PWD
export UV_THREADPOOL_SIZE=4

set_up() {
	command -v debian-node >/dev/null || skip "needs debian-node, from scripts/fetch.sh node"
	install -D finloop "$tmp/bin/finloop"
	install -D libfinloop-uv.so "$tmp/lib/libfinloop-uv.so"
}

# play NAME SCENARIO [PREFIX...] - in a new directory. Its output and status go to $tmp/NAME.
play() {
	local status=0

	mkdir "$tmp/$1.d"
	(cd "$tmp/$1.d" && exec timeout -sKILL "$WAIT_LIMIT" "${@:3}" debian-node "$here/scenarios.js" "$2") \
		>"$tmp/$1" 2>"$tmp/$1.errors" || status=$?
	echo "status $status" >>"$tmp/$1"
	cat "$tmp/$1.errors"
}

# preloaded SCENARIO - sets $inline and $on_workers.
preloaded() {
	play preloaded "$1" "$tmp/bin/finloop" run --stats
	read -r _ _ _ inline _ on_workers _ < <(grep '^finloop: file calls' "$tmp/preloaded.errors")
}

# same SCENARIO [STATUS] - it prints the same both ways, and some of its calls went inline.
same() {
	set_up
	play plain "$1"
	preloaded "$1"
	diff "$tmp/plain" "$tmp/preloaded"
	sed '/^finloop: file calls/d' "$tmp/preloaded.errors" | diff "$tmp/plain.errors" -
	grep -x finished "$tmp/plain"
	grep -x "status ${2:-0}" "$tmp/plain"
	[ "$inline" -gt 0 ]
}

said() {
	grep -x -- "$1" "$tmp/preloaded" || { cat "$tmp/preloaded" && false; }
}
