# SPDX-License-Identifier: GPL-2.0

TEST_FILES := ../lib/postgres.sh

include ../lib/collection.mk

$(OUTPUT)/cares_test: LIBRARIES += -lcares
$(OUTPUT)/curl_%: LIBRARIES += -lcurl
$(OUTPUT)/hiredis_test $(OUTPUT)/hiredis_pool_test $(OUTPUT)/db_redis_test: LIBRARIES += -lhiredis
$(OUTPUT)/db_postgres_test.o: COMPILE_FLAGS += -isystem $(shell pg_config --includedir)
$(OUTPUT)/db_postgres_test: LIBRARIES += -lpq -lssl -lcrypto
