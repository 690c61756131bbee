// SPDX-License-Identifier: MIT
/*
 * copytree FROM TO - copy a tree: bytes, symbolic and hard links, permissions and times.
 *
 * A few jobs run at once, taken from a stack, so the walk is depth first. A directory is open only
 * while one batch of it is read. Descriptors are therefore bounded, and memory grows only with the
 * depth of the tree, and with files whose other hard links are still to come.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/finloop.h>

#define IN_FLIGHT 16

struct job {
	struct job *next;
	struct job *parent;
	void (*start)(struct job *job);
	size_t holds; /* One for the job itself, and one for each unfinished entry. */
	bool made;
	struct statx stat;
	struct inode *inode;
	int fd;
	off_t position; /* Where the next batch of the directory starts. */
	char *from, *to;
};

/* A file with several names. The first is copied, and the others wait to be linked to it. */
struct inode {
	uint64_t id[2];
	char *copy;
	bool ready;
	struct job *waiting;
	unsigned int names_left;
};

static struct fin_loop *loop;
static struct job *stack;
static void *inodes;
static int running, status;
static uint64_t destination_id[2];

static void *must(void *memory)
{
	if (!memory) {
		fprintf(stderr, "copytree: out of memory\n");
		exit(1);
	}
	return memory;
}

static void get_id(uint64_t id[2], const struct statx *stat)
{
	id[0] = (uint64_t)stat->stx_dev_major << 32 | stat->stx_dev_minor;
	id[1] = stat->stx_ino;
}

static int compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(destination_id));
}

static void push(struct job **list, struct job *job, void (*start)(struct job *job))
{
	job->start = start;
	job->next = *list;
	*list = job;
}

static struct job *pop(struct job **list)
{
	struct job *job = *list;

	*list = job->next;
	return job;
}

static void start_jobs(void *ctx)
{
	while (stack && running < IN_FLIGHT) {
		struct job *job = pop(&stack);

		running++;
		job->start(job);
	}
}

/* A job has finished or gone back on the stack, so another can start. */
static void release_slot(void)
{
	running--;
	if (fin_next_tick(loop, start_jobs, NULL))
		must(NULL);
}

static void set_mode(struct job *job);
static void link_to_copy(struct job *job);

static void leave_inode(struct inode *inode)
{
	inode->ready = true;
	while (inode->waiting)
		push(&stack, pop(&inode->waiting), link_to_copy);
	if (--inode->names_left)
		return;
	tdelete(inode, &inodes, compare_ids);
	free(inode->copy);
	free(inode);
}

/*
 * A directory gets its mode and times last, since filling it needs write permission and changes its
 * times.
 */
static void put(struct job *job)
{
	while (job && !--job->holds) {
		struct job *parent = job->parent;

		if (job->made) {
			job->made = false;
			job->holds = 1;
			push(&stack, job, set_mode);
			return;
		}
		if (job->inode)
			leave_inode(job->inode);
		free(job->from);
		free(job->to);
		free(job);
		job = parent;
	}
}

static void finish(void *ctx, ssize_t result)
{
	struct job *job = ctx;

	if (result < 0) {
		fprintf(stderr, "copytree: %s to %s: %s\n", job->from, job->to,
			fin_strerror(result));
		status = 1;
	}
	put(job);
	release_slot();
}

/* Returns whether that was a failure, which has ended the job. */
static bool failed(struct job *job, int64_t result)
{
	if (result < 0)
		finish(job, result);
	return result < 0;
}

static void set_times(void *ctx, ssize_t result)
{
	struct job *job = ctx;
	const struct timespec times[2] = {
		{ job->stat.stx_atime.tv_sec, job->stat.stx_atime.tv_nsec },
		{ job->stat.stx_mtime.tv_sec, job->stat.stx_mtime.tv_nsec },
	};

	if (!failed(job, result))
		failed(job, fin_fs_lutime(loop, job->to, times, finish, job));
}

/*
 * We own the copy, so another user's set-ID program must not become one that runs with our rights.
 */
static void set_mode(struct job *job)
{
	mode_t mode = job->stat.stx_mode & 07777;

	if (S_ISREG(job->stat.stx_mode) &&
	    (job->stat.stx_uid != geteuid() || job->stat.stx_gid != getegid()))
		mode &= ~(S_ISUID | S_ISGID);
	failed(job, fin_fs_chmod(loop, job->to, mode, set_times, job));
}

static void copied(void *job, ssize_t result)
{
	if (!failed(job, result))
		set_mode(job);
}

