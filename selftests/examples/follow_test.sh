#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. ./tap.sh
# shellcheck source=../cli/peers.sh
. ./peers.sh

follow=$PWD/examples/follow
rotations=$(rounds 100)

start() {
	"$follow" "$tmp/log" >"${1:-$tmp/out}" 2>"$tmp/said" &
	pid=$!
	trap stop_all EXIT
}

is_ready() {
	grep -qsE 'following|waiting' "$tmp/said"
}

has_printed() {
	seq "$1" | cmp -s - "$tmp/out"
}

# The monitor's own look at a file has O_PATH, for which the kernel shows the link as neither
# readable nor writable.
has_opened() {
	[ -n "$(find "/proc/$pid/fd" -lname "$tmp/log" -perm -u+r 2>/dev/null)" ]
}

test_it_prints_only_what_is_appended() {
	seq 5000 >"$tmp/log"
	start
	eventually is_ready
	seq 3 >>"$tmp/log"
	eventually has_printed 3
}

# The writer goes on with the old file for a while, as a daemon does until it gets its signal.
test_it_loses_no_line_across_renames() {
	start
	eventually is_ready
	exec 3>>"$tmp/log"
	for ((n = 0; n < 100 * rotations; n += 100)); do
		eventually has_opened
		seq $((n + 1)) $((n + 50)) >&3
		mv "$tmp/log" "$tmp/log.1"
		: >"$tmp/log"
		seq $((n + 51)) $((n + 100)) >&3
		exec 3>>"$tmp/log"
	done
	eventually has_printed "$n"
}

# rotate_full_logs COUNT - leaves the number of lines in $n.
rotate_full_logs() {
	for ((n = 0; n < 5000 * $1; n += 5000)); do
		seq $((n + 1)) $((n + 5000)) >"$tmp/log"
		eventually has_opened
		mv "$tmp/log" "$tmp/log.1"
	done
}

prints_all_once_read() {
	timeout "$WAIT_LIMIT" head -n "$n" <&4 >"$tmp/out"
	has_printed "$n"
}

test_it_loses_no_line_across_renames_while_its_output_is_blocked() {
	mkfifo "$tmp/pipe"
	start "$tmp/pipe"
	exec 4<"$tmp/pipe"
	eventually is_ready
	rotate_full_logs "$rotations"
	prints_all_once_read
}

# start_on_terminal KEYS - type these first. Descriptor 3 is then the keyboard, and 4 the screen.
start_on_terminal() {
	needs python3
	mkfifo "$tmp/keys" "$tmp/screen"
	export tmp follow
	# The terminal has acted on the keys by the time that their line can be read.
	# shellcheck disable=SC2016 # the inner shell expands them
	python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' sh -c 'stty -echo -onlcr
		echo $$ >"$tmp/pid"; read -r _; exec "$follow" "$tmp/log" 2>"$tmp/said"' \
		<"$tmp/keys" >"$tmp/screen" &
	trap stop_all EXIT
	exec 3>"$tmp/keys" 4<"$tmp/screen"
	eventually test -s "$tmp/pid"
	echo "$1" >&3
	eventually is_ready
	pid=$(<"$tmp/pid")
}

test_it_loses_no_line_across_renames_while_its_terminal_is_paused() {
	start_on_terminal $'\cS'
	rotate_full_logs 3
	read -r -t 0 <&4 && false
	printf %s $'\cQ' >&3
	prints_all_once_read
}

test_it_loses_no_line_across_renames_while_its_terminal_is_full() {
	start_on_terminal ""
	rotate_full_logs 20
	prints_all_once_read
}

test_a_late_write_to_the_rotated_file_is_printed_at_once() {
	: >"$tmp/log"
	start
	eventually is_ready
	mv "$tmp/log" "$tmp/log.1"
	: >"$tmp/log"
	eventually has_opened
	seq 2 >>"$tmp/log.1"
	eventually has_printed 2
}

# Every other time it is stopped meanwhile, so that it does not see the file shorter than it was.
test_it_loses_no_line_across_copies_and_truncations() {
	: >"$tmp/log"
	start
	eventually is_ready
	for ((n = 0; n < 100 * rotations; n += 100)); do
		((n % 200)) || freeze "$pid"
		cp "$tmp/log" "$tmp/log.1"
		: >"$tmp/log"
		seq $((n + 1)) $((n + 100)) >>"$tmp/log"
		kill -CONT "$pid"
		eventually has_printed $((n + 100))
	done
}

test_it_refuses_a_directory() {
	timeout "$WAIT_LIMIT" "$follow" "$tmp" 2>"$tmp/said" && false
	grep -x "follow: $tmp: Is a directory" "$tmp/said"
}

run_tests
