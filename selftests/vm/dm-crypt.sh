#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# In the guest: put /tmp on ext4 on dm-crypt on a RAM disk, and run the file tests there on each
# engine. A second encrypted disk is left bare. Reports as run_kselftest.sh does.
set -e

SECTORS=32768
KEY=$(head -c 32 /dev/urandom | od -An -tx1 | tr -d ' \n')

# encrypt NAME DEVICE
encrypt() {
	./dmsetup create "$1" --noudevsync --table "0 $SECTORS crypt aes-xts-plain64 $KEY 0 $2 0"
}

for module in brd dm-mod dm-crypt ecb xts; do
	insmod modules/$module.ko
done
encrypt files /dev/ram0
encrypt bare /dev/ram1
./mke2fs -q -t ext4 -b 4096 /dev/dm-0
mount -t ext4 /dev/dm-0 /tmp
export FINLOOP_TEST_SCRATCH_DISK=/dev/dm-1

echo 1..6
number=0
for test in nonblock_test parity_test tier_test; do
	for engine in uring epoll; do
		verdict=ok
		FINLOOP_ENGINE=$engine ./$test >/log 2>&1 || verdict="not ok"
		sed 's/^/# /' /log
		echo "$verdict $((number += 1)) selftests: fs: $test # on $engine"
	done
done
