# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The part of run.sh that runs tests on this machine.

# What has threads, for TSan.
THREADED=(thread:% process:% pool:share_race_test loop:random_test log:{log,fault}_test
	fs:{batch,copy,device,file,parity,ring_tier,tier,whole_file}_test
	monitor:mirror_test dns:name_test kmod:watchset_test pool:{collect,metrics}_test uv:{bypass,loop,order,request,write}_test
	http:h2_client_share_test examples:{frontend,network}_test.sh cli:{process,reload}_test.sh)
# Tests spend most of their time waiting, so several share each CPU.
PROGRAMS_AT_ONCE=$((4 * $(nproc)))

# Get the servers and clients of other projects. Without them, the tests that need them skip by name.
get_peers() {
	local peer

	scripts/need.sh peers || [ -z "${CI:-}" ] || cannot_run "a test with peers"
	for peer in peers node ws postgres; do
		scripts/fetch.sh $peer "$CACHE/$peer" || [ -z "${CI:-}" ] || cannot_run "a test with $peer"
	done
}

# Get what the selected collections need, and set $patterns to those that can be built.
prepare_host() {
	local collection

	get_kselftest || return
	PATH=$PATH:$(realpath -m "$CACHE/peers/usr/bin"):$(realpath -m "$CACHE/node/bin")
	PATH=$PATH:$(realpath -m "$CACHE/postgres/bin")
	NODE_PATH=$(realpath -m "$CACHE/ws/usr/share/nodejs")${NODE_PATH:+:$NODE_PATH}
	export NODE_PATH
	patterns=
	for collection in $(selected "${ON_HOST[@]}"); do
		if [[ $collection =~ ^(adapters|uv)$ ]] && ! scripts/need.sh "$collection"; then
			cannot_run "the collection $collection"
		else
			patterns+=$(patterns_of "$collection")
		fi
	done
}

# run_program PASS BUILD PROGRAM
run_program() {
	"$2/kselftest/run_kselftest.sh" -t "$3" 2>&1 | judge "$1/${3/:/-}"
}

# host_pass NAME BUILD ENGINE
host_pass() {
	local pass=host-$1-$3 list program refusal
	local -x FINLOOP_ENGINE=$3

	# The list ends with the longest programs, which should start first.
	list=$(programs "$3" | sed '1!G;h;$!d')
	[ -n "$list" ] || return 0
	echo "== host, $1, $3"
	if ! refusal=$("$2/examples/engine" 2>&1); then
		echo "  $refusal"
		cannot_run "the tests on $3"
		return
	fi
	rm -rf "${BUILD:?}/results/$pass"
	mkdir "$BUILD/results/$pass"
	for program in $list; do
		spawn $PROGRAMS_AT_ONCE run_program "$pass" "$2" "$program"
	done
	wait
}

# on_both_engines NAME BUILD
on_both_engines() {
	host_pass "$1" "$2" uring
	host_pass "$1" "$2" epoll
}

# The slower the build, the fewer rounds the tests do.
run_plain_and_sanitized() {
	local threaded=$patterns

	! runs_everything || threaded=${THREADED[*]}
	build_tests "$BUILD" "$patterns" SANITIZE= || return
	FINLOOP_TEST_DIVISOR=1 on_both_engines plain "$BUILD"
	scripts/need.sh sanitizers || { cannot_run "test-host under the sanitizers"; return; }
	build_tests "$BUILD/asan" "$patterns" SANITIZE=address,undefined || return
	FINLOOP_TEST_EMBEDDED=1 FINLOOP_TEST_DIVISOR=4 on_both_engines asan "$BUILD/asan"
	build_tests "$BUILD/tsan" "$threaded" SANITIZE=thread || return
	FINLOOP_TEST_DIVISOR=10 on_both_engines tsan "$BUILD/tsan"
}

# check_tree NAME... - run these tests of the tree.
check_tree() {
	local name

	build all || return
	echo "== host, the tree"
	for name; do
		! matches "tree:${name}_test.sh" "$(patterns_of tree)" ||
			spawn $PROGRAMS_AT_ONCE from_source tree "${name}_test.sh"
	done
	wait
}

# Each collection once, on the engine that a program gets here. The benchmark's test is too long.
run_check() {
	local -x NEVER_SUDO=1
	local engine

	prepare_host || { cannot_run "make check"; return; }
	! is_selected node adapters examples uv cli || get_peers
	if [ -n "$patterns" ]; then
		build_tests "$BUILD" "$patterns" || return
		engine=$("$BUILD/examples/engine") || { cannot_run "make check"; return; }
		if [[ $engine != uring ]] && is_selected ring kmod; then
			echo "  The engine here is $engine"
			cannot_run "what needs the ring"
		fi
		FINLOOP_TEST_DIVISOR=4 host_pass check "$BUILD" "${engine%%:*}"
	fi
	is_selected tree || return 0
	scripts/need.sh tree
	check_tree install docs layers run fetch
}

run_host() {
	prepare_host || { cannot_run test-host; return; }
	get_peers
	[ -z "$patterns" ] || run_plain_and_sanitized
	is_selected tree || return 0
	scripts/need.sh python tree bench || [ -z "${CI:-}" ] || cannot_run "a test of the tree"
	check_tree bench install docs layers run fetch
}

run_coverage() {
	prepare_host || exit
	[ -n "$patterns" ] || { echo "Coverage leaves out the tests of the tree."; return; }
	get_peers
	find "$BUILD/coverage" -name '*.gcda' -delete 2>/dev/null
	CFLAGS="-O0 -g --coverage -fprofile-update=atomic -DCOVERAGE" \
		build_tests "$BUILD/coverage" "$patterns" SANITIZE= || return
	FINLOOP_TEST_DIVISOR=10 on_both_engines coverage "$BUILD/coverage"
	scripts/coverage.sh "$BUILD/coverage" || fail "the share of lines that were run"
}
