// SPDX-License-Identifier: MIT
/* Loading the certificates, keys and authorities: at the start, and again at each SIGHUP. */
#include <openssl/ssl.h>
#include <stdarg.h>
#include <unistd.h>

#include "cli/serve/serve.h"

/* The TLS settings for clients, or those for backends. */
struct side {
	const struct fin_tls_opts *opts;
	const char *ca_flag, *cert_flag, *key_flag;
	struct fin_tls *tls; /* All workers share these settings. */
	char failure[1024];  /* Why the last load failed, or empty. */
};

static struct side sides[2];
static size_t nr_sides;

static enum {
	RELOAD_NONE,
	RELOAD_RUNNING,
	RELOAD_OUTDATED, /* Another SIGHUP has come, perhaps after the files were read. */
} reload;

__attribute__((format(printf, 2, 3))) static bool fail(struct side *side, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(side->failure, sizeof(side->failure), format, args);
	va_end(args);
	return false;
}

static bool can_read(struct side *side, const char *flag, const char *path)
{
	return !path || !access(path, R_OK) ||
	       fail(side, "--%s %s: %s: name a file that this user can read", flag, path,
		    fin_strerror(-errno));
}

static bool can_read_all(struct side *side)
{
	return can_read(side, side->ca_flag, side->opts->ca_file) &&
	       can_read(side, side->cert_flag, side->opts->cert_file) &&
	       can_read(side, side->key_flag, side->opts->key_file);
}

static bool load(struct side *side, struct fin_tls **tls)
{
	const struct fin_tls_opts *opts = side->opts;
	int err;

	side->failure[0] = '\0';
	if (!can_read_all(side))
		return false;
	err = fin_tls_new(tls, opts);
	if (err == -FIN_EKEYFILE && !opts->key_file)
		return fail(side, "--%s %s holds no key for its certificate: add --%s FILE",
			    side->cert_flag, opts->cert_file, side->key_flag);
	if (err == -FIN_EKEYFILE)
		return fail(side, "--%s %s: %s", side->key_flag, opts->key_file, fin_strerror(err));
	if (err == -FIN_ECAFILE)
		return fail(side, "--%s %s: %s", side->ca_flag, opts->ca_file ?: "is needed",
			    fin_strerror(err));
	if (err)
		return fail(side, "--%s %s: %s", side->cert_flag, opts->cert_file ?: "",
			    fin_strerror(err));
	return true;
}

/* Returns settings that SIGHUP renews, or exits. @opts must last. */
struct fin_tls *certificates_load(const struct fin_tls_opts *opts, const char *ca_flag,
				  const char *cert_flag, const char *key_flag)
{
	struct side *side = &sides[nr_sides++];

	if (!opts->cert_file && (opts->key_file || (opts->flags & FIN_TLS_SERVER)))
		die(EXIT_USAGE, "--%s needs a certificate: add --%s FILE",
		    opts->key_file ? key_flag : ca_flag, cert_flag);
	*side = (struct side){
		.opts = opts, .ca_flag = ca_flag, .cert_flag = cert_flag, .key_flag = key_flag
	};
	if (!load(side, &side->tls))
		die(EXIT_FAILURE, "%s", side->failure);
	return side->tls;
}

/* Tell of files that only root could read now, and not months later when a renewal fails. */
void certificates_check_access(void)
{
	for (struct side *side = sides; config.user && side < sides + nr_sides; side++) {
		if (!can_read_all(side))
			report("as --user %s, SIGHUP will not be able to load %s", config.user,
			       side->failure);
	}
}

static bool has_expired(const struct fin_tls *tls)
{
	const X509 *cert = SSL_CTX_get0_certificate(fin_tls_openssl_ctx(tls));

	return cert && X509_cmp_current_time(X509_get0_notAfter(cert)) < 0;
}

/* A key is private before any handshake uses it, even if its path changes during the load. */
static void renew(struct side *side)
{
	struct fin_tls *tls = NULL;
	int err = fin_http_private_files_refresh(config.files.private_files);

	if (!err && load(side, &tls)) {
		if (has_expired(tls))
			fail(side, "--%s %s: the certificate has expired", side->cert_flag,
			     side->opts->cert_file);
		else
			err = fin_http_private_files_refresh(config.files.private_files) ?:
				      fin_tls_replace(side->tls, tls);
	}
	if (err)
		fail(side, "%s", fin_strerror(err));
	fin_tls_free(tls);
}

/* This runs off the loop's thread, and has sides[] to itself until renewed() is called. */
static ssize_t renew_all(void *loop)
{
	for (size_t i = 0; i < nr_sides; i++)
		renew(&sides[i]);
	return 0;
}

static void report_outcome(const struct side *side, int err)
{
	const char *whom = side->opts->flags & FIN_TLS_SERVER ? "clients" : "backends";

	if (err || side->failure[0])
		report("keeping the old certificates for %s: %s", whom,
		       err ? fin_strerror(err) : side->failure);
	else
		report("loaded the certificates for %s again", whom);
}

static void renewed(void *loop, ssize_t result)
{
	if (reload == RELOAD_OUTDATED) {
		reload = RELOAD_RUNNING;
		result = fin_work(loop, renew_all, renewed, loop);
		if (result > 0)
			return;
	}
	reload = RELOAD_NONE;
	for (size_t i = 0; i < nr_sides; i++)
		report_outcome(&sides[i], (int)result);
	systemd_notify_ready();
}

void certificates_reload(struct fin_loop *loop)
{
	fin_op op;

	systemd_notify_reloading();
	if (reload != RELOAD_NONE) {
		reload = RELOAD_OUTDATED;
		return;
	}
	reload = RELOAD_RUNNING;
	op = nr_sides ? fin_work(loop, renew_all, renewed, loop) : 0;
	if (op <= 0)
		renewed(loop, op);
}
