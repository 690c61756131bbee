/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELFTESTS_CERTS_H
#define SELFTESTS_CERTS_H

/*
 * Write these into the current directory. Each but the first has its key behind its certificate.
 *
 *   ca.pem        the authority
 *   server.pem    from it, for localhost, backend.test, 127.0.0.1 and 127.0.0.2
 *   client.pem    from it, for "client"
 *   expired.pem   as server.pem, until yesterday
 *   stranger.pem  as server.pem, from nobody
 *
 * localhost.pem and 127.0.0.1.pem are from the authority too, and have only that common name.
 */
void make_certs(void);

/*
 * Write leaf.pem, middle.pem and root.pem, whose lifetimes are in @seconds. Each is
 * from the next. leaf.pem has the names of server.pem, and then its key and middle.pem.
 */
void make_chain(const long seconds[3]);

#endif
