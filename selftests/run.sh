#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# run.sh host|vm|debug-kernel|coverage|demo|build... - build and run the tests, and count the results. Run it through make.
set -uo pipefail

# Each VM's suite of Debian, which gives its kernel, and its engine. They run two at a time.
VMS=(bookworm:uring bookworm:epoll trixie:uring trixie-backports:uring)
# The collections. The first two do not depend on the engine, and run only in the ring's pass.
IN_VM=(ring kmod loop thread fs log monitor net udp dns process pool http)
ON_HOST=("${IN_VM[@]}" node adapters examples cli uv)
# What has threads, for TSan.
THREADED=(thread:% process:% loop:random_test fs:{copy,file,parity,tier}_test log:{log,fault}_test
	monitor:mirror_test dns:name_test kmod:watchset_test pool:metrics_test uv:preload_test examples:network_test.sh
	cli:{process,reload}_test.sh)

mkdir -p "$BUILD/results"
counts=$(mktemp)
trap 'rm -f "$counts"' EXIT

build() {
	local jobs=(-j"$(nproc)")

	[[ ${MAKEFLAGS:-} != *-j* ]] || jobs=()
	nice -n "${NICENESS:-0}" make -s "${jobs[@]}" "$@" || { echo "0 1 0" >>"$counts" && false; }
}

fail() {
	echo "  FAIL $1"
	echo "0 1 0" >>"$counts"
}

cannot_run() {
	if [ -n "${CI:-}" ]; then
		fail "$1 cannot run on this machine"
	else
		echo "  SKIP $1 cannot run on this machine, for the reason above"
		echo "0 0 1" >>"$counts"
	fi
}

