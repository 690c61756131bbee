#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The checks of the layers accept this tree, and find each kind of fault in a small made-up one.
# shellcheck disable=SC2317 # run_tests finds the functions
# shellcheck source=../lib/tap.sh
. selftests/lib/tap.sh

scripts=$PWD/scripts

# add FILE [LINE] - append to a file of the made-up tree.
add() {
	mkdir -p "$tmp/liburing-glue" "$tmp/${1%/*}"
	echo "${2:-}" >>"$tmp/$1"
}

# refuses FILE HEADER MESSAGE - including HEADER in FILE is reported at its line, with MESSAGE.
refuses() {
	add "userlib/$1" "#include $2"
	! (cd "$tmp" && "$scripts/check_layers.sh") 2>"$tmp/errors" || false
	grep "^userlib/$1:1: .*$3" "$tmp/errors"
}

# compile NAME SOURCE
compile() {
	cc -c -x c - -o "$tmp/$1.o" <<<"$2"
}

test_this_tree_passes() {
	"$scripts/check_layers.sh"
}

test_an_include_that_points_up_fails() {
	add userlib/loop/loop.h
	refuses io/a.c '"loop/loop.h"' "higher layer"
	refuses io/b.c '<loop/loop.h>' "higher layer"
	refuses io/c.c '"../loop/loop.h"' "higher layer"
}

test_an_include_of_a_peer_fails() {
	add liburing-glue/ring_engine.h
	add userlib/http/server/server.h
	add userlib/cli/serve/serve.h
	refuses epoll/a.c '"ring_engine.h"' peer
	refuses http/client/a.c '"http/server/server.h"' peer
	add userlib/net/stream.h
	refuses udp/a.c '"net/stream.h"' peer
	refuses cli/doctor/a.c '"cli/serve/serve.h"' peer
}

test_liburing_outside_its_engine_fails() {
	add liburing-glue/ring.h '#include <liburing.h>'
	refuses loop/a.c '<liburing.h>' "only liburing-glue"
	refuses loop/b.c '"ring.h"' "only liburing-glue"
}

test_a_private_header_in_the_command_or_an_example_fails() {
	add userlib/loop/loop.h
	add userlib/util/heap.h
	add userlib/util/heap.c
	refuses cli/a.c '"loop/loop.h"' "public API"
	refuses cli/b.c '"util/heap.h"' "public API"
	refuses examples/a.c '"util/heap.h"' "public headers"
}

test_only_finloop_run_may_include_the_preloads_counters_and_nothing_else_of_it() {
	add userlib/uv/counters.h
	add userlib/uv/other.h
	add userlib/cli/run/a.c '#include "uv/counters.h"'
	(cd "$tmp" && "$scripts/check_layers.sh")
	refuses cli/run/b.c '"uv/other.h"' "public API"
	refuses cli/serve/a.c '"uv/counters.h"' "public API"
}

test_an_unknown_directory_fails() {
	add userlib/net/quic/a.c
	! (cd "$tmp" && "$scripts/check_layers.sh") 2>"$tmp/errors" || false
	grep 'net/quic/ is on no layer' "$tmp/errors"
}

test_a_layer_that_keeps_its_state_in_the_loop_fails() {
	add userlib/loop/a.c 'loop->lookups = NULL;'
	add userlib/dns/a.c 'block_get(&lookup->loop->blocks, 1);'
	(cd "$tmp" && "$scripts/check_layers.sh")
	add userlib/dns/a.c 'lookup->loop->lookups++;'
	add userlib/net/a.c 'stream_loop(stream)->streams++;'
	add userlib/udp/a.c 'loop_of(rx)->wheel;'
	! (cd "$tmp" && "$scripts/check_layers.sh") 2>"$tmp/errors" || false
	grep "^userlib/dns/a.c:2: the loop's 'lookups'" "$tmp/errors"
	grep "^userlib/net/a.c:1: the loop's 'streams'" "$tmp/errors"
	grep "^userlib/udp/a.c:1: the loop's 'wheel'" "$tmp/errors"
}

test_directories_fail_if_they_call_in_a_circle_although_their_files_do_not() {
	mkdir "$tmp"/{net,dns}
	compile net/a 'void b(void); void a(void) { b(); }'
	compile dns/b 'void b(void) {}'
	compile net/c 'void c(void) {}'
	"$scripts/check_cycles.sh" --directories "$tmp"/*/*.o
	compile dns/b 'void c(void); void b(void) { c(); }'
	"$scripts/check_cycles.sh" "$tmp"/*/*.o
	! "$scripts/check_cycles.sh" --directories "$tmp"/*/*.o 2>"$tmp/errors" || false
	grep "$tmp/dns$" "$tmp/errors"
}

test_objects_fail_only_if_they_call_in_a_circle() {
	compile a 'void b(void); void a(void) { b(); }'
	compile b 'void c(void); void b(void) { c(); }'
	compile c 'void c(void) {}'
	"$scripts/check_cycles.sh" "$tmp"/*.o
	compile c 'void a(void); void c(void) { a(); }'
	! "$scripts/check_cycles.sh" "$tmp"/*.o 2>"$tmp/errors" || false
	grep "$tmp/b.o" "$tmp/errors"
}

run_tests
