// SPDX-License-Identifier: GPL-2.0
/* /dev/finwatch: the file operations, and the table that it maps. */
#include <linux/cred.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched/mm.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/uio.h>
#include <linux/version.h>
#include <linux/vmalloc.h>

#include "internal.h"

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
static void vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags |= flags;
}
#endif

static size_t table_size(u32 slots)
{
	return PAGE_ALIGN(slots * sizeof(atomic_t));
}

/* A child of fork() shares the file, and must not act on its parent's watches. */
static int check_caller(struct finwatch *fw)
{
	if (current->mm != fw->mm)
		return -EPERM;
	/* Pairs with the store in make_table(). */
	return smp_load_acquire(&fw->table) ? 0 : -ENXIO;
}

static int make_table(struct finwatch *fw, u32 slots)
{
	atomic_t *table;
	int err;

	lockdep_assert_held(&fw->mutex);
	if (fw->table)
		return -EBUSY;
	err = finwatch_charge(fw->user, slots);
	if (err)
		return err;
	table = __vmalloc(table_size(slots), GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	if (!table) {
		finwatch_uncharge(fw->user, slots);
		return -ENOMEM;
	}
	fw->slots = slots;
	/* The release ensures that a reader who sees the table also sees its size. */
	smp_store_release(&fw->table, table);
	return 0;
}

static int ioctl_setup(struct finwatch *fw, void __user *argp)
{
	struct finwatch_setup arg;
	int err;

	if (current->mm != fw->mm)
		return -EPERM;
	if (copy_from_user(&arg, argp, sizeof(arg)))
		return -EFAULT;
	if (arg.version != FINWATCH_ABI_VERSION)
		return -EPROTO;
	if (arg.flags || !arg.slots || arg.slots > FINWATCH_MAX_SLOTS)
		return -EINVAL;

	mutex_lock(&fw->mutex);
	err = make_table(fw, arg.slots);
	mutex_unlock(&fw->mutex);
	return err;
}

static int ioctl_add(struct finwatch *fw, void __user *argp)
{
	struct finwatch_add arg;
	int err;

	if (copy_from_user(&arg, argp, sizeof(arg)))
		return -EFAULT;
	err = finwatch_add(fw, &arg);
	if (!err && copy_to_user(argp, &arg, sizeof(arg))) {
		finwatch_remove(fw, arg.slot, arg.generation);
		return -EFAULT;
	}
	return err;
}

static int ioctl_remove(struct finwatch *fw, void __user *argp)
{
	struct finwatch_remove arg;

	if (copy_from_user(&arg, argp, sizeof(arg)))
		return -EFAULT;
	return finwatch_remove(fw, arg.slot, arg.generation);
}

static long finwatch_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct finwatch *fw = file->private_data;
	void __user *argp = (void __user *)arg;

	switch (cmd) {
	case FINWATCH_SETUP:
		return ioctl_setup(fw, argp);
	case FINWATCH_ADD:
		return check_caller(fw) ?: ioctl_add(fw, argp);
	case FINWATCH_REMOVE:
		return check_caller(fw) ?: ioctl_remove(fw, argp);
	default:
		return -ENOTTY;
	}
}

static int finwatch_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct finwatch *fw = file->private_data;
	size_t size = vma->vm_end - vma->vm_start;
	int err = check_caller(fw);

	if (err)
		return err;
	if (vma->vm_pgoff || size > table_size(fw->slots) || !(vma->vm_flags & VM_SHARED))
		return -EINVAL;

	/* A mapping holds the file, so one in a child would keep all the watches alive. */
	vm_flags_set(vma, VM_DONTCOPY | VM_DONTEXPAND);
	for (size_t offset = 0; offset < size && !err; offset += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + offset,
				     vmalloc_to_page((char *)fw->table + offset));
	return err;
}

static bool has_events(struct finwatch *fw)
{
	return !list_empty_careful(&fw->ready);
}

