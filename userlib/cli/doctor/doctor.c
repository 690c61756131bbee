// SPDX-License-Identifier: MIT
/* finloop doctor: its report, as text and as JSON. */
#include "cli/doctor/doctor.h"
#include "cli/flags.h"

/* The text shows this many groups of each state, and the JSON shows all. */
#define TEXT_GROUPS 10

static const char *const states[NR_STATES] = {
	[TCP_ESTABLISHED] = "ESTABLISHED",
	[TCP_SYN_SENT] = "SYN_SENT",
	[TCP_SYN_RECV] = "SYN_RECV",
	[TCP_FIN_WAIT1] = "FIN_WAIT1",
	[TCP_FIN_WAIT2] = "FIN_WAIT2",
	[TCP_TIME_WAIT] = "TIME_WAIT",
	[TCP_CLOSE] = "CLOSE",
	[TCP_CLOSE_WAIT] = "CLOSE_WAIT",
	[TCP_LAST_ACK] = "LAST_ACK",
	[TCP_LISTEN] = "LISTEN",
	[TCP_CLOSING] = "CLOSING",
};

static const char *ring_advice(int error)
{
	switch (-error) {
	case 0:
		return NULL;
	case FIN_EENGINE:
	case FIN_EWATCHER:
	case FIN_EPOOLSIZE:
		return "The kernel is not at fault: no loop starts until that variable is corrected.";
	case FIN_ESECCOMP:
		return "Programs run on epoll. Allow io_uring_setup, io_uring_enter and io_uring_register.";
	case FIN_ESYSCTL:
		return "Programs run on epoll. Set it to 0, or join the group in kernel.io_uring_group.";
	default:
		return "Programs run on epoll, with files on threads.";
	}
}

static const char *module_advice(int error)
{
	if (error == -EACCES)
		return "Join the group that owns /dev/finwatch. Until then, pools poll.";
	return error ? "Pools poll, so a stopped process keeps its CLOSE_WAIT. To cure that: modprobe finwatch." :
		       NULL;
}

static void print_advice(const char *advice)
{
	if (advice)
		printf("      %s\n", advice);
}

static void print_part(const char *name, int error, const char *advice)
{
	printf("  %-10s%s%s\n", name, error ? "not usable: " : "usable",
	       error ? fin_strerror(error) : "");
	print_advice(advice);
}

static void print_groups(const struct socket_report *sockets, int state, const char *meaning)
{
	size_t shown = 0;

	if (!sockets->by_state[state])
		return;
	printf("\n%s: %s\n", states[state], meaning);
	for (const struct socket_group *group = sockets->groups;
	     group < sockets->groups + sockets->nr_groups; group++) {
		if (group->state != state || ++shown > TEXT_GROUPS)
			continue;
		printf("  %7zu  %s %s", group->count, group->port ? "from" : "to", group->peer);
		if (group->port)
			printf(" on port %u", group->port);
		if (group->pid)
			printf(", %s%s (pid %d)\n",
			       !group->inferred || group->port ? "" : "also connected: ",
			       group->process, group->pid);
		else
			puts(", process unknown");
	}
	if (shown > TEXT_GROUPS)
		printf("  and %zu smaller groups, which --json lists\n", shown - TEXT_GROUPS);
}

static void print_text(const struct system_report *host, const struct socket_report *sockets)
{
	puts("Kernel");
	print_part("io_uring", host->ring_error, ring_advice(host->ring_error));
	print_part("finwatch", host->module_error, module_advice(host->module_error));
	for (size_t i = 0; i < host->nr_findings; i++) {
		const struct finding *finding = &host->findings[i];

		if (!i || strcmp(finding->section, finding[-1].section) != 0)
			puts(i ? "\nTCP settings" : "\nLimits");
		printf("  %-36s%s\n", finding->name, finding->value);
		print_advice(finding->advice);
	}
	puts("\nTCP sockets in this network namespace");
	if (sockets->error)
		printf("  cannot read /proc/net/tcp: %s\n", fin_strerror(sockets->error));
	for (int state = 1; state < NR_STATES; state++) {
		if (sockets->by_state[state] || state == TCP_CLOSE_WAIT || state == TCP_TIME_WAIT)
			printf("  %7zu  %s\n", sockets->by_state[state], states[state]);
	}
	print_groups(sockets, TCP_CLOSE_WAIT,
		     "the peer has closed, and the program has not. A request on one fails.");
	print_groups(sockets, TCP_TIME_WAIT,
		     "this side closed first. Many to one peer mean that it is not pooled.");
	if (sockets->has_hidden && sockets->nr_groups)
		puts("\nRun as root to see other users' processes.");
}