# judge NAME [MUST_RUN] - keep the TAP on standard input as a log, and report on it.
judge() {
	local awk=(awk)

	# mawk would hold its input back until it has a buffer full.
	! command -v mawk >/dev/null || awk=(mawk -W interactive)
	tee "$BUILD/results/$1.tap" |
		"${awk[@]}" -v counts="$counts" -v must_run="${2:-}" -f selftests/lib/report.awk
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

# Set $only to the collections that ONLY= names, or to none if it is not given.
parse_only() {
	local known="${ON_HOST[*]} tree" words word

	read -ra words <<<"${ONLY//,/ }"
	for word in "${words[@],,}"; do
		word=${word#./}
		word=${word#selftests/}
		word=${word%/}
		if [[ " $known " != *" $word "* ]]; then
			echo "ONLY=$ONLY: '$word' is not a collection. These are: $known" >&2
			exit 2
		fi
		only+=("$word")
	done
	if [[ ${#only[@]} = 0 && $ONLY = *,* ]]; then
		echo "ONLY=$ONLY names no collection. These are: $known" >&2
		exit 2
	fi
}

is_selected() {
	[[ ${#only[@]} = 0 || " ${only[*]} " = *" $1 "* ]]
}

# programs COLLECTION... - patterns for the programs of those that are selected, as in "fs:%".
programs() {
	local collection

	for collection; do
		! is_selected "$collection" || echo -n "$collection:% "
	done
}

# runner_arguments PATTERNS - what makes run_kselftest.sh run these programs on $FINLOOP_ENGINE.
runner_arguments() {
	local pattern

	for pattern in $1; do
		case $FINLOOP_ENGINE,$pattern in
		epoll,ring:* | epoll,kmod:*) ;;
		*:%) echo -n "-c ${pattern%:*} " ;;
		*) echo -n "-t $pattern " ;;
		esac
	done
}

# both_engines FUNCTION ARGUMENT... - call it for each engine, side by side. Many tests mostly wait.
both_engines() {
	FINLOOP_ENGINE=epoll "$@" >"$BUILD/results/held" 2>&1 &
	FINLOOP_ENGINE=uring "$@"
	wait $!
	cat "$BUILD/results/held"
}

# host_pass NAME BUILD PATTERNS
host_pass() {
	local tests refusal

	tests=$(runner_arguments "$3")
	[ -n "$tests" ] || return
	echo "== host, $1, $FINLOOP_ENGINE"
	if ! refusal=$("$2/examples/engine" 2>&1); then
		echo "  $refusal"
		cannot_run "the tests on $FINLOOP_ENGINE"
		return
	fi
	# shellcheck disable=SC2086 # a list of arguments
	"$2/kselftest/run_kselftest.sh" $tests 2>&1 | judge "host-$1-$FINLOOP_ENGINE"
}

# on_host PATTERNS - run them plain and sanitized. The slower the build, the fewer rounds tests do.
# Under ASan the tests run their loops through fin_loop_fd(), so that every one tests embedding too.
on_host() {
	local threaded=$1 log=$BUILD/results/sanitized-build builder

	[ ${#only[@]} != 0 ] || threaded=${THREADED[*]}
	build selftests SANITIZE= PROGRAMS="$1" || return
	if ! scripts/need.sh sanitizers; then
		FINLOOP_TEST_DIVISOR=1 both_engines host_pass plain "$BUILD" "$1"
		cannot_run "test-host under the sanitizers"
		return
	fi
	# The plain pass mostly waits, so the other two are built meanwhile.
	{
		NICENESS=19
		build selftests BUILD="$BUILD/asan" SANITIZE=address,undefined PROGRAMS="$1" &&
			build selftests BUILD="$BUILD/tsan" SANITIZE=thread PROGRAMS="$threaded"
	} >"$log" 2>&1 &
	builder=$!
	FINLOOP_TEST_DIVISOR=1 both_engines host_pass plain "$BUILD" "$1"
	wait $builder || { cat "$log"; return; }
	cat "$log"
	FINLOOP_TEST_EMBEDDED=1 FINLOOP_TEST_DIVISOR=4 both_engines host_pass asan "$BUILD/asan" "$1"
	FINLOOP_TEST_DIVISOR=10 both_engines host_pass tsan "$BUILD/tsan" "$threaded"
}

# from_source NAME COMMAND... - a test that needs the source tree, reported as the runner would.
from_source() {
	{
		echo "1..1"
		"${@:2}" 2>&1 | sed 's/^/# /' || echo -n "not "
		echo "ok 1 selftests: $1"
	} | judge "${1//[: ]/-}"
}

check_tree() {
	echo "== host, the tree"
	from_source "tree: install_test.sh" selftests/tree/install_test.sh >"$BUILD/results/held" &
	from_source "tree: docs_test.sh" selftests/tree/docs_test.sh
	from_source "tree: layers_test.sh" selftests/tree/layers_test.sh
	from_source "tree: run_test.sh" selftests/tree/run_test.sh
	from_source "tree: fetch_test.sh" selftests/tree/fetch_test.sh
	from_source "tree: bench_test.sh" selftests/tree/bench_test.sh
	wait $!
	cat "$BUILD/results/held"
}

# Without these, the tests that need them skip by name.
get_peers() {
	scripts/fetch.sh peers "$CACHE/peers" || [ -z "${CI:-}" ] || cannot_run "a test with peers"
	scripts/need.sh peers || [ -z "${CI:-}" ] || cannot_run "a test with peers"
	scripts/fetch.sh node "$CACHE/node" || [ -z "${CI:-}" ] || cannot_run "a test with Node"
	scripts/fetch.sh ws "$CACHE/ws" || [ -z "${CI:-}" ] || cannot_run "a test with WebSockets"
	scripts/fetch.sh postgres "$CACHE/postgres" || [ -z "${CI:-}" ] || cannot_run "a test with PostgreSQL"
	PATH=$PATH:$(realpath -m "$CACHE/peers/usr/bin"):$(realpath -m "$CACHE/node/bin")
	PATH=$PATH:$(realpath -m "$CACHE/postgres/bin")
	NODE_PATH=$(realpath -m "$CACHE/ws/usr/share/nodejs")${NODE_PATH:+:$NODE_PATH}
	export NODE_PATH
}

run_host() {
	local patterns

	get_kselftest || { cannot_run test-host; return; }
	get_peers
	patterns=$(programs "${ON_HOST[@]}")
	[ -z "$patterns" ] || on_host "$patterns"
	is_selected tree || return
	scripts/need.sh python tree bench || [ -z "${CI:-}" ] || cannot_run "a test of the tree"
	build all && check_tree
}

run_coverage() {
	local patterns

	patterns=$(programs "${ON_HOST[@]}")
	[ -n "$patterns" ] || { echo "Coverage leaves out the tests of the tree."; return; }
	get_kselftest || exit
	get_peers
	find "$BUILD/coverage" -name '*.gcda' -delete 2>/dev/null
	CFLAGS="-O0 -g --coverage -fprofile-update=atomic -DCOVERAGE" \
		build selftests BUILD="$BUILD/coverage" SANITIZE= PROGRAMS="$patterns" || return
	FINLOOP_TEST_DIVISOR=10 both_engines host_pass coverage "$BUILD/coverage" "$patterns"
	scripts/coverage.sh "$BUILD/coverage" || echo "0 1 0" >>"$counts"
}

# get_kernel SUITE|own - set $kdir, $image and $module.
get_kernel() {
	if [ "$1" = own ]; then
		kdir=$KDIR
		image=$KDIR/arch/x86/boot/bzImage
		[ -e "$image" ] || { echo "KDIR has no built kernel: no $image" >&2 && exit 1; }
	else
		scripts/fetch.sh kernel "$CACHE/linux-$1" "$1" || return
		kdir=$CACHE/linux-$1/build
		image=$CACHE/linux-$1/vmlinuz
	fi
	module=$BUILD/linux-$1/kmod/finwatch.ko
}

get_qemu() {
	[ "$(uname -m)" = x86_64 ] || { echo "The VM needs an x86-64 host" >&2 && return 1; }
	scripts/need.sh build vm
}

# Whether a bad run is seen to be bad, on the kernel that was booted last.
check_runner() {
	echo "== the VM runner"
	KDIR=$kdir from_source "vm: runner_test.sh" selftests/vm/runner_test.sh "$image" "$module"
}

# vm_pass SUITE:ENGINE PATTERNS
vm_pass() {
	local name=vm-${1/:/-} FINLOOP_ENGINE=${1#*:} tests

	get_kernel "${1%:*}"
	tests=$(runner_arguments "$2")
	[ -n "$tests" ] || return
	echo "== VM, kernel $(cat "$kdir/include/config/kernel.release"), $FINLOOP_ENGINE"
	selftests/vm/boot.sh "$image" "$module" "$BUILD/kselftest" \
		"FINLOOP_ENGINE=$FINLOOP_ENGINE ./run_kselftest.sh $tests" |
		judge "$name" finwatch
	[[ $tests =~ kmod|pool|http ]] || return
	grep -aqE '^# (not )?ok [0-9]+ ([a-z_]+\.)?finwatch\.' "$BUILD/results/$name.tap" ||
		fail "none of the module's tests ran"
}

# Linux 6.1 treats files differently on a device that has no support for not waiting.
check_dm_crypt() {
	local kernel=$CACHE/linux-bookworm payload=$BUILD/dm-crypt-vm

	echo "== VM, kernel 6.1, ext4 on dm-crypt"
	{ scripts/need.sh dm-crypt && get_kernel bookworm; } ||
		{ cannot_run "test-vm on dm-crypt"; return; }
	rm -rf "$payload"
	mkdir "$payload"
	cp -r "$kernel/modules" /sbin/{dmsetup,mke2fs} selftests/vm/dm-crypt.sh \
		"$BUILD"/kselftest/fs/{nonblock,parity,tier}_test "$payload"
	VM_TIMEOUT=300 selftests/vm/boot.sh "$kernel/vmlinuz" "" "$payload" ./dm-crypt.sh |
		judge vm-dm-crypt .
}

run_vm() {
	local patterns vm ready=() i

	patterns=$(programs "${IN_VM[@]}")
	if [ -z "$patterns" ]; then
		echo "The VM has no tests of ${only[*]}, which make test-host runs. It has: ${IN_VM[*]}"
		return
	fi
	{ get_kselftest && get_qemu; } || { cannot_run test-vm; return; }
	build selftests PROGRAMS="$patterns" || return
	for vm in "${VMS[@]}"; do
		get_kernel "${vm%:*}" || { cannot_run "test-vm on $vm"; continue; }
		! build kmod BUILD="$BUILD/linux-${vm%:*}" KDIR="$kdir" || ready+=("$vm")
	done
	for ((i = 0; i < ${#ready[@]}; i += 2)); do
		{ [ -z "${ready[i + 1]:-}" ] || vm_pass "${ready[i + 1]}" "$patterns"; } >"$BUILD/results/held" 2>&1 &
		vm_pass "${ready[i]}" "$patterns"
		wait $!
		cat "$BUILD/results/held"
	done
	[ ${#ready[@]} = 0 ] || [ ${#only[@]} != 0 ] || check_runner
	[ -n "${KDIR:-}" ] || ! is_selected fs || check_dm_crypt
}

run_debug_kernel() {
	{ get_kselftest && get_qemu && scripts/need.sh kernel; } || { cannot_run test-debug-kernel; return; }
	KDIR=$CACHE/linux-debug
	selftests/vm/build-debug-kernel.sh "$KDIR" || exit
	get_kernel own
	build selftests && build kmod BUILD="$BUILD/linux-debug" KDIR="$kdir" || return
	cp selftests/vm/debug-run.sh "$BUILD/kselftest/"
	echo "== VM, debug kernel"
	VM_ACCEL=${VM_ACCEL:-tcg,thread=multi} VM_TIMEOUT=3600 VM_MEMORY=2048 \
		selftests/vm/boot.sh "$image" "$BUILD/linux-debug/kmod/finwatch.ko" \
		"$BUILD/kselftest" ./debug-run.sh | judge vm-debug finwatch
}

run_demo() {
	local kernel=${VMS[-1]%:*} payload=$BUILD/demo-vm

	get_qemu && get_kernel "$kernel" && build all || exit
	build kmod BUILD="$BUILD/linux-$kernel" KDIR="$kdir" || exit
	rm -rf "$payload"
	mkdir "$payload"
	cp -r scripts/demo.sh "$BUILD/examples" /usr/include/linux "$payload" || exit
	echo "Booting kernel $(cat "$kdir/include/config/kernel.release") in QEMU. Under emulation, times say nothing about speed."
	echo
	selftests/vm/boot.sh "$image" "$module" "$payload" "./demo.sh examples linux &&
		echo && echo '== A stopped process' && examples/incident --stopped"
	exit
}

# Print the totals. A run fails if a test failed, and also if none passed.
summarize() {
	awk '{ passed += $1; failed += $2; skipped += $3; left_out += $4 }
	END {
		if (left_out)
			print "The tests that need the module were left out where /dev/finwatch cannot be used."
		printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
		if (!passed && !failed)
			print "FAIL: no test ran" (skipped ? ": everything was skipped" : "") ", for the reason above"
		exit failed || !passed
	}' "$counts"
}

only=()
[[ -z ${ONLY:-} || ! $* =~ host|vm|coverage ]] || parse_only
[ -z "${KDIR:-}" ] || VMS=(own:uring own:epoll)
for part; do
	case $part in
	host) run_host ;;
	vm) run_vm ;;
	debug-kernel) run_debug_kernel ;;
	coverage) run_coverage ;;
	demo) run_demo ;;
	build) get_kselftest && build selftests; exit ;;
	*) echo "run.sh: '$part' is not a part of the tests" >&2 && exit 2 ;;
	esac
done
summarize
