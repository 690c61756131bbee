# SPDX-License-Identifier: GPL-2.0

obj-m := finwatch.o
finwatch-y := kmod/device.o kmod/quota.o kmod/watch.o
