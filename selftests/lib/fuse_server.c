// SPDX-License-Identifier: GPL-2.0
/*
 * A FUSE server that passes requests on to a directory, one at a time. The kernel may cache names
 * and pages, but not attributes. So a lookup is answered from the cache, and yet an open, a stat or
 * a read of cached pages has to ask the server.
 */
#include <errno.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "slow_fs.h"

#define MAX_DATA      (128 << 10)
#define HOLD_LIMIT_NS (WAIT_LIMIT_NS / 2)

/* A node's ID is its index. Nodes are never freed, so no inode number is used twice. */
static struct node {
	int fd;
	ino_t inode;
	bool uncached;
} nodes[1024];
static unsigned int nr_nodes = FUSE_ROOT_ID + 1;

static union {
	struct fuse_init_out init;
	struct fuse_attr_out attr;
	struct fuse_open_out open;
	struct fuse_write_out write;
	struct {
		struct fuse_entry_out entry;
		struct fuse_open_out created;
	};
	char data[MAX_DATA];
} out;

/* Each handler fills in @out, and returns its length or a negative errno. */
static ssize_t or_errno(ssize_t result)
{
	return result < 0 ? -errno : result;
}

static ssize_t init(const struct fuse_init_in *in)
{
	out.init = (struct fuse_init_out){
		.major = FUSE_KERNEL_VERSION,
		.minor = FUSE_KERNEL_MINOR_VERSION,
		.max_readahead = in->max_readahead,
		.flags = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA,
		.max_write = MAX_DATA,
	};
	return sizeof(out.init);
}

static struct fuse_attr attributes(const struct node *node)
{
	struct stat st;

	MUST(fstat(node->fd, &st));
	return (struct fuse_attr){ .ino = st.st_ino,
				   .size = st.st_size,
				   .blocks = st.st_blocks,
				   .mode = st.st_mode,
				   .nlink = st.st_nlink };
}

static ssize_t get_attributes(const struct node *node)
{
	out.attr = (struct fuse_attr_out){ .attr = attributes(node) };
	return sizeof(out.attr);
}

static ssize_t set_attributes(const struct node *node, const struct fuse_setattr_in *in)
{
	if ((in->valid & FATTR_SIZE) && ftruncate(node->fd, (off_t)in->size))
		return -errno;
	return get_attributes(node);
}

static ssize_t look_up(const struct node *parent, const char *name)
{
	unsigned int id = FUSE_ROOT_ID;
	struct stat st;

	if (fstatat(parent->fd, name, &st, AT_SYMLINK_NOFOLLOW))
		return -errno;
	while (id < nr_nodes && nodes[id].inode != st.st_ino)
		id++;
	if (id == nr_nodes) {
		int flags = S_ISREG(st.st_mode) ? O_RDWR : O_PATH | O_NOFOLLOW;

		CHECK(++nr_nodes <= sizeof(nodes) / sizeof(nodes[0]));
		nodes[id].fd = MUST(openat(parent->fd, name, flags));
		nodes[id].inode = st.st_ino;
		nodes[id].uncached = !strcmp(name, SLOW_IMAGE);
	}
	out.entry = (struct fuse_entry_out){ .nodeid = id,
					     .entry_valid = 3600,
					     .attr = attributes(&nodes[id]) };
	return sizeof(out.entry);
}

static ssize_t create(const struct node *parent, const struct fuse_create_in *in)
{
	const char *name = (const char *)(in + 1);

	if (mknodat(parent->fd, name, in->mode, 0))
		return -errno;
	out.created = (struct fuse_open_out){ .open_flags = FOPEN_KEEP_CACHE };
	return MUST(look_up(parent, name)) + (ssize_t)sizeof(out.created);
}

static ssize_t open_node(const struct node *node)
{
	out.open = (struct fuse_open_out){ .open_flags = node->uncached ? FOPEN_DIRECT_IO :
									  FOPEN_KEEP_CACHE };
	return sizeof(out.open);
}

static ssize_t read_node(const struct node *node, const struct fuse_read_in *in)
{
	CHECK(in->size <= MAX_DATA);
	return or_errno(pread(node->fd, out.data, in->size, (off_t)in->offset));
}

static ssize_t write_node(const struct node *node, const struct fuse_write_in *in)
{
	ssize_t written = pwrite(node->fd, in + 1, in->size, (off_t)in->offset);

	out.write = (struct fuse_write_out){ .size = written };
	return written < 0 ? -errno : (ssize_t)sizeof(out.write);
}

static ssize_t handle(uint32_t opcode, const struct node *node, const void *in)
{
	switch (opcode) {
	case FUSE_INIT:
		return init(in);
	case FUSE_LOOKUP:
		return look_up(node, in);
	case FUSE_GETATTR:
		return get_attributes(node);
	case FUSE_SETATTR:
		return set_attributes(node, in);
	case FUSE_READLINK:
		return or_errno(readlinkat(node->fd, "", out.data, sizeof(out.data)));
	case FUSE_CREATE:
		return create(node, in);
	case FUSE_UNLINK:
		return or_errno(unlinkat(node->fd, in, 0));
	case FUSE_OPEN:
	case FUSE_OPENDIR:
		return open_node(node);
	case FUSE_READ:
		return read_node(node, in);
	case FUSE_WRITE:
		return write_node(node, in);
	/* After -ENOSYS the kernel would stop sending these, and they could not be held. */
	case FUSE_ACCESS:
	case FUSE_FLUSH:
	case FUSE_FSYNC:
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
		return 0;
	default:
		return -ENOSYS;
	}
}

/*
 * Only a pass that is given after the request has arrived counts. The limit is also what frees a
 * test that was killed, since a task cannot exit while it waits for a disk.
 */
static void hold(struct gate *shared, uint32_t opcode)
{
	uint64_t deadline_ns = fin_now() + HOLD_LIMIT_NS;
	unsigned int passes = shared->passes;

	shared->held += shared->shut;
	while (shared->shut && shared->passes == passes && !shared->timed_out) {
		if (fin_now() > deadline_ns)
			shared->timed_out = opcode;
		usleep(100);
	}
}

void fuse_serve(int device, const char *root, struct gate *shared)
{
	static struct {
		struct fuse_in_header header;
		char body[MAX_DATA + 4096];
	} in;

	nodes[FUSE_ROOT_ID].fd = MUST(open(root, O_PATH));
	while (read(device, &in, sizeof(in)) > 0) {
		struct fuse_out_header header = { .unique = in.header.unique };
		struct iovec reply[] = { { &header, sizeof(header) }, { &out, 0 } };
		uint32_t opcode = in.header.opcode;
		ssize_t result;

		if (opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET)
			continue;
		hold(shared, opcode);
		result = handle(opcode, &nodes[in.header.nodeid], in.body);
		if (result < 0)
			header.error = (int)result;
		else
			reply[1].iov_len = result;
		header.len = sizeof(header) + reply[1].iov_len;
		/* The kernel no longer knows a request that was interrupted or aborted. */
		CHECK(writev(device, reply, 2) > 0 || errno == ENOENT || errno == ENODEV);
	}
}
