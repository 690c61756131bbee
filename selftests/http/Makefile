# SPDX-License-Identifier: GPL-2.0

WITH_HTTP := yes

include ../lib/collection.mk
