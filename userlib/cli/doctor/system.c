// SPDX-License-Identifier: MIT
/* Checking io_uring, the module, resource limits and TCP settings, and giving advice on each. */
#include <sys/resource.h>

#include "cli/doctor/doctor.h"

static struct finding *add(struct system_report *host, const char *section, const char *name)
{
	struct finding *finding = &host->findings[host->nr_findings++];

	*finding = (struct finding){ .section = section, .name = name };
	return finding;
}

static void check_limit(struct system_report *host, const char *name, int resource, rlim_t least,
			const char *advice)
{
	struct finding *finding = add(host, "limits", name);
	struct rlimit limit = { 0 };

	getrlimit(resource, &limit);
	if (limit.rlim_cur == RLIM_INFINITY)
		stpcpy(finding->value, "unlimited");
	else
		snprintf(finding->value, sizeof(finding->value), "%llu",
			 (unsigned long long)limit.rlim_cur);
	finding->advice = limit.rlim_cur < least ? advice : NULL;
}

/*
 * The value is fine if it is from @least to @most. If the sysctl is a range, its width is checked.
 */
static void check_sysctl(struct system_report *host, const char *section, const char *name,
			 long least, long most, const char *advice)
{
	struct finding *finding = add(host, section, name);
	long first = 0, last = 0;
	char path[128];
	FILE *file;
	int count;

	snprintf(path, sizeof(path), "/proc/sys/%s", name);
	for (char *dot = path; (dot = strchr(dot, '.'));)
		*dot = '/';
	file = fopen(path, "re");
	count = file ? fscanf(file, "%ld %ld", &first, &last) : 0;
	if (file)
		fclose(file);
	if (count < 1) {
		stpcpy(finding->value, "unknown");
		return;
	}
	snprintf(finding->value, sizeof(finding->value), count == 2 ? "%ld %ld" : "%ld", first,
		 last);
	if (count == 2)
		first = last - first + 1;
	finding->advice = first < least || first > most ? advice : NULL;
}

static int try_ring(void)
{
	struct fin_loop *loop = NULL;
	int err = fin_loop_new(&loop, FIN_OPTS(fin_loop_opts, .engine = FIN_ENGINE_URING));

	return err ?: fin_loop_close(loop);
}

static int try_module(void)
{
	struct fin_watchset *set;
	int err = fin_watchset_open(&set, 1);

	fin_watchset_close(set);
	return err;
}

void system_check(struct system_report *host)
{
	*host = (struct system_report){ .ring_error = try_ring(), .module_error = try_module() };
	check_limit(host, "open_files", RLIMIT_NOFILE, 8192,
		    "Each connection takes one. Raise it with ulimit -n or LimitNOFILE=.");
	check_limit(host, "locked_memory", RLIMIT_MEMLOCK, 1 << 20,
		    "Rings may be made smaller. Raise it with ulimit -l or LimitMEMLOCK=.");
	check_sysctl(host, "limits", "net.core.somaxconn", 1024, INT32_MAX,
		     "A burst of connections overflows the backlog. Set 4096.");
	check_sysctl(
		host, "tcp", "net.ipv4.tcp_tw_reuse", 1, 1,
		"Ports in TIME_WAIT are not reused towards other hosts. If they run out, set 1.");
	check_sysctl(host, "tcp", "net.ipv4.tcp_timestamps", 1, 2,
		     "Without timestamps tcp_tw_reuse does nothing. Set 1.");
	check_sysctl(host, "tcp", "net.ipv4.ip_local_port_range", 20000, 65536,
		     "Few ports to connect from, and a closed one waits 60 s. Set 32768 60999.");
	check_sysctl(
		host, "tcp", "net.ipv4.tcp_keepalive_time", 1, 300,
		"Firewalls forget idle flows sooner. finloop's pools set 30 s; for others, set 240.");
	check_sysctl(host, "tcp", "net.ipv4.tcp_keepalive_intvl", 1, 75,
		     "A dead peer is noticed late. Set 75 or less.");
	check_sysctl(host, "tcp", "net.ipv4.tcp_keepalive_probes", 2, 9,
		     "Too few fail on one lost packet, and too many notice late. Set 3 to 9.");
	check_sysctl(
		host, "tcp", "net.ipv4.tcp_slow_start_after_idle", 0, 0,
		"A pooled connection starts slowly after each pause. For large bodies, set 0.");
}
