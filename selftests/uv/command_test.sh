#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# finloop run itself. An empty library stands in for the real one, which may be sanitized.
# shellcheck disable=SC2317,SC2016 # run_tests finds the functions; inner shells expand the variables
# shellcheck source=../lib/tap.sh
. ./tap.sh

# kselftest's runner preloads stdbuf.
unset LD_PRELOAD

# set_up [DIRECTORY] - sets $finloop and $library.
set_up() {
	local root

	root=$(realpath -m "${1:-$tmp}")
	finloop=$root/bin/finloop library=$root/lib/libfinloop-uv.so
	install -D finloop "$finloop"
	install -D stand_in.so "$library"
}

# fails STATUS MESSAGE ARGUMENT...
fails() {
	local status=0

	"$finloop" run "${@:3}" 2>"$tmp/errors" || status=$?
	cat "$tmp/errors"
	[ "$status" = "$1" ]
	grep -qF -- "$2" "$tmp/errors"
	[ "$(wc -l <"$tmp/errors")" = 1 ]
}

# script NAME FIRST-LINE
script() {
	printf '%s\n' "$2" >"$tmp/$1"
	chmod +x "$tmp/$1"
}

# warns PROGRAM FILE - running PROGRAM names FILE as static, and it runs all the same.
warns() {
	[ "$("$finloop" run "$1" 2>"$tmp/errors")" = ran ]
	grep -F "$2 has libuv linked statically" "$tmp/errors"
	grep "Debian's and Ubuntu's nodejs packages, and conda-forge's" "$tmp/errors"
}

kill_jobs() {
	for job in $(jobs -pr); do
		kill -KILL "$job" || true
	done
}

# Sets $parent to the command's pid, $program to its child's, and $output to what that prints.
start_puppet() {
	mkfifo "$tmp/output"
	"$finloop" run --stats ./puppet signals >"$tmp/output" 2>"$tmp/errors" &
	parent=$!
	trap kill_jobs EXIT
	exec {output}<"$tmp/output"
	read -rt 60 -u "$output" program
}

hears() {
	local line

	read -rt 60 -u "$output" line
	[ "$line" = "$1" ]
}

test_the_program_replaces_the_command_and_has_the_library_loaded() {
	set_up
	"$finloop" run -- sh -c 'echo $$; cat /proc/$$/maps' >"$tmp/out" &
	wait $!
	[ "$(head -n1 "$tmp/out")" = $! ]
	grep -F "$library" "$tmp/out"
}

test_the_dashes_are_optional_and_later_flags_are_the_programs() {
	set_up
	[ "$("$finloop" run printf '%s|' --stats -- '' --help 2>&1)" = '--stats|--||--help|' ]
	script -odd 'echo ran'
	[ "$(PATH=$tmp:$PATH "$finloop" run -- -odd)" = ran ]
	"$finloop" run --help | grep -- --stats
}

test_a_mistake_in_the_flags_is_named() {
	set_up
	fails 2 'run needs a program'
	fails 2 'run needs a program' --stats --
	fails 2 '--stat is not a flag of run' --stat true
}

test_other_preloads_stay_first_and_ours_is_added_once() {
	set_up
	cp stand_in.so "$tmp/other.so"
	[ "$(LD_PRELOAD=$tmp/other.so "$finloop" run "$finloop" run printenv LD_PRELOAD 2>&1)" = \
		"$tmp/other.so:$library" ]
}

test_the_library_is_found_through_a_link_to_the_command() {
	set_up "$tmp/real"
	ln -s "$finloop" "$tmp/link"
	[ "$("$tmp/link" run printenv LD_PRELOAD)" = "$library" ]
}

test_a_library_that_was_not_built_is_an_error() {
	set_up
	rm "$library"
	fails 1 'libuv1-dev' true
}

test_a_path_that_cannot_be_preloaded_is_an_error() {
	for directory in 'a b' a:b; do
		set_up "$tmp/$directory"
		fails 1 'no space or colon' true
	done
}

test_a_program_that_cannot_run_gives_the_status_of_a_shell() {
	set_up
	script orphan '#!/absent'
	touch "$tmp/plain"
	mkfifo -m755 "$tmp/fifo"
	for flag in -- --stats; do
		# A directory that cannot be searched would give another error.
		PATH=/usr/bin:/bin fails 127 'cannot run absent-program: it was not found' "$flag" absent-program
		fails 127 'it was not found' "$flag" ''
		fails 127 'its interpreter was not found' "$flag" "$tmp/orphan"
		for file in plain fifo bin; do
			fails 126 'Permission denied' "$flag" "$tmp/$file"
		done
	done
}

test_static_libuv_is_reported_with_or_without_symbols() {
	set_up
	warns ./static_libuv ./static_libuv
	command -v strip >/dev/null || skip "needs strip"
	strip static_libuv -o "$tmp/stripped"
	warns "$tmp/stripped" "$tmp/stripped"
}

test_static_libuv_is_found_behind_scripts() {
	set_up
	cp static_libuv "$tmp/fake-node"
	PATH=$tmp/absent::$tmp:$PATH
	for line in "$tmp/fake-node" " $tmp/fake-node --flag" '/usr/bin/env fake-node' \
		'/usr/bin/env -S -u NAME A=1 fake-node --flag' '/usr/bin/env -Sfake-node --flag'; do
		script inner "#!$line"
		warns inner "$tmp/fake-node"
	done
	script outer '#!/usr/bin/env inner'
	warns outer "$tmp/fake-node"
}

