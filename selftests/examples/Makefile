# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := $(wildcard *_test.sh)
TEST_FILES := ../lib/tap.sh $(BUILD)/examples

include ../lib/collection.mk
