// SPDX-License-Identifier: GPL-2.0
/* POSTs to a backend that sends GOAWAY at random, on a link with real delay. */
#include "h2_backend.h"
#include "link.h"

#define POSTS	10000
#define AT_ONCE 150

static struct post {
	fin_op op;
	size_t len;
	int times_processed;
} posts[POSTS];

static struct fin_http_client *client;
static char url[64], pattern[2000];
static int total, started, finished, repeated, goaways;

static void start_post(void);

static void post_done(void *ctx, const struct fin_http_result *result)
{
	MUST(result->error);
	finished++;
	repeated += result->retried;
	start_post();
}

static void write_body(void *ctx)
{
	struct post *post = ctx;

	MUST(fin_http_write(client, post->op, pattern, post->len));
	MUST(fin_http_end(client, post->op));
}

static void start_post(void)
{
	struct post *post = &posts[started];
	bool is_streamed = random_below(2);
	char target[16];

	if (started == total)
		return;
	sprintf(target, "/%d", started++);
	post->len = random_below(sizeof(pattern));
	post->op = MUST(fin_http_send(
		client,
		FIN_OPTS(fin_http_request, .method = "POST", .url = url, .target = target,
			 .flags = FIN_HTTP_H2C, .body = is_streamed ? NULL : pattern,
			 .body_len = is_streamed ? FIN_HTTP_UNKNOWN : post->len,
			 .on_writable = is_streamed ? write_body : NULL),
		post_done, post));
}

static void go_away_at_random(struct seen *seen)
{
	if (random_below(100))
		return;
	put_goaway(seen->end, seen->id > 1 ? seen->id - 2 * random_below(2) : 0);
	goaways++;
}

static void process(struct seen *seen)
{
	struct post *post = &posts[atoi(strstr(seen->text, ":path: /") + strlen(":path: /"))];

	CHECK(seen->body_len == post->len);
	post->times_processed++;
	put_ok(seen);
}

static bool owes_nothing(const struct end *end)
{
	for (int i = 0; i < far.nr_seen; i++) {
		if (far.seen[i].end == end && far.seen[i].id <= end->limit &&
		    !far.seen[i].has_ended)
			return false;
	}
	return !end->output_len;
}

/* Every other connection is not left for the client to close, so that requests cross a FIN too. */
static void shut_down_finished(void)
{
	for (int i = 0; i < far.nr_ends; i += 2) {
		struct end *end = far.ends[i];

		if (end->fd >= 0 && end->limit != INT32_MAX && owes_nothing(end))
			shutdown(end->fd, SHUT_WR);
	}
}

FIXTURE(link){};

FIXTURE_SETUP(link)
{
	struct fin_addr addr;

	if (!link_start(FIN_MS(2)))
		SKIP(return, "needs a network namespace and /dev/net/tun");
	rig_setup();
	far_start(own(peer_listen(&addr, "0.0.0.0:0")), false);
	sprintf(url, "http://" LINK_FAR ":%u", fin_addr_port(&addr));
	MUST(fin_http_client_new(loop, &client,
				 FIN_OPTS(fin_http_client_opts, .timeout_ns = FIN_NEVER)));
}

FIXTURE_TEARDOWN(link)
{
	far_close_all();
	rig_teardown();
}

TEST_F_TIMEOUT(link, no_post_fails_and_none_is_processed_twice, 300)
{
	total = rounds(POSTS);
	pattern_fill(pattern, sizeof(pattern), 0);
	far.on_head = go_away_at_random;
	far.on_end = process;
	for (int i = 0; i < AT_ONCE; i++)
		start_post();
	while (finished < total) {
		int before = finished;

		SERVE_UNTIL((shut_down_finished(), finished > before));
	}
	for (int i = 0; i < total; i++) {
		ASSERT_EQ(1, posts[i].times_processed);
	}
	TH_LOG("%d POSTs met %d GOAWAYs, and %d were repeated", total, goaways, repeated);
	EXPECT_LT(0, repeated);
}

TEST_HARNESS_MAIN