test_a_shared_libuv_or_none_is_not_reported() {
	set_up
	script shell '#!/bin/sh'
	[ "$("$finloop" run ./shared_libuv 2>&1)" = ran ]
	[ -z "$("$finloop" run "$tmp/shell" 2>&1)" ]
}

# The script names the odd file to the command alone: env is told to print its version and exit.
test_a_truncated_or_damaged_file_does_not_stop_the_program() {
	local size offset

	set_up
	script script "#!/usr/bin/env -S --version $tmp/odd"
	cp static_libuv "$tmp/odd"
	"$finloop" run "$tmp/script" 2>&1 | grep 'odd has libuv'
	size=$(wc -c <static_libuv)
	for offset in $((size - 1)) $((size / 2)) 64 63 4 1 0; do
		truncate -s "$offset" "$tmp/odd"
		"$finloop" run "$tmp/script" >/dev/null
	done
	# The header's last fields, and places all over the table of sections at the end.
	for offset in 40 44 56 60 $(seq $((size - 2400)) 36 $((size - 8))); do
		cp static_libuv "$tmp/odd"
		printf '\377\377\377\377\377\377\377\377' |
			dd of="$tmp/odd" bs=1 seek="$offset" conv=notrunc status=none
		"$finloop" run "$tmp/script" >/dev/null
	done
	for line in '#!' '#!/usr/bin/env' '#!/usr/bin/env -u' "#!$tmp/odd" "#!$(printf %0999d 0)"; do
		script odd "$line"
		"$finloop" run "$tmp/script" >/dev/null
	done
}

test_stats_add_up_all_processes_and_go_to_standard_error() {
	set_up
	[ "$("$finloop" run --stats sh -c './puppet count 1 2 3 0; ./puppet count 5000000000 20 30 0; echo out' \
		2>"$tmp/errors")" = out ]
	diff - "$tmp/errors" <<<"finloop: file calls: 5000000001 inline, 22 on finloop's workers, 33 left to libuv"
}

test_stats_name_a_version_of_libuv_that_is_not_known() {
	set_up
	"$finloop" run --stats ./puppet count 0 0 0 0x020a03 2>&1 | grep 'libuv 2.10.3 .* left alone'
}

test_with_stats_the_command_ends_as_the_program_did() {
	set_up
	[ "$(./puppet status "$finloop" run --stats sh -c 'exit 143')" = 'exit 143' ]
	[ "$(./puppet status env --ignore-signal=CHLD "$finloop" run --stats false)" = 'exit 1' ]
	for signal in TERM KILL; do
		[ "$(./puppet status "$finloop" run --stats sh -c "./puppet count 7 0 0 0; kill -$signal \$\$" \
			2>"$tmp/errors")" = "killed by $signal" ]
		grep ' 7 inline' "$tmp/errors"
	done
}

# signals_under [COMMAND...] - unlike /proc, this leaves out the two that glibc keeps for its threads.
signals_under() {
	env --ignore-signal=CHLD --block-signal=USR1 "$@" env --list-signal-handling true 2>&1 |
		grep -E 'BLOCK|IGNORE'
}

test_with_stats_the_program_inherits_the_same_descriptors_and_signals() {
	set_up
	[ "$(ls /proc/self/fd)" = "$("$finloop" run --stats ls /proc/self/fd)" ]
	signals_under >"$tmp/signals"
	grep 'CHLD.*IGNORE' "$tmp/signals"
	grep 'USR1.*BLOCK' "$tmp/signals"
	signals_under "$finloop" run --stats | diff "$tmp/signals" -
}

test_with_stats_a_pipe_that_the_program_closes_is_closed() {
	set_up
	mkfifo "$tmp/output" "$tmp/go"
	"$finloop" run --stats sh -c 'exec >&- 3>&- 9>&-; read -r _ <"$0"' "$tmp/go" >"$tmp/output" 3>&1 9>&1 &
	trap kill_jobs EXIT
	timeout 60 cat "$tmp/output"
	echo >"$tmp/go"
	wait $!
}

test_with_stats_signals_are_forwarded() {
	set_up
	start_puppet
	for signal in INT TERM HUP QUIT USR1 WINCH; do
		kill -"$signal" "$parent"
		hears "$signal from a process"
	done
	kill -RTMIN "$parent"
	wait "$parent"
	grep ' 0 inline' "$tmp/errors"
}

test_with_stats_an_interrupt_from_the_terminal_arrives_once() {
	set_up
	timeout 60 ./puppet terminal "$finloop" run --stats ./puppet signals | tee "$tmp/out"
	[ "$(grep INT "$tmp/out")" = 'INT from the terminal' ]
	grep ' 0 inline' "$tmp/out"
}

test_with_stats_killing_the_command_kills_the_program() {
	set_up
	start_puppet
	kill -KILL "$parent"
	timeout 60 cat <&"$output" || { kill -KILL "$program" && false; }
}

test_a_bad_variable_is_named() {
	set_up
	FINLOOP_ENGINE=bogus fails 2 FINLOOP_ENGINE true
}

run_tests
