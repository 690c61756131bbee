# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := $(wildcard *_test.sh)
TEST_GEN_FILES := without_ring reserve_port
TEST_FILES := ../../scripts/demo.sh ../lib/tap.sh ../lib/postgres.sh ../cli/peers.sh \
	      ../cli/backend.js $(BUILD)/examples

vpath reserve_port.c ../cli

include ../lib/collection.mk
