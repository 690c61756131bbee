#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# soak.sh FINLOOP SECONDS - load the proxy with GETs and numbered POSTs, while its backend is killed
# and restarted every few seconds. Memory and descriptors must stay flat, and no POST may arrive
# twice. Run it as `make soak`.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
cd "$(dirname "$0")" && . ../lib/tap.sh
# shellcheck source=peers.sh
. ./peers.sh
finloop=$1 seconds=$2
exec 3>&1

# Resident KiB, and descriptors.
sample() {
	local fds=("/proc/$server/fd"/*)

	echo "$(awk '/VmRSS/ { print $2 }' "/proc/$server/status") ${#fds[@]}"
}

# peak COLUMN head|tail - in the first or the last third of the samples.
peak() {
	"$2" -n $(($(wc -l <"$tmp/samples") / 3)) "$tmp/samples" | cut -d' ' -f"$1" | sort -n | tail -1
}

test_the_proxy_stays_flat_and_repeats_no_post() {
	local victim loader

	cat >"$tmp/mix.lua" <<-END
		number = 0
		function request()
			number = number + 1
			if number % 2 == 0 then return wrk.format("GET", "/") end
			return wrk.format("POST", "/once", nil, tostring(number))
		end
	END
	start_backend 0 "$tmp/posts"
	victim=$pid
	listen "$finloop" serve --listen 127.0.0.1:0 --proxy "/=$backend"
	wrk -t1 -c64 -d"${seconds}s" -s "$tmp/mix.lua" "$url" >&3 &
	loader=$!
	while sleep 3 && kill -0 $loader 2>/dev/null; do
		sample >>"$tmp/samples"
		kill -9 "$victim"
		wait "$victim" || true
		start_backend "${backend##*:}" "$tmp/posts"
		victim=$pid
	done
	stop_server
	echo "$(wc -l <"$tmp/samples") restarts; $(wc -l <"$tmp/posts") POSTs arrived," \
		"$(sort "$tmp/posts" | uniq -d | wc -l) of them twice" >&3
	echo "peaks in the first and the last third: $(peak 1 head) and $(peak 1 tail) KiB," \
		"$(peak 2 head) and $(peak 2 tail) descriptors" >&3
	[ -s "$tmp/posts" ]
	[ -z "$(sort "$tmp/posts" | uniq -d)" ]
	[ "$(peak 1 tail)" -le $(($(peak 1 head) + 1024)) ]
	[ "$(peak 2 tail)" -le $(($(peak 2 head) + 16)) ]
}

run_tests
