// SPDX-License-Identifier: MIT
/*
 * postgres CONNINFO STATEMENT [PARAMETER...] - run a statement on a pool of libpq's connections.
 *
 *	postgres 'host=db1,db2 user=app' 'select name from ads where id = $1' 42
 */
#include <stdio.h>

#include <finloop/adapters/libpq.h>
#include <finloop/finloop.h>

static void on_result(void *status, const PGresult *result, const struct fin_db_error *error)
{
	if (error) {
		fprintf(stderr, "postgres: %s%s\n", error->message,
			error->fate == FIN_DB_UNKNOWN ? " (the statement may have run)" : "");
		return;
	}
	for (int row = 0; row < PQntuples(result); row++) {
		for (int column = 0; column < PQnfields(result); column++)
			printf("%s%s", column ? "|" : "", PQgetvalue(result, row, column));
		putchar('\n');
	}
	*(int *)status = 0;
}

int main(int argc, char **argv)
{
	char message[FIN_MESSAGE_MAX] = "";
	struct fin_loop *loop = NULL;
	struct fin_db *db = NULL;
	int status = 1, err;
	fin_op op;

	if (argc < 3) {
		fprintf(stderr, "usage: postgres CONNINFO STATEMENT [PARAMETER...]\n");
		return 2;
	}
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	err = fin_libpq_new(loop, &db, argv[1], FIN_OPTS(fin_db_opts, .message = message));
	if (err)
		goto out;
	op = fin_libpq_query(db, argv[2], argc - 3, (const char **)argv + 3, on_result, &status);
	err = op < 0 ? (int)op : fin_loop_run(loop, FIN_RUN_DEFAULT);
out:
	if (err)
		fprintf(stderr, "postgres: %s\n", message[0] ? message : fin_strerror(err));
	fin_loop_close(loop);
	return status;
}
