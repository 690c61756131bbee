# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := $(wildcard *_test.sh)
TEST_GEN_FILES := without_ring
TEST_FILES := ../../scripts/demo.sh ../lib/tap.sh $(BUILD)/examples

include ../lib/collection.mk
