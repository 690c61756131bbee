# SPDX-License-Identifier: GPL-2.0

WITH_HTTP := yes
TEST_PROGS := $(wildcard *_test.sh)
TEST_GEN_FILES := make_certs hardened holder reserve_port
TEST_FILES := ../lib/tap.sh peers.sh backend.js clients.js websocket.js http2.js grpc_peers.py \
	      load.lua $(BUILD)/bin/finloop $(addprefix $(BUILD)/examples/,hello fetch fanout store)

include ../lib/collection.mk

$(OUTPUT)/quantity_test: $(BUILD)/obj/userlib/cli/quantity.o
