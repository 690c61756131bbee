#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The manual: its code, its links, and what is made from the headers.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. selftests/lib/tap.sh

# shellcheck source=../cli/peers.sh
. selftests/cli/peers.sh

# Each block of C becomes $tmp/PAGE-N.c. One without main() goes into a function.
extract() {
	awk -v out="$tmp" '
		/^```c$/ { page = FILENAME; gsub(/.*\/|\.md/, "", page); file = out "/" page "-" ++n[page] ".c"
			   code = "#line " FNR + 1 " \"" FILENAME "\"\n"; next }
		/^```/ && file {
			if (code ~ /int main\(/)
				printf "%s", code > file
			else
				printf "#include \"fragment.h\"\nint main(void)\n{\n%s}\n", code > file
			close(file); file = ""
		}
		file { code = code $0 "\n" }' "$@"
}

# An adapter's name begins with that of the library that it needs.
compile() {
	local adapted

	mapfile -t adapted < <(sed -n 's|^#include <finloop/adapters/\(lib\)\?\([a-z]*\).*|-l\2|p' "$1")
	cc -Wall -Werror -Iuserlib/include -Iselftests/tree -isystem /usr/include/postgresql "$1" \
		-L"$BUILD/lib" -lfinloop-http -lfinloop "${adapted[@]}" \
		-Wl,-rpath,"$(realpath "$BUILD/lib")" -o "${1%.c}"
}

test_every_block_of_c_compiles_and_links() {
	extract README.md docs/*.md
	[ "$(cat README.md docs/*.md | grep -c '^```c$')" = "$(find "$tmp" -name '*.c' | wc -l)" ]
	for file in "$tmp"/*.c; do
		compile "$file"
	done
	"$tmp/README-1" | grep 'Linux version'
}

# A killed process's ring keeps its connections for a moment.
says_not_sent() {
	get "$url" | grep 'Connection refused, while connecting (not sent)'
}

# Readers paste these into projects that may not accept GNU C's conditional with no middle.
test_the_examples_and_the_manual_are_in_plain_c() {
	extract README.md docs/*.md
	! grep -F '?:' userlib/examples/*.c "$tmp"/*.c || false
}

test_the_tutorials_programs_do_what_it_says() {
	local backend_url backend_pid

	needs curl
	extract docs/tutorial.md
	for file in "$tmp"/*.c; do
		compile "$file"
	done
	[ "$("$tmp/tutorial-1" | xargs)" = "tick 1 tick 2 tick 3" ]
	"$tmp/tutorial-2" Makefile "$tmp/absent" | sort | diff - <(
		printf '%s\n' "Makefile: $(wc -c <Makefile) bytes" "$tmp/absent: No such file or directory" | sort
	)
	cc selftests/cli/reserve_port.c -o "$tmp/reserve_port"
	here=$tmp reserve_port
	listen "$tmp/tutorial-3" "127.0.0.1:$port"
	backend_url=$url backend_pid=$server
	[ "$(get "$url/a")" = "You asked for /a" ]
	mv "$tmp/said" "$tmp/backend"
	listen "$tmp/tutorial-4" 127.0.0.1:0 "$backend_url"
	[ "$(get "$url/b")" = "You asked for /b" ]
	kill "$backend_pid"
	wait "$backend_pid" || true
	eventually says_not_sent
	stop_server
}

test_every_link_and_every_call_that_is_named_exists() {
	for page in README.md docs/*.md docs/api/*.md; do
		{ grep -o '](\([^)#]*\)' "$page" || true; } | cut -c3- | while read -r link; do
			[ -e "$(dirname "$page")/$link" ] || { echo "$page: $link" && false; }
		done
	done
	! grep -ohE '\b(fin|FIN)_[A-Za-z_0-9]*[A-Za-z0-9]\b' README.md docs/*.md | sort -u |
		grep -vxFf <(grep -ohE '\b(fin|FIN)_\w+' userlib/include/finloop/{,adapters/}*.h) |
		grep -vE '^(fin_to_close_seconds|FIN_WAIT2|FIN_E)$' || false
}

test_the_reference_is_that_of_the_headers() {
	scripts/reference.sh markdown "$tmp"
	diff -r "$tmp" docs/api || { echo "run make baselines" && false; }
}

test_there_is_a_manual_page_for_each_call_and_all_format_cleanly() {
	needs groff
	scripts/reference.sh man "$tmp"
	nm -Dj --defined-only "$BUILD"/lib/*.so | sed -n 's/@@FINLOOP_.*//p' | while read -r name; do
		grep -q "$name(" "$tmp/$name.3"
	done
	[ -z "$(groff -man -ww -z "$tmp"/*.3 docs/man/finloop.1 2>&1 | tee /dev/stderr)" ]
}

run_tests
