/* SPDX-License-Identifier: MIT */
/* All of libfinloop's headers, but for the adapters. */
#ifndef FINLOOP_FINLOOP_H
#define FINLOOP_FINLOOP_H

#include <finloop/addr.h>
#include <finloop/attr.h>
#include <finloop/base.h>
#include <finloop/conn.h>
#include <finloop/dir.h>
#include <finloop/event.h>
#include <finloop/extend.h>
#include <finloop/filter.h>
#include <finloop/fs.h>
#include <finloop/handle.h>
#include <finloop/log.h>
#include <finloop/loop.h>
#include <finloop/metrics.h>
#include <finloop/monitor.h>
#include <finloop/pool.h>
#include <finloop/process.h>
#include <finloop/resolve.h>
#include <finloop/socket.h>
#include <finloop/stats.h>
#include <finloop/stream.h>
#include <finloop/thread.h>
#include <finloop/timer.h>
#include <finloop/try.h>
#include <finloop/udp.h>
#include <finloop/unix.h>
#include <finloop/watch.h>

#endif
