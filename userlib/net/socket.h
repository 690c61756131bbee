/* SPDX-License-Identifier: MIT */
/* What the pool uses of sockets and targets. */
#ifndef NET_SOCKET_H
#define NET_SOCKET_H

#include "io/socket.h"
#include "loop/handle.h"
#include "util/target.h"

#endif