/* Every string is ASCII here, since untrusted text has been escaped. */
static void json_string(const char *before, const char *text)
{
	fputs(before, stdout);
	if (!text) {
		fputs("null", stdout);
		return;
	}
	putchar('"');
	for (; *text; text++)
		printf(*text == '"' || *text == '\\' ? "\\%c" : "%c", *text);
	putchar('"');
}

static void json_part(const char *name, int error, const char *advice)
{
	printf("  \"%s\": {\"usable\": %s", name, error ? "false" : "true");
	json_string(", \"reason\": ", error ? fin_strerror(error) : NULL);
	json_string(", \"advice\": ", advice);
	puts("},");
}

static void json_section(const struct system_report *host, const char *section)
{
	const char *separator = "";

	printf("  \"%s\": {", section);
	for (const struct finding *finding = host->findings;
	     finding < host->findings + host->nr_findings; finding++) {
		if (strcmp(finding->section, section) != 0)
			continue;
		printf("%s\n    \"%s\": ", separator, finding->name);
		json_string("{\"value\": ", finding->value);
		json_string(", \"advice\": ", finding->advice);
		putchar('}');
		separator = ",";
	}
	puts("\n  },");
}

static void json_groups(const struct socket_report *sockets, int state, const char *name)
{
	const char *separator = "";

	printf(",\n    \"%s\": [", name);
	for (const struct socket_group *group = sockets->groups;
	     group < sockets->groups + sockets->nr_groups; group++) {
		if (group->state != state)
			continue;
		printf("%s\n      {\"count\": %zu, \"peer\": \"%s\", ", separator, group->count,
		       group->peer);
		printf(group->port ? "\"accepted_on\": %u, " : "\"accepted_on\": null, ",
		       group->port);
		printf(group->pid ? "\"pid\": %d" : "\"pid\": null", group->pid);
		json_string(", \"process\": ", group->pid ? group->process : NULL);
		printf(", \"inferred\": %s}", group->pid && group->inferred ? "true" : "false");
		separator = ",";
	}
	fputs(separator[0] ? "\n    ]" : "]", stdout);
}

static void print_json(const struct system_report *host, const struct socket_report *sockets)
{
	puts("{");
	json_part("ring", host->ring_error, ring_advice(host->ring_error));
	json_part("module", host->module_error, module_advice(host->module_error));
	json_section(host, "limits");
	json_section(host, "tcp");
	json_string("  \"sockets\": {\n    \"error\": ",
		    sockets->error ? fin_strerror(sockets->error) : NULL);
	printf(",\n    \"all_processes_seen\": %s,\n    \"by_state\": {",
	       sockets->has_hidden ? "false" : "true");
	for (int state = 1; state < NR_STATES; state++)
		printf("%s\"%s\": %zu", state > 1 ? ", " : "", states[state],
		       sockets->by_state[state]);
	putchar('}');
	json_groups(sockets, TCP_CLOSE_WAIT, "close_wait");
	json_groups(sockets, TCP_TIME_WAIT, "time_wait");
	puts("\n  }\n}");
}

int doctor_main(int argc, char **argv)
{
	bool json = false;
	const struct flag flag = { "json", NULL, read_switch,
				   &json,  NULL, "write the report as JSON" };
	struct system_report host;
	struct socket_report sockets;

	flags_parse(
		&flag, 1,
		"Usage: finloop doctor [--json]\n\n"
		"Report on the ring, the module, limits, TCP settings, and every program's sockets.\n"
		"It changes nothing.\n\n",
		argc, argv);
	system_check(&host);
	sockets_scan(&sockets);
	(json ? print_json : print_text)(&host, &sockets);
	free(sockets.groups);
	return EXIT_SUCCESS;
}
