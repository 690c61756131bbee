// SPDX-License-Identifier: GPL-2.0
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "certs.h"
#include "support.h"

#define SERVER_NAMES "DNS:localhost,DNS:backend.test,IP:127.0.0.1,IP:127.0.0.2"
#define AUTHORITY    "critical,CA:TRUE"
#define DAY	     (24L * 60 * 60)

struct identity {
	X509 *cert;
	EVP_PKEY *key;
};

static struct identity issue(const char *name, int nid, const char *extension, long seconds,
			     const struct identity *issuer)
{
	struct identity made = { X509_new(), EVP_EC_gen("P-256") };
	X509_EXTENSION *added = X509V3_EXT_conf_nid(NULL, NULL, nid, extension);
	char path[32];
	FILE *file;

	X509_set_version(made.cert, X509_VERSION_3);
	ASN1_INTEGER_set(X509_get_serialNumber(made.cert), 1 + random_below(1 << 30));
	X509_time_adj_ex(X509_getm_notBefore(made.cert), -2, 0, NULL);
	X509_time_adj_ex(X509_getm_notAfter(made.cert), 0, seconds, NULL);
	X509_NAME_add_entry_by_txt(X509_get_subject_name(made.cert), "CN", MBSTRING_ASC,
				   (const unsigned char *)name, -1, -1, 0);
	X509_set_issuer_name(made.cert, X509_get_subject_name((issuer ?: &made)->cert));
	X509_set_pubkey(made.cert, made.key);
	X509_add_ext(made.cert, added, -1);
	X509_EXTENSION_free(added);
	CHECK(X509_sign(made.cert, (issuer ?: &made)->key, EVP_sha256()));

	snprintf(path, sizeof(path), "%s.pem", name);
	file = fopen(path, "w");
	CHECK(file && PEM_write_X509(file, made.cert));
	CHECK(nid == NID_basic_constraints ||
	      PEM_write_PrivateKey(file, made.key, NULL, NULL, 0, NULL, NULL));
	fclose(file);
	return made;
}

static void free_identities(const struct identity *all, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		X509_free(all[i].cert);
		EVP_PKEY_free(all[i].key);
	}
}

void make_certs(void)
{
	struct identity ca = issue("ca", NID_basic_constraints, AUTHORITY, 2 * DAY, NULL);
	struct identity all[] = {
		ca,
		issue("server", NID_subject_alt_name, SERVER_NAMES, 2 * DAY, &ca),
		issue("client", NID_subject_alt_name, "DNS:client", 2 * DAY, &ca),
		issue("expired", NID_subject_alt_name, SERVER_NAMES, -DAY, &ca),
		issue("stranger", NID_subject_alt_name, SERVER_NAMES, 2 * DAY, NULL),
		issue("localhost", NID_ext_key_usage, "serverAuth", 2 * DAY, &ca),
		issue("127.0.0.1", NID_ext_key_usage, "serverAuth", 2 * DAY, &ca),
	};

	free_identities(all, sizeof(all) / sizeof(all[0]));
}

void make_chain(const long seconds[3])
{
	struct identity chain[3];
	FILE *file;

	chain[2] = issue("root", NID_basic_constraints, AUTHORITY, seconds[2], NULL);
	chain[1] = issue("middle", NID_basic_constraints, AUTHORITY, seconds[1], &chain[2]);
	chain[0] = issue("leaf", NID_subject_alt_name, SERVER_NAMES, seconds[0], &chain[1]);
	file = fopen("leaf.pem", "a");
	CHECK(file && PEM_write_X509(file, chain[1].cert));
	fclose(file);
	free_identities(chain, 3);
}
