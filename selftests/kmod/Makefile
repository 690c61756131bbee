# SPDX-License-Identifier: GPL-2.0

TEST_GEN_FILES := $(if $(filter x86_64,$(shell uname -m)),caller32)

include ../lib/collection.mk

# No libc, so that it needs no 32-bit packages.
$(OUTPUT)/caller32: caller32.c $(CURDIR)/../../kmod/uapi/finwatch.h
	$(Q)$(CC) -m32 -O2 -Wall -Wextra -ffreestanding -fno-stack-protector -nostdlib -static \
		-I../../kmod/uapi -idirafter /usr/include/x86_64-linux-gnu $< -o $@
