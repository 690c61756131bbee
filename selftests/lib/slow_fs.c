// SPDX-License-Identifier: GPL-2.0
#include <errno.h>
#include <linux/loop.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "slow_fs.h"

#define MKFS "/sbin/mkfs.ext4"
/* This is EXT4_IOC_CHECKPOINT, which older kernel headers lack. */
#define EXT4_CHECKPOINT _IOW('f', 43, uint32_t)

struct gate *gate;

static pid_t server;
static char disk[32];
static const char *mounts[3];
static int nr_mounts;

static bool can_open(const char *device)
{
	int fd = open(device, O_RDWR | O_CLOEXEC);

	return fd >= 0 && !close(fd);
}

/* Asking for a type loads its module. This also fails without the privilege to mount. */
static bool can_mount(const char *type)
{
	int fd = (int)syscall(SYS_fsopen, type, 0);

	return fd >= 0 && !close(fd);
}

const char *slow_fs_obstacle(enum slow_kind kind)
{
	if (geteuid())
		return "needs root";
	if (!can_open("/dev/fuse") || !can_mount("fuse"))
		return "needs /dev/fuse, and the right to mount it";
	if (kind == SLOW_FUSE)
		return NULL;
	if (!can_open("/dev/loop-control") || !can_mount("ext4"))
		return "needs loop devices and ext4";
	if (access(MKFS, X_OK))
		return "needs mkfs.ext4";
	return kind == SLOW_OVERLAY && !can_mount("overlay") ? "needs overlayfs" : NULL;
}

static void mount_on(const char *dir, const char *source, const char *type, const char *options)
{
	MUST(mkdir(dir, 0755));
	MUST(mount(source, dir, type, 0, options));
	mounts[nr_mounts++] = dir;
}

/*
 * The server stays outside the namespace and is the only holder of the device. Otherwise an exit
 * could unmount the disk, and wait for writes that only the exiting process can answer.
 */
static void mount_fuse(const char *dir, const char *root)
{
	int device = MUST(open("/dev/fuse", O_RDWR | O_CLOEXEC)), mounted[2];
	char options[128];

	gate = mmap(NULL, sizeof(*gate), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(gate != MAP_FAILED);
	MUST(pipe2(mounted, O_CLOEXEC));
	server = MUST(fork());
	if (!server) {
		close(mounted[1]);
		MUST(read(mounted[0], options, 1));
		fuse_serve(device, root, gate);
		_exit(0);
	}
	MUST(unshare(CLONE_NEWNS));
	/* The initial RAM disk gives EINVAL, and shares its mounts with nobody. */
	CHECK(!mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) || errno == EINVAL);
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other",
		 device);
	mount_on(dir, "slow", "fuse", options);
	close(device);
	close(mounted[0]);
	close(mounted[1]);
	/* This waits for the answer to FUSE_INIT, which a test would take for a request of its own. */
	MUST(access(dir, R_OK));
}

static void make_image(const char *contents)
{
	pid_t pid;

	MUST(mkdir("served", 0755));
	file_write("served/" SLOW_IMAGE, "", 0);
	pid = MUST(fork());
	if (!pid) {
		execl(MKFS, MKFS, "-q", "-b4096", "-Elazy_journal_init", "-d", contents,
		      "served/" SLOW_IMAGE, "32M", NULL);
		abort();
	}
	CHECK(!exit_status(pid));
}

/* Returns a loop device that frees itself when its last user has gone. */
static int attach_image(const char *path)
{
	struct loop_config config = { .fd = MUST(open(path, O_RDWR | O_CLOEXEC)),
				      .info.lo_flags = LO_FLAGS_AUTOCLEAR };
	int control = MUST(open("/dev/loop-control", O_RDWR | O_CLOEXEC)), fd;

	for (;;) {
		snprintf(disk, sizeof(disk), "/dev/loop%d",
			 (int)MUST(ioctl(control, LOOP_CTL_GET_FREE)));
		fd = open(disk, O_RDWR | O_CLOEXEC);
		if (fd >= 0 && !ioctl(fd, LOOP_CONFIGURE, &config))
			break;
		/* Another process has taken the device first, or is just giving it up. */
		CHECK(errno == EBUSY || errno == ENXIO);
		if (fd >= 0)
			close(fd);
	}
	close(control);
	close((int)config.fd);
	return fd;
}

static void mount_ext4(const char *dir, const char *contents)
{
	int fd;

	make_image(contents);
	mount_fuse("fuse", "served");
	fd = attach_image("fuse/" SLOW_IMAGE);
	/* Metadata is not read ahead, so it stays out of the cache until a call needs it. */
	mount_on(dir, disk, "ext4",
		 "inode_readahead_blks=0,no_prefetch_block_bitmaps,noinit_itable");
	close(fd);
}

static void mount_overlay(void)
{
	MUST(mkdir("layers", 0755));
	MUST(mkdir("layers/upper", 0755));
	MUST(mkdir("layers/work", 0755));
	MUST(rename("tree", "layers/lower"));
	mount_ext4("ext4", "layers");
	mount_on("slow", "overlay", "overlay",
		 "lowerdir=ext4/lower,upperdir=ext4/upper,workdir=ext4/work");
}

void slow_fs_mount(enum slow_kind kind)
{
	if (kind == SLOW_FUSE)
		mount_fuse("slow", "tree");
	else if (kind == SLOW_EXT4)
		mount_ext4("slow", "tree");
	else
		mount_overlay();
}

void slow_fs_drop_metadata(void)
{
	int fd;

	if (!disk[0])
		return;
	/* The journal pins each block that it has changed, until a checkpoint. */
	fd = MUST(open(mounts[1], O_RDONLY | O_CLOEXEC));
	MUST(syncfs(fd));
	MUST(ioctl(fd, EXT4_CHECKPOINT, &(uint32_t){ 0 }));
	close(fd);
	fd = MUST(open(disk, O_RDONLY | O_CLOEXEC));
	MUST(ioctl(fd, BLKFLSBUF, 0));
	close(fd);
}

void slow_fs_unmount(void)
{
	gate->shut = false;
	while (nr_mounts)
		MUST(umount2(mounts[--nr_mounts], MNT_DETACH));
}

void slow_fs_await_server(void)
{
	CHECK(!exit_status(server));
}
