/* SPDX-License-Identifier: GPL-2.0 */
/* Running finloop serve as a process of its own. */
#ifndef SELFTESTS_CLI_PROXY_H
#define SELFTESTS_CLI_PROXY_H

#include <limits.h>
#include <sys/prctl.h>

#include <kselftest_harness.h>

#include "rig.h"

/* Start a process that ends with the test, and has none of its descriptors but @fd, as number 3. */
static inline pid_t fork_with(int fd)
{
	pid_t pid = MUST(fork());

	if (pid) {
		close(fd);
		return pid;
	}
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
	MUST(dup2(fd, 3));
	closefrom(4);
	return 0;
}

static char command[PATH_MAX], proxy_url[64];
static struct fin_addr proxy_addr;
static FILE *proxy_output;
static pid_t proxy;

static inline void rig_setup_for_proxy(void)
{
	CHECK(realpath("finloop", command));
	rig_setup();
}

/* @flags is a list that ends with NULL. */
static inline void start_proxy(char *const *flags)
{
	char *args[16] = { command, "serve", "--listen=127.0.0.1:0", "--workers=1" };
	int output[2];

	for (int i = 0; flags[i]; i++)
		args[4 + i] = flags[i];
	MUST(pipe(output));
	proxy = fork_with(output[1]);
	if (!proxy) {
		MUST(dup2(3, STDOUT_FILENO));
		MUST(execv(command, args));
	}
	proxy_output = fdopen(output[0], "r");
	CHECK(fscanf(proxy_output, "listening on %63s", proxy_url) == 1);
	MUST(fin_addr_parse(&proxy_addr, proxy_url + strlen("http://")));
}

/* Returns its exit status, which under the sanitizers also tells of leaks. */
static inline int stop_proxy(void)
{
	int status;

	MUST(kill(proxy, SIGTERM));
	status = exit_status(proxy);
	fclose(proxy_output);
	return status;
}

#endif
