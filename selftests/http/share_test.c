// SPDX-License-Identifier: GPL-2.0
/* Two clients under one limit of one connection, which therefore has to move between them. */
#include "tls_backend.h"

static struct fin_http_client *clients[2];

static void open_clients(struct fin_tls *first, struct fin_tls *second)
{
	struct fin_pool_share *share;

	MUST(fin_pool_share_new(&share, 1, 1));
	for (int i = 0; i < 2; i++)
		MUST(fin_http_client_new(
			loop, &clients[i],
			FIN_OPTS(fin_http_client_opts, .tls = i ? second : first,
				 .pool = FIN_OPTS(fin_pool_opts, .share = share))));
	fin_pool_share_free(share);
}

static int fetch_with(int index)
{
	client = clients[index];
	far_fetch(1, "GET");
	return answer.result.error;
}

TEST_F(client, a_connection_moves_with_its_tls_and_its_count_of_requests)
{
	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	open_clients(trusting, trusting);
	far.response = "HTTP/1.1 204 -\r\nKeep-Alive: max=3\r\n\r\n";
	for (int i = 0; i < 5; i++) {
		EXPECT_EQ(0, fetch_with(i % 2));
		EXPECT_EQ(i < 4 ? 1 : 2, far.handshakes);
	}
	far_close_all();
}

TEST_F(client, clients_with_the_default_settings_share_a_connection_to_a_list)
{
	char target[FIN_ADDR_TEXT_MAX];

	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	setenv("SSL_CERT_FILE", "ca.pem", 1);
	open_clients(NULL, NULL);
	for (int i = 0; i < 2; i++) {
		client = clients[i];
		MUST(START(.connect_to = fin_addr_format(&backend_addr, target),
			   .flags = FIN_HTTP_OWN_NAMES));
		SERVE_UNTIL(answer.calls);
		EXPECT_EQ(200, answer.status);
	}
	EXPECT_EQ(1, far.handshakes);
	far_close_all();
}

TEST_F(client, a_client_that_verifies_does_not_use_the_connection_of_one_that_does_not)
{
	struct fin_tls *insecure;

	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	MUST(fin_tls_new(&insecure, FIN_OPTS(fin_tls_opts, .flags = FIN_TLS_INSECURE)));
	open_clients(insecure, NULL);
	fin_tls_free(insecure);
	EXPECT_EQ(0, fetch_with(0));
	EXPECT_GT(0, fetch_with(1));
	EXPECT_EQ(FIN_HTTP_TLS, answer.result.stage);
	EXPECT_EQ(1, far.requests);
	far_close_all();
}

TEST_HARNESS_MAIN