static ssize_t copy_events(struct finwatch *fw, struct iov_iter *to)
{
	struct finwatch_event event;
	ssize_t copied = 0;

	while (iov_iter_count(to) >= sizeof(event)) {
		/* Find a bad buffer before an event is taken off the list. */
		if (fault_in_iov_iter_writeable(to, sizeof(event)))
			return copied ?: -EFAULT;
		if (!finwatch_next_event(fw, &event))
			break;
		if (copy_to_iter(&event, sizeof(event), to) != sizeof(event))
			return copied ?: -EFAULT;
		copied += sizeof(event);
	}
	return copied;
}

static ssize_t finwatch_read_iter(struct kiocb *iocb, struct iov_iter *to)
{
	struct finwatch *fw = iocb->ki_filp->private_data;
	ssize_t ret = check_caller(fw);

	if (ret)
		return ret;
	if (iov_iter_count(to) < sizeof(struct finwatch_event))
		return -EINVAL;

	while (!(ret = copy_events(fw, to))) {
		if ((iocb->ki_flags & IOCB_NOWAIT) || (iocb->ki_filp->f_flags & O_NONBLOCK))
			return -EAGAIN;
		if (wait_event_interruptible(fw->readers, has_events(fw)))
			return -ERESTARTSYS;
	}
	return ret;
}

static __poll_t finwatch_poll(struct file *file, poll_table *wait)
{
	struct finwatch *fw = file->private_data;

	poll_wait(file, &fw->readers, wait);
	/* Pairs with report(), which links the event and then takes the queue's lock to wake us. */
	smp_mb();
	return has_events(fw) ? EPOLLIN | EPOLLRDNORM : 0;
}

static void finwatch_show_fdinfo(struct seq_file *m, struct file *file)
{
	struct finwatch *fw = file->private_data;

	seq_printf(m, "slots:\t%u\n", READ_ONCE(fw->slots));
	seq_printf(m, "watches:\t%u\n", READ_ONCE(fw->nr_watches));
	seq_printf(m, "fins:\t%llu\n", READ_ONCE(fw->nr_fins));
	seq_printf(m, "errors:\t%llu\n", READ_ONCE(fw->nr_errors));
	seq_printf(m, "reaped:\t%llu\n", READ_ONCE(fw->nr_reaped));
	seq_printf(m, "swept:\t%llu\n", READ_ONCE(fw->nr_swept));
}

static int finwatch_open(struct inode *inode, struct file *file)
{
	struct finwatch *fw;

	if (!current->mm)
		return -EPERM;
	fw = kzalloc(sizeof(*fw), GFP_KERNEL_ACCOUNT);
	if (!fw)
		return -ENOMEM;
	finwatch_init(fw);
	fw->user = file->f_cred->uid;
	fw->mm = current->mm;
	mmgrab(fw->mm);

	file->private_data = fw;
	/* Without this, io_uring would park a kernel worker in our read. */
	file->f_mode |= FMODE_NOWAIT;
	return stream_open(inode, file);
}

static int finwatch_release(struct inode *inode, struct file *file)
{
	struct finwatch *fw = file->private_data;

	finwatch_clear(fw);
	if (fw->table)
		finwatch_uncharge(fw->user, fw->slots);
	vfree(fw->table);
	mmdrop(fw->mm);
	kfree(fw);
	return 0;
}

static const struct file_operations finwatch_fops = {
	.owner = THIS_MODULE,
	.open = finwatch_open,
	.release = finwatch_release,
	.unlocked_ioctl = finwatch_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = finwatch_mmap,
	.read_iter = finwatch_read_iter,
	.poll = finwatch_poll,
	.show_fdinfo = finwatch_show_fdinfo,
};

static struct miscdevice finwatch_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "finwatch",
	.fops = &finwatch_fops,
	.mode = 0660,
};
module_misc_device(finwatch_device);

MODULE_DESCRIPTION("Report the FIN of watched TCP sockets, and reap idle ones");
MODULE_LICENSE("GPL");
