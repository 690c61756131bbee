/* SPDX-License-Identifier: MIT */
#ifndef CLI_SERVE_ADDRESS_SPACE_H
#define CLI_SERVE_ADDRESS_SPACE_H

#include <finloop/loop.h>

/* How many workers, and then how many connections, the limit has room for. */
uint32_t address_space_workers(void);
uint32_t address_space_connections(void);
/* Call this before there is a second thread. It ends the process if the limit is too low. */
void address_space_divide(struct fin_loop_opts *worker_opts);

#endif
