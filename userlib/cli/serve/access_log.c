// SPDX-License-Identifier: MIT
/* Counting requests, and logging them in the "combined" format with the duration and any error. */
#include <inttypes.h>
#include <unistd.h>

#include "cli/serve/serve.h"

#define FIXED_PARTS_SIZE 512

static void note_failure(void *ctx, ssize_t result)
{
	if (result >= 0)
		return;
	worker.counts.log_failures++;
	complain("--access-log %s: %s", config.access_log, fin_strerror(result));
}

/* Mark the new file as private now, while it still has the log's name. */
static void opened(void *ctx, ssize_t result)
{
	if (result >= 0) {
		private_files_refresh(note_failure);
		return;
	}
	worker.counts.log_failures++;
	complain("--access-log %s: %s: going on with the file that was open", config.access_log,
		 fin_strerror(result));
}

void access_log_reopen(void *unused)
{
	note_failure(NULL, fin_log_open(worker.log, config.access_log, opened, NULL));
}

int access_log_start(void)
{
	int err = config.access_log ?
			  fin_log_new(worker.loop, &worker.log,
				      FIN_OPTS(fin_log_opts, .on_error = note_failure)) :
			  0;

	if (err || !worker.log)
		return err;
	if (!logs_to_file())
		return fin_log_adopt(worker.log, dup(STDOUT_FILENO));
	access_log_reopen(NULL);
	return 0;
}

static const char *time_text(void)
{
	time_t now = time(NULL);
	struct tm tm;

	if (now != worker.log_time)
		strftime(worker.log_time_text, sizeof(worker.log_time_text), "%d/%b/%Y:%T +0000",
			 gmtime_r(&now, &tm));
	worker.log_time = now;
	return worker.log_time_text;
}

static void write_line(const struct fin_http_summary *summary)
{
	const struct fin_http_head *head = summary->head;
	const char *referer = (head ? fin_http_find_header(head, "Referer") : NULL) ?: "-";
	const char *agent = (head ? fin_http_find_header(head, "User-Agent") : NULL) ?: "-";
	size_t theirs = (head ? strlen(head->target) : 0) + strlen(referer) + strlen(agent);
	char *line = fin_block_get(worker.loop, FIXED_PARTS_SIZE + ESCAPED_SIZE(theirs)), *out;

	if (!line) {
		note_failure(NULL, -ENOMEM);
		return;
	}
	out = line + sprintf(line, "%s - - [%s] \"%s", summary->peer, time_text(),
			     head ? head->method : "-");
	if (head)
		out = stpcpy(put_escaped(stpcpy(out, " "), head->target),
			     head->minor_version ? " HTTP/1.1" : " HTTP/1.0");
	/* By nginx's convention, 499 means that the client left before any response. */
	out += sprintf(out, "\" %d %" PRIu64 " \"", summary->status ?: 499, summary->body_bytes);
	out = put_escaped(stpcpy(put_escaped(out, referer), "\" \""), agent);
	out += sprintf(out, "\" %.6f \"%s\"\n", (double)summary->duration_ns / 1e9,
		       summary->error ? fin_strerror(summary->error) : "-");
	note_failure(NULL, fin_log_write(worker.log, line, out - line));
	fin_block_put(worker.loop, line);
}

void access_log_add(void *unused, const struct fin_http_summary *summary)
{
	worker.counts.responses[summary->status / 100]++;
	if (worker.log && summary->status != 101)
		write_line(summary);
}

/* A WebSocket is counted when it opens, but logged when it closes, with its bytes and duration. */
void access_log_add_tunnel(const struct fin_http_summary *summary)
{
	if (worker.log)
		write_line(summary);
}
