/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A filter with the habits of TLS. Each side sends 'H' and waits for the other's before any data.
 * Data goes in records: a length byte, then up to 200 inverted bytes. A length of 255 is a record
 * with nothing for the user, like a session ticket, and a length of 0 is the orderly end.
 */
#ifndef SELFTESTS_FRAMING_H
#define SELFTESTS_FRAMING_H

#include "support.h"

#define FRAMING_TICKET 255

extern int framings_open;

int framing_push(struct fin_stream *stream);

#endif
