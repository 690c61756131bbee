// SPDX-License-Identifier: MIT
/* fetch URL [CA-FILE] - write a URL's body to the output. Fails unless the status is 2xx. */
#include <stdio.h>

#include <finloop/finloop.h>
#include <finloop/http_client.h>

/* A download may take any time, as long as it keeps moving. */
static const struct fin_http_client_opts download_opts = {
	.size = sizeof(download_opts),
	.timeout_ns = FIN_NEVER,
	.stall_timeout_ns = FIN_SEC(30),
};

static void on_body(void *ctx, const void *data, size_t len)
{
	fwrite(data, 1, len, stdout);
}

static void on_done(void *succeeded, const struct fin_http_result *result)
{
	if (result->error)
		fprintf(stderr, "fetch: %s\n", result->message);
	else if (result->head->status > 299)
		fprintf(stderr, "fetch: status %d\n", result->head->status);
	else if (fflush(stdout) || ferror(stdout))
		fputs("fetch: cannot write the output\n", stderr);
	else
		*(bool *)succeeded = true;
}

int main(int argc, char **argv)
{
	struct fin_http_request request = { .size = sizeof(request),
					    .url = argv[1],
					    .on_body = on_body };
	struct fin_http_client *client;
	struct fin_loop *loop = NULL;
	bool succeeded = false;
	fin_op op;
	int err;

	if (argc < 2 || argc > 3) {
		fputs("usage: fetch URL [CA-FILE]\n", stderr);
		return 2;
	}
	if (argc == 3) {
		err = fin_tls_new(&request.tls, FIN_OPTS(fin_tls_opts, .ca_file = argv[2]));
		if (err)
			goto out;
	}
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	err = fin_http_client_new(loop, &client, &download_opts);
	if (err)
		goto out;
	op = fin_http_send(client, &request, on_done, &succeeded);
	if (op < 0) {
		err = (int)op;
		goto out;
	}
	fin_loop_run(loop, FIN_RUN_DEFAULT);
out:
	if (err)
		fprintf(stderr, "fetch: %s\n", fin_strerror(err));
	fin_loop_close(loop);
	fin_tls_free(request.tls);
	return !succeeded;
}
