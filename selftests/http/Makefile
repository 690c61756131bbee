# SPDX-License-Identifier: GPL-2.0

WITH_HTTP := yes

include ../lib/collection.mk

# The library hides these names.
$(OUTPUT)/rules_test: $(patsubst %,$(BUILD)/obj/userlib/http/%.o,buffer date fields hop_by_hop message \
		      percent range token $(addprefix handlers/,cidr conditional media_type negotiation path))
