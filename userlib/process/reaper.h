/* SPDX-License-Identifier: MIT */
/* Waiting for children whose handles have been closed, and whose loops may be gone. */
#ifndef PROCESS_REAPER_H
#define PROCESS_REAPER_H

/* Takes over @pidfd, unless it fails for lack of a thread, a descriptor or memory. */
int reaper_adopt(int pidfd);

#endif
