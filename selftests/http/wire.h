/* SPDX-License-Identifier: GPL-2.0 */
/* Speaking HTTP by hand, on a plain socket, while the loop runs. */
#ifndef SELFTESTS_HTTP_WIRE_H
#define SELFTESTS_HTTP_WIRE_H

#include <finloop/http_client.h>
#include <finloop/http_server.h>
#include <kselftest_harness.h>

#include "rig.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define EXPECT_HAS(text, part)                                                           \
	do {                                                                             \
		const char *whole = (text);                                              \
		EXPECT_NE(NULL, strstr(whole, part)) TH_LOG("no %s in %s", part, whole); \
	} while (0)

static char received_text[1 << 18];

static inline bool send_some(int fd, const char **text, size_t *len)
{
	ssize_t sent = *len ? send(fd, *text, *len, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;

	*text += sent > 0 ? sent : 0;
	*len -= sent > 0 ? sent : 0;
	return !*len || (sent < 0 && errno != EAGAIN);
}

static inline void send_text(int fd, const char *text)
{
	size_t len = strlen(text);

	if (!send_some(fd, &text, &len))
		POLL_UNTIL(send_some(fd, &text, &len));
}

/* Send one byte at a time, so that the parser meets every possible split. */
static inline void send_slowly(int fd, const char *text)
{
	for (; *text; text++) {
		send(fd, text, 1, MSG_NOSIGNAL);
		run_iterations(2);
	}
}

static inline bool has_received(int fd, const char *end)
{
	ssize_t len = recv(fd, received_text, sizeof(received_text) - 1, MSG_PEEK | MSG_DONTWAIT);

	received_text[len > 0 ? len : 0] = '\0';
	return strstr(received_text, end);
}

/* Receive up to and including @end. */
static inline const char *receive_until(int fd, const char *end)
{
	ssize_t len;

	POLL_UNTIL(has_received(fd, end));
	len = strstr(received_text, end) - received_text + strlen(end);
	CHECK(recv(fd, received_text, len, 0) == len);
	received_text[len] = '\0';
	return received_text;
}

static inline const char *receive_head(int fd)
{
	return receive_until(fd, "\r\n\r\n");
}

static int hangup_error; /* This is 0 after a FIN. */

static inline bool has_hung_up(int fd, size_t *len)
{
	ssize_t got = recv(fd, received_text + *len, sizeof(received_text) - 1 - *len,
			   MSG_DONTWAIT);

	hangup_error = got < 0 ? errno : 0;
	*len += got > 0 ? got : 0;
	received_text[*len] = '\0';
	return got <= 0 && hangup_error != EAGAIN;
}

/* Receive until the connection ends. */
static inline const char *receive_all(int fd)
{
	size_t len = 0;

	POLL_UNTIL(has_hung_up(fd, &len));
	return received_text;
}

/* What the callbacks of a request have seen. */
struct answer {
	int calls;
	struct fin_http_result result; /* Its pointers are no longer valid. */
	char message[256];
	char body[256];
	int status;
	int interims;
	int writables;
	size_t streamed;
};

static inline void note_result(void *ctx, const struct fin_http_result *result)
{
	struct answer *answer = ctx;

	answer->calls++;
	answer->result = *result;
	answer->status = result->head ? result->head->status : 0;
	snprintf(answer->message, sizeof(answer->message), "%s", result->message);
	snprintf(answer->body, sizeof(answer->body), "%s", result->body);
}

#endif
