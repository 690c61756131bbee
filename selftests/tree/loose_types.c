// SPDX-License-Identifier: GPL-2.0
/* The types that no exported call leads to, the module's among them, as variables for abidiff. */
#include <finloop/finloop.h>
#include <finloop/http_handlers.h>

#include "finwatch.h"

enum fin_error error;
enum fin_engine engine;
enum fin_watcher watcher;
enum fin_close_reason reason;
struct fin_watch_event watch_event;

struct finwatch_setup setup;
struct finwatch_add add;
struct finwatch_remove removal;
struct finwatch_event event;
