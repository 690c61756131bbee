// SPDX-License-Identifier: MIT
/* Upstreams. A request of the user's has one for a moment, and a proxy for as long as it lives. */
#include "http/client/client.h"

/* @url must outlast the upstream. Of @request, only what fin_http_client_route() uses counts. */
int upstream_resolve(struct upstream *upstream, struct client *client, const struct fin_url *url,
		     const struct fin_http_request *request)
{
	*upstream = (struct upstream){
		.client = client,
		.authority = request->flags & FIN_HTTP_OWN_NAMES ? NULL : url->authority,
		.is_secure = url->tls,
	};
	list_init(&upstream->link);
	return client_route(client, &upstream->route, url, request);
}

/* Have the client close the upstream, if it closes first. */
void upstream_keep(struct upstream *upstream)
{
	list_append(&upstream->client->upstreams, &upstream->link);
}

void upstream_close(struct upstream *upstream)
{
	if (!upstream->route)
		return;
	while (upstream->nr_long)
		upstream_end_long(upstream);
	fin_route_put(upstream->route);
	list_remove(&upstream->link);
	upstream->route = NULL;
	upstream->client = NULL;
}

/* As fin_route_begin_long(). Returns whether it has a place. */
bool upstream_begin_long(struct upstream *upstream, bool waits)
{
	if (!upstream->route || fin_route_begin_long(upstream->route, waits))
		return false;
	upstream->nr_long++;
	return true;
}

void upstream_end_long(struct upstream *upstream)
{
	if (!upstream->route)
		return;
	upstream->nr_long--;
	fin_route_end_long(upstream->route);
}
