#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# boot.sh IMAGE MODULE DIRECTORY COMMAND - run a shell command in a copy of DIRECTORY, in a VM.
#
# Prints the command's output. If anything went wrong it adds a "Bail out!" line, and fails: QEMU
# itself exits 0 even after a panic. MODULE is finwatch.ko, or empty for none. A modules/tun.ko
# beside IMAGE is loaded too.
#
# VM_ACCEL (tcg,thread=single; or kvm), VM_MEMORY (1024, in MiB, besides what DIRECTORY needs),
# VM_TIMEOUT (3600, in seconds) and VM_APPEND (more kernel arguments) are taken from the environment.
# That time is only for a guest that has hung: each test program has a limit of its own.
# With thread=multi the two CPUs truly race, but now and then one runs code that the kernel has just
# patched, and it oopses on int3. The CPU has no cmpxchg16b, because QEMU 7.2 can leave garbage in the
# flags after one, and the kernel then dies of a double fault.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
image=$1 module=$2 directory=$3 command=$4 seconds=${VM_TIMEOUT:-3600}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

make_initramfs() {
	local root=$work/root

	mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp}
	cp "$(command -v busybox)" "$root/bin/"
	cp "$here/init.sh" "$root/init"
	[ -z "$module" ] || cp "$module" "$root/finwatch.ko"
	[ ! -e "${image%/*}/modules/tun.ko" ] || cp "${image%/*}/modules/tun.ko" "$root/"
	cp -r "$directory" "$root/work"
	printf '127.0.0.1 localhost\n::1 localhost\n' >"$root/etc/hosts"
	echo 'http 80/tcp' >"$root/etc/services"
	echo "$command" >"$root/command"
	{ find "$root" -type f -executable -exec ldd {} + 2>/dev/null || true; } |
		awk '/^\t/ && match($0, /\/[^ ]+/) { print substr($0, RSTART, RLENGTH) }' | sort -u |
		xargs -r cp --parents -Lt "$root"
	(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
}

bail_out() {
	tail -n 80 "$work/console" | tr -d '\r' | sed 's/^/# /'
	echo "Bail out! $1"
	exit 1
}

make_initramfs
# The archive is in memory while it is unpacked, and the root may fill only half of the rest.
memory=$((${VM_MEMORY:-1024} + 3 * ($(stat -c %s "$work/initramfs") >> 20)))
touch "$work/console"
timeout --foreground "$seconds" qemu-system-x86_64 \
	-accel "${VM_ACCEL:-tcg,thread=single}" -cpu qemu64,-cx16 -smp 2 -m "$memory" \
	-nic none -nodefaults -display none -no-reboot \
	-kernel "$image" -initrd "$work/initramfs" \
	-append "console=ttyS0 loglevel=5 panic=-1 oops=panic tsc=reliable ${VM_APPEND:-}" \
	-serial "file:$work/console" -serial stdio </dev/null ||
	bail_out "QEMU failed, or was still running after $seconds seconds"

! grep -q 'Kernel panic' "$work/console" || bail_out "the kernel panicked"
! grep -qE 'WARNING:|BUG:|INFO: task|Call Trace:' "$work/console" || bail_out "the kernel warned"
! grep -qi deprecated "$work/console" || bail_out "the kernel says that something is deprecated"
grep -q 'guest: finished' "$work/console" || bail_out "the guest's closing line is missing"
grep -q 'guest: finished with 0' "$work/console" || bail_out "the guest's command failed"
