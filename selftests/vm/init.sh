#!/bin/busybox sh
# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
#
# The guest's init: load the module, run /command with its output on the second serial port, unload.

/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /dev/pts
mount -t devpts devpts /dev/pts
mount -t tmpfs -o mode=1777 tmpfs /tmp
exec </dev/null >/dev/console 2>&1
ln -s /proc/self/fd/1 /dev/stdout
ip link set lo up
[ ! -e /tun.ko ] || insmod /tun.ko
stty -F /dev/ttyS1 -opost
chmod 755 /

# Emulation is some thirty times slower, so long tests do fewer rounds.
export FINLOOP_TEST_DIVISOR=20

{ [ ! -e /finwatch.ko ] || insmod /finwatch.ko; } && (cd /work && sh /command) >/dev/ttyS1 2>&1
status=$?

# Files can outlive their process for a moment, as a ring's do. After that a busy module is a leak.
tries=50
until [ ! -e /finwatch.ko ] || rmmod finwatch 2>/dev/null || [ $((tries -= 1)) = 0 ]; do
	sleep 0.1
done
if [ -e /sys/module/finwatch ]; then
	echo "guest: the module is still in use"
	status=1
fi

echo "guest: finished with $status"
# Setting a terminal's mode waits for its output to drain.
stty -F /dev/ttyS1 -opost
stty -F /dev/ttyS0 sane
reboot -f
