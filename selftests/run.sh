#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# run.sh host|vm|debug-kernel|coverage|demo|build... - build and run the tests, and count the results. Run it through make.
set -uo pipefail

KERNELS=(6.1 6.12)
LIBRARY=(loop thread fs net pool http)
# What has threads, for TSan.
THREADED="-c thread -t loop:random_test -t fs:file_test -t fs:log_test -t net:name_test
	-t pool:metrics_test -t examples:network_test.sh -t cli:process_test.sh"

mkdir -p "$BUILD/results"
counts=$(mktemp)
trap 'rm -f "$counts"' EXIT

build() {
	local jobs=(-j"$(nproc)")

	[[ ${MAKEFLAGS:-} != *-j* ]] || jobs=()
	make -s "${jobs[@]}" "$@" || { echo "0 1 0" >>"$counts" && false; }
}

cannot_run() {
	if [ -n "${CI:-}" ]; then
		echo "  FAIL $1 cannot run on this machine"
		echo "0 1 0" >>"$counts"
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
	[ -n "${KSRC:-}" ] || scripts/fetch.sh kselftest "$CACHE/kselftest"
}

# selection ENGINE COLLECTION... - the runner's arguments. ONLY= overrides them.
selection() {
	local engine=$1

	shift
	[ "$engine" != uring ] || set -- ring kmod "$@"
	[ -z "${ONLY:-}" ] || set -- "$ONLY"
	[ "$engine$*" = epollring ] || [ "$engine$*" = epollkmod ] || echo "${@/#/-c }"
}

# both_engines FUNCTION ARGUMENT... - call it for each engine, side by side. Many tests mostly wait.
both_engines() {
	FINLOOP_ENGINE=epoll "$@" >"$BUILD/results/held" 2>&1 &
	FINLOOP_ENGINE=uring "$@"
	wait $!
	cat "$BUILD/results/held"
}

# host_pass NAME BUILD
host_pass() {
	local tests refusal

	tests=$(selection "$FINLOOP_ENGINE" "${LIBRARY[@]}" node examples cli)
	[ "$1" != tsan ] || [ -n "${ONLY:-}" ] || tests=$THREADED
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

# on_host NAME BUILD SANITIZE DIVISOR - the slower the build, the fewer rounds long tests do.
on_host() {
	build selftests BUILD="$2" SANITIZE="$3" &&
		FINLOOP_TEST_DIVISOR=$4 both_engines host_pass "$1" "$2"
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
	from_source "tree: bench_test.sh" selftests/tree/bench_test.sh
	wait $!
	cat "$BUILD/results/held"
}

# Without these, the tests that need them skip by name.
get_peers() {
	scripts/fetch.sh peers "$CACHE/peers" || [ -z "${CI:-}" ] || cannot_run "a test with peers"
	scripts/need.sh peers || [ -z "${CI:-}" ] || cannot_run "a test with peers"
	PATH=$PATH:$(realpath -m "$CACHE/peers/usr/bin")
}

run_host() {
	get_kselftest || { cannot_run test-host; return; }
	get_peers
	if [ "${ONLY:-}" != tree ]; then
		on_host plain "$BUILD" "" 1
		if scripts/need.sh sanitizers; then
			on_host asan "$BUILD/asan" address,undefined 4
			on_host tsan "$BUILD/tsan" thread 10
		else
			cannot_run "test-host under the sanitizers"
		fi
	fi
	[ "${ONLY:-tree}" = tree ] || return
	scripts/need.sh python tree bench || [ -z "${CI:-}" ] || cannot_run "a test of the tree"
	build all && check_tree
}

run_coverage() {
	get_kselftest || exit
	get_peers
	find "$BUILD/coverage" -name '*.gcda' -delete 2>/dev/null
	CFLAGS="-O0 -g --coverage -fprofile-update=atomic -DCOVERAGE" \
		on_host coverage "$BUILD/coverage" "" 10
	scripts/coverage.sh "$BUILD/coverage" || echo "0 1 0" >>"$counts"
}

# get_kernel VERSION|own - set $kdir, $image and $module.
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
	scripts/need.sh build kmod vm
}

# Whether a bad run is seen to be bad, on the kernel that was booted last.
check_runner() {
	echo "== the VM runner"
	KDIR=$kdir from_source "vm: runner_test.sh" selftests/vm/runner_test.sh "$image" "$module"
}

vm_pass() {
	local tests

	tests=$(selection "$FINLOOP_ENGINE" "${LIBRARY[@]}")
	[ -n "$tests" ] || return
	echo "== VM, kernel $1, $FINLOOP_ENGINE"
	selftests/vm/boot.sh "$image" "$module" "$BUILD/kselftest" \
		"FINLOOP_ENGINE=$FINLOOP_ENGINE ./run_kselftest.sh $tests" |
		judge "vm-$1-$FINLOOP_ENGINE" finwatch
}

# Linux 6.1 treats files differently on a device that has no support for not waiting.
check_dm_crypt() {
	local kernel=$CACHE/linux-6.1-dm-crypt payload=$BUILD/dm-crypt-vm

	echo "== VM, kernel 6.1, ext4 on dm-crypt"
	{ scripts/need.sh dm-crypt && scripts/fetch.sh dm-crypt "$kernel"; } ||
		{ cannot_run "test-vm on dm-crypt"; return; }
	rm -rf "$payload"
	mkdir "$payload"
	cp -r "$kernel/modules" /sbin/{dmsetup,mke2fs} selftests/vm/dm-crypt.sh \
		"$BUILD/kselftest/fs/nonblock_test" "$payload"
	VM_TIMEOUT=300 selftests/vm/boot.sh "$kernel/vmlinuz" "" "$payload" ./dm-crypt.sh |
		judge vm-dm-crypt .
}

run_vm() {
	local kernel booted=

	[[ ! ${ONLY:-} =~ ^(tree|cli|node|examples)$ ]] || return
	{ get_kselftest && get_qemu; } || { cannot_run test-vm; return; }
	build selftests || return
	for kernel in "${KERNELS[@]}"; do
		get_kernel "$kernel" || { cannot_run "test-vm on $kernel"; continue; }
		build kmod BUILD="$BUILD/linux-$kernel" KDIR="$kdir" || continue
		both_engines vm_pass "$kernel"
		booted=$kernel
	done
	[ "$booted" != "$kernel" ] || [ -n "${ONLY:-}" ] || check_runner
	[ -n "${KDIR:-}" ] || [ "${ONLY:-fs}" != fs ] || check_dm_crypt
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
	local kernel=${KERNELS[-1]} payload=$BUILD/demo-vm

	get_qemu && get_kernel "$kernel" && build all || exit
	build kmod BUILD="$BUILD/linux-$kernel" KDIR="$kdir" || exit
	rm -rf "$payload"
	mkdir "$payload"
	cp -r scripts/demo.sh "$BUILD/examples" /usr/include/linux "$payload" || exit
	echo "Booting kernel $kernel in QEMU. Under emulation, times say nothing about speed."
	echo
	selftests/vm/boot.sh "$image" "$module" "$payload" "./demo.sh examples linux &&
		echo && echo '== A stopped process' && examples/incident --stopped"
	exit
}

[ -z "${KDIR:-}" ] || KERNELS=(own)
for part; do
	case $part in
	host) run_host ;;
	vm) run_vm ;;
	debug-kernel) run_debug_kernel ;;
	coverage) run_coverage ;;
	demo) run_demo ;;
	build) get_kselftest && build selftests; exit ;;
	esac
done
awk '{ passed += $1; failed += $2; skipped += $3 }
	END { printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped; exit failed > 0 }' \
	"$counts"
