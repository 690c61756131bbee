# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := order_test.sh
TEST_GEN_FILES := replay
TEST_FILES := ../lib/tap.sh generate.js

include ../lib/collection.mk