static void link_read(void *ctx, const char *target, ssize_t len)
{
	struct job *job = ctx;

	if (!failed(job, len))
		failed(job, fin_fs_symlink(loop, target, job->to, set_times, job));
}

static void link_to_copy(struct job *job)
{
	failed(job, fin_fs_link(loop, job->inode->copy, job->to, finish, job));
}

/* Returns whether an earlier name of the same file takes care of the copying. */
static bool share_inode(struct job *job)
{
	struct inode *inode = must(calloc(1, sizeof(*inode)));

	get_id(inode->id, &job->stat);
	job->inode = *(struct inode **)must(tsearch(inode, &inodes, compare_ids));
	if (job->inode == inode) {
		inode->copy = must(strdup(job->to));
		inode->names_left = job->stat.stx_nlink;
		return false;
	}
	free(inode);
	push(job->inode->ready ? &stack : &job->inode->waiting, job, link_to_copy);
	release_slot();
	return true;
}

static void examine(struct job *job);
static void list(struct job *job);

static char *join(const char *dir, const char *name)
{
	char *path;

	if (asprintf(&path, "%s%s%s", dir, name[0] ? "/" : "", name) < 0)
		path = NULL;
	return must(path);
}

static void add_job(struct job *parent, const char *from, const char *to, const char *name)
{
	struct job *job = must(calloc(1, sizeof(*job)));

	*job = (struct job){
		.parent = parent, .holds = 1, .from = join(from, name), .to = join(to, name)
	};
	if (parent)
		parent->holds++;
	push(&stack, job, examine);
}

static void listed(void *ctx, const struct fin_dirent *entries, ssize_t count)
{
	struct job *job = ctx;

	job->position = lseek(job->fd, 0, SEEK_CUR);
	close(job->fd);
	if (count <= 0) {
		finish(job, count);
		return;
	}
	push(&stack, job, list);
	for (ssize_t i = 0; i < count; i++)
		add_job(job, job->from, job->to, entries[i].name);
	release_slot();
}

static void dir_opened(void *ctx, ssize_t fd)
{
	struct job *job = ctx;

	if (failed(job, fd))
		return;
	job->fd = (int)fd;
	lseek(job->fd, job->position, SEEK_SET);
	if (fin_fs_read_dir(loop, job->fd, listed, job) < 0)
		must(NULL);
}

static void list(struct job *job)
{
	failed(job, fin_fs_open(loop, job->from, O_RDONLY | O_DIRECTORY, 0, dir_opened, job));
}

static void destination_examined(void *job, const struct statx *stat, int error)
{
	if (failed(job, error))
		return;
	get_id(destination_id, stat);
	list(job);
}

static void dir_made(void *ctx, ssize_t result)
{
	struct job *job = ctx;

	if (failed(job, result))
		return;
	job->made = true;
	if (job->parent)
		list(job);
	else
		failed(job, fin_fs_stat(loop, job->to, destination_examined, job));
}

static void examined(void *ctx, const struct statx *stat, int error)
{
	struct job *job = ctx;
	uint64_t id[2];

	if (failed(job, error))
		return;
	job->stat = *stat;
	get_id(id, stat);
	/* If TO is inside FROM, leave it out. */
	if (!compare_ids(id, destination_id))
		finish(job, 0);
	else if (S_ISDIR(stat->stx_mode))
		failed(job, fin_fs_mkdir(loop, job->to, 0700, dir_made, job));
	else if (S_ISLNK(stat->stx_mode))
		failed(job, fin_fs_readlink(loop, job->from, link_read, job));
	else if (!S_ISREG(stat->stx_mode))
		finish(job, -EOPNOTSUPP);
	else if (stat->stx_nlink == 1 || !share_inode(job))
		failed(job, fin_fs_copy(loop, job->from, job->to, FIN_COPY_EXCL, copied, job));
}

static void examine(struct job *job)
{
	failed(job, fin_fs_lstat(loop, job->from, examined, job));
}

int main(int argc, char **argv)
{
	int err;

	if (argc != 3) {
		fprintf(stderr, "usage: copytree FROM TO, where TO does not exist yet\n");
		return 2;
	}
	err = fin_loop_new(&loop, NULL);
	if (err) {
		fprintf(stderr, "copytree: %s\n", fin_strerror(err));
		return 1;
	}
	add_job(NULL, argv[1], argv[2], "");
	start_jobs(NULL);
	fin_loop_run(loop, FIN_RUN_DEFAULT);
	fin_loop_close(loop);
	return status;
}
