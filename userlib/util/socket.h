/* SPDX-License-Identifier: MIT */
/* Making sockets and setting their options. No call waits for a peer, so each is made directly. */
#ifndef UTIL_SOCKET_H
#define UTIL_SOCKET_H

#include <finloop/addr.h>

int socket_open(const struct fin_addr *addr, int type);
int socket_bind(int fd, const struct fin_addr *addr, int type, unsigned int flags);
int socket_open_bound(const struct fin_addr *addr, int type, unsigned int flags);
bool socket_adopt(int fd);

int socket_get(int fd, int option);
bool socket_is_tcp(int fd);
uint64_t socket_cookie(int fd);
int socket_addr(int fd, struct fin_addr *addr);
int socket_peer_addr(int fd, struct fin_addr *addr);

int socket_set_nodelay(int fd, bool nodelay);
int socket_set_keepalive(int fd, uint64_t idle_ns, uint64_t interval_ns, unsigned int count);
int socket_set_user_timeout(int fd, uint64_t timeout_ns);
size_t socket_segment_size(int fd);
bool socket_uses_bbr(int fd);
void socket_acknowledge_now(int fd);
bool socket_would_block(int fd);
void socket_reset_on_close(int fd);

#endif
