/* SPDX-License-Identifier: MIT */
/* All of libfinloop's headers. */
#ifndef FINLOOP_FINLOOP_H
#define FINLOOP_FINLOOP_H

#include <finloop/addr.h>
#include <finloop/base.h>
#include <finloop/filter.h>
#include <finloop/fs.h>
#include <finloop/handle.h>
#include <finloop/loop.h>
#include <finloop/pool.h>
#include <finloop/stream.h>
#include <finloop/tcp.h>
#include <finloop/timer.h>
#include <finloop/watch.h>

#endif
