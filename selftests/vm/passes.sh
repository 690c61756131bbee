# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The part of run.sh that runs tests in QEMU.

# Each VM's suite of Debian, which gives its kernel, and its engine. The first runs every program.
VMS=(bookworm:uring bookworm:epoll trixie:uring trixie-backports:uring)
[ -z "${KDIR:-}" ] || VMS=(own:uring own:epoll)
# These check the library's own logic, on calls that other programs check on each kernel. So the other
# VMs run only their tests of the module. A program that is not named here runs whole in every VM.
SAME_ON_EVERY_KERNEL=(dns:% loop:{extend,null_callback,wheel}_test log:{commit,fault}_test net:addr_test
	pool:{balance,collect,estimate,false_timeout,hook,lease,limit,metrics,model,moved_name}_test
	pool:{health,reserve,reserve_apart,share_model,share_race,slow_login,slow_name,time}_test
	pool:{long_lease,overdue,share,share_lock}_test http:{late,share}_test fs:replace_test thread:race_test
	http:{client,login,pump,random,refusal,resumption,route,route_cache,target,ticket}_test
	http:{proxy,router,tls,tls_pool,upgrade_client,upgrade_server,url}_test
	pool:shared_{health,lease}_test http:{versions,h2_client,h2_client_retry,h2_client_share}_test
	http:h2_server{,_limit,_random}_test http:h2_proxy_test)
# A VM uses one CPU at most, and often waits.
VMS_AT_ONCE=$((2 * $(nproc)))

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

# copy_tests DIRECTORY COLLECTION... - a guest unpacks these slowly, so they lose their debug sections.
copy_tests() {
	local name

	rm -rf "$1"
	mkdir "$1"
	for name in kselftest kselftest-list.txt run_kselftest.sh "${@:2}"; do
		cp -r "$BUILD/kselftest/$name" "$1"
	done
	strip --strip-debug "$1"/*/*_test
}

has_module_tests() {
	[[ $("$BUILD/kselftest/${1/://}" -l 2>&1) = *finwatch* ]]
}

# vm_pass SUITE:ENGINE TESTS - run the programs in the directory TESTS, on the kernel got last.
vm_pass() {
	local log=vm-${1/:/-} engine=${1#*:} program whole='' module_only=''

	for program in $(programs "$engine"); do
		if [ "$1" = "${VMS[0]}" ] || ! matches "$program" "${SAME_ON_EVERY_KERNEL[@]}"; then
			whole+=" -t $program"
		elif has_module_tests "$program"; then
			module_only+=" -t $program"
		fi
	done
	[ -n "$whole$module_only" ] || return 0
	echo "== VM, kernel $(cat "$kdir/include/config/kernel.release"), $engine"
	selftests/vm/boot.sh "$image" "$module" "$2" "export FINLOOP_ENGINE=$engine
		${whole:+./run_kselftest.sh$whole}
		${module_only:+FINLOOP_TEST_ONLY_MODULE=1 ./run_kselftest.sh$module_only}" |
		judge "$log" finwatch
	# Each of these collections has tests of the module, though a single program need not.
	[[ $(patterns_of kmod pool http) = *%* ]] || return 0
	grep -aqE '^# (not )?ok [0-9]+ ([a-z_]+\.)?finwatch\.' "$BUILD/results/$log.tap" ||
		fail "none of the module's tests ran"
}

# Whether a bad run is seen to be bad, on the kernel got last.
check_runner() {
	echo "== the VM runner"
	KDIR=$kdir from_source vm runner_test.sh "$image" "$module"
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
	selftests/vm/boot.sh "$kernel/vmlinuz" "" "$payload" ./dm-crypt.sh | judge vm-dm-crypt .
}

run_vm() {
	local tests=$BUILD/vm-tests collections vm ready=()

	mapfile -t collections < <(selected "${IN_VM[@]}")
	if [ ${#collections[@]} = 0 ]; then
		echo "The VM has no tests of $(selected "${ON_HOST[@]}" tree | xargs), which make test-host runs." \
			"It has: ${IN_VM[*]}"
		return
	fi
	{ get_kselftest && get_qemu; } || { cannot_run test-vm; return; }
	build_tests "$BUILD" "$(patterns_of "${collections[@]}")" || return
	copy_tests "$tests" "${collections[@]}"
	for vm in "${VMS[@]}"; do
		get_kernel "${vm%:*}" || { cannot_run "test-vm on $vm"; continue; }
		! build kmod BUILD="$BUILD/linux-${vm%:*}" KDIR="$kdir" || ready+=("$vm")
	done
	echo "Booting ${#ready[@]} VMs. Each reports at its end, and logs to $BUILD/results/ meanwhile."
	for vm in "${ready[@]}"; do
		get_kernel "${vm%:*}"
		spawn $VMS_AT_ONCE vm_pass "$vm" "$tests"
	done
	[ ${#ready[@]} = 0 ] || ! runs_everything || spawn $VMS_AT_ONCE check_runner
	[ -n "${KDIR:-}" ] || ! is_selected fs || spawn $VMS_AT_ONCE check_dm_crypt
	wait
}

run_debug_kernel() {
	local tests=$BUILD/vm-tests

	{ get_kselftest && get_qemu && scripts/need.sh kernel; } || { cannot_run test-debug-kernel; return; }
	KDIR=$CACHE/linux-debug
	selftests/vm/build-debug-kernel.sh "$KDIR" || exit
	get_kernel own
	build_tests "$BUILD" 'kmod:% pool:%' || return
	build kmod BUILD="$BUILD/linux-debug" KDIR="$kdir" || return
	copy_tests "$tests" kmod pool
	cp selftests/vm/debug-run.sh "$tests"
	echo "== VM, debug kernel"
	VM_ACCEL=${VM_ACCEL:-tcg,thread=multi} VM_MEMORY=2048 \
		selftests/vm/boot.sh "$image" "$BUILD/linux-debug/kmod/finwatch.ko" "$tests" \
		./debug-run.sh | judge vm-debug finwatch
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
