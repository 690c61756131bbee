/* SPDX-License-Identifier: MIT */
/* Finding out how a child ended. */
#ifndef PROCESS_STATUS_H
#define PROCESS_STATUS_H

#include <finloop/process.h>

/* Wait for the child without blocking. Returns false if there is nothing to report yet. */
bool status_collect(int pidfd, struct fin_process_end *end);

#endif
