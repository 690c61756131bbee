// SPDX-License-Identifier: MIT
/*
 * Name lookups. The resolver cannot be interrupted, so the user's operation is one record and the
 * worker's job another: a cancel ends the first, and leaves the second to finish unreported.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <finloop/resolve.h>

#include "loop/op.h"
#include "net/socket.h"

struct query {
	struct target target;
	bool reverse; /* True to find the name of target.addr. */
	char name[NI_MAXHOST];
	struct fin_addr *addrs; /* From malloc(), since a worker cannot use the block cache. */
};

/* The user's operation, or the job. Each points to the other until one of them ends. */
struct lookup {
	struct op op; /* In the job, op.block is a struct query. */
	struct lookup *other;
	bool reverse;
	union {
		fin_addrs_cb addrs_cb;
		fin_contents_cb name_cb;
	};
};

OP_FITS(struct lookup);

/*
 * A resolver that can open neither its files nor a socket says that the name does not exist, and
 * does not always leave errno set. Returns the shortage, or 0 if there is none.
 */
static int descriptor_shortage(void)
{
	if (errno != EMFILE && errno != ENFILE) {
		int fd = eventfd(0, EFD_CLOEXEC);

		if (fd >= 0)
			close(fd);
	}
	return errno == EMFILE || errno == ENFILE ? -errno : 0;
}

static int translate_gai_error(int error)
{
	int cause = errno, shortage = descriptor_shortage();

	if (shortage)
		return shortage;
	switch (error) {
	case EAI_NONAME:
	case EAI_NODATA:
	case EAI_ADDRFAMILY:
		return -FIN_ENONAME;
	case EAI_SERVICE:
	case EAI_FAMILY:
		return -FIN_EADDRESS;
	case EAI_MEMORY:
		return -ENOMEM;
	case EAI_SYSTEM:
		return cause ? -cause : -FIN_ERESOLVER;
	default:
		return -FIN_ERESOLVER;
	}
}

static int find_addrs(struct query *query)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	int count = 0, err = getaddrinfo(query->target.host, query->target.service, &hints, &found);

	if (err)
		return translate_gai_error(err);
	for (const struct addrinfo *info = found; info; info = info->ai_next)
		count++;
	query->addrs = count ? calloc(count, sizeof(struct fin_addr)) : NULL;
	count = 0;
	for (const struct addrinfo *info = found; info && query->addrs; info = info->ai_next) {
		memcpy(&query->addrs[count].storage, info->ai_addr, info->ai_addrlen);
		query->addrs[count++].len = info->ai_addrlen;
	}
	freeaddrinfo(found);
	return count ?: -ENOMEM;
}

static ssize_t run_query(struct io *io)
{
	struct query *query = ((struct op *)op_of(io))->block;
	const struct fin_addr *addr = &query->target.addr;
	int err;

	errno = 0;
	if (!query->reverse)
		return set_errno(find_addrs(query));
	err = getnameinfo(&addr->sa, addr->len, query->name, sizeof(query->name), NULL, 0,
			  NI_NAMEREQD);
	return set_errno(err ? translate_gai_error(err) : (int)strlen(query->name));
}

static void report(struct lookup *user, const struct query *answer, int result)
{
	const struct lookup copy = *user;

	op_free(&user->op);
	if (copy.reverse && copy.name_cb)
		copy.name_cb(copy.op.ctx, answer ? answer->name : NULL, result);
	else if (!copy.reverse && copy.addrs_cb)
		copy.addrs_cb(copy.op.ctx, answer ? answer->addrs ?: &answer->target.addr : NULL,
			      result);
}

static void answered(struct task *task)
{
	struct lookup *job = op_of(task), *user = job->other;
	struct query *query = job->op.block;
	int result = io_take(&job->op.io);

	if (user)
		report(user, result < 0 ? NULL : query, result);
	free(query->addrs);
	op_free(&job->op);
}

static void report_abort(struct task *task)
{
	struct lookup *user = op_of(task);

	report(user, NULL, user->op.aborted);
}

static void abort_lookup(struct op *op)
{
	struct lookup *job = ((struct lookup *)op)->other;

	job->other = NULL;
	op_cancel_io(&job->op);
	loop_defer(op->loop, &op->io.task);
}

static const struct op_type lookup_type = { .name = "fin_resolve", .abort = abort_lookup };

static struct lookup *start(struct fin_loop *loop, const struct target *target, bool reverse,
			    void *ctx, int *err)
{
	struct lookup *user = op_new(loop, &lookup_type, report_abort, err);
	struct lookup *job = user ? op_new(loop, &op_uncancellable, answered, err) : NULL;
	struct query *query = job ? block_get(&loop->blocks, sizeof(*query)) : NULL;

	if (!query) {
		if (job)
			op_free(&job->op);
		if (user)
			op_free(&user->op);
		*err = *err ?: -ENOMEM;
		return NULL;
	}
	*query = (struct query){ .target = *target, .reverse = reverse };
	user->other = job;
	user->reverse = reverse;
	user->op.ctx = ctx;
	job->other = user;
	job->op.block = query;
	op_unref(&job->op);

	if (target->addr.len && !reverse) {
		io_complete_now(&loop->io, &job->op.io, 1);
	} else {
		job->op.io.kind = IO_RESOLVER_JOB;
		job->op.io.job = run_query;
		op_submit(&job->op);
	}
	return user;
}

fin_op fin_resolve(struct fin_loop *loop, const char *text, fin_addrs_cb cb, void *ctx)
{
	struct target target;
	int err = target_parse(&target, text) ? target_parse_host(&target, text) : 0;
	struct lookup *user = err ? NULL : start(loop, &target, false, ctx, &err);

	if (!user)
		return err;
	user->addrs_cb = cb;
	return op_number(&user->op);
}

fin_op fin_resolve_addr(struct fin_loop *loop, const struct fin_addr *addr, fin_contents_cb cb,
			void *ctx)
{
	int err;
	struct lookup *user = start(loop, &(struct target){ .addr = *addr }, true, ctx, &err);

	if (!user)
		return err;
	user->name_cb = cb;
	return op_number(&user->op);
}
