// SPDX-License-Identifier: GPL-2.0
/*
 * Watching a socket, by an entry on its wait queue as epoll adds one. That costs other sockets
 * nothing, and leaves the sock's callbacks to kTLS and sockmap. A watch holds the inode, where the
 * queue lives, and the sock; it does not hold the file, so close() still closes at once.
 */
#include <linux/file.h>
#include <linux/net.h>
#include <linux/slab.h>
#include <linux/version.h>
#include <net/tcp.h>

#include "internal.h"

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 18, 0)
#define system_dfl_wq system_unbound_wq
#endif

/* Nothing tells a wait queue of a local close(), so forgotten watches have to be looked for. */
#define SWEEP_INTERVAL (2 * HZ)

struct watch {
	struct finwatch *fw;
	struct socket *sock;
	struct sock *sk;
	atomic_t *word;
	bool may_reap;
	struct work_struct reap;

	/* Guarded by the socket's wait queue lock. */
	struct wait_queue_entry wait;
	bool ended; /* A FIN or an error has been reported. */
	/* The socket has been in TCP_CLOSE, and may carry another connection by now. */
	bool dissolved;

	struct list_head ready;
	/* The event is never built from the table, which cannot be trusted. */
	struct finwatch_event event;
};

static void report(struct watch *w, u32 flags, int error)
{
	struct finwatch *fw = w->fw;
	unsigned long irqflags;

	spin_lock_irqsave(&fw->event_lock, irqflags);
	if ((flags & FINWATCH_ENDED) || (flags == FINWATCH_DATA && !w->event.flags))
		w->event.time_ns = ktime_get_ns();
	w->event.flags |= flags;
	if (error)
		w->event.error = error;
	fw->nr_fins += !!(flags & FINWATCH_FIN);
	fw->nr_errors += !!(flags & FINWATCH_ERROR);
	fw->nr_reaped += !!(flags & FINWATCH_REAPED);
	if (list_empty(&w->ready))
		list_add_tail(&w->ready, &fw->ready);
	spin_unlock_irqrestore(&fw->event_lock, irqflags);

	wake_up_interruptible_poll(&fw->readers, EPOLLIN | EPOLLRDNORM);
}

bool finwatch_next_event(struct finwatch *fw, struct finwatch_event *event)
{
	struct watch *w;

	spin_lock_irq(&fw->event_lock);
	w = list_first_entry_or_null(&fw->ready, struct watch, ready);
	if (w) {
		*event = w->event;
		w->event.flags = 0;
		list_del_init(&w->ready);
	}
	spin_unlock_irq(&fw->event_lock);
	return w;
}

/*
 * Set flags in the word, and tell whether the socket is idle. No compare-and-swap here: user space
 * could keep that loop, and so a softirq, spinning.
 */
static bool flag_and_test_idle(struct watch *w, u32 flags)
{
	atomic_or(flags, w->word);
	/* Pairs with user space's swap: either that came first and we see it, or it fails. */
	smp_mb__after_atomic();
	return atomic_read(w->word) & FINWATCH_IDLE;
}

static bool has_unread_bytes(const struct sock *sk, bool fin)
{
	const struct tcp_sock *tp = tcp_sk(sk);

	/* A FIN takes up a sequence number too. */
	return (s32)(READ_ONCE(tp->rcv_nxt) - READ_ONCE(tp->copied_seq)) > fin;
}

/* A wake-up's key says little, and nothing for a FIN or a reset, so look at the sock itself. */
static void evaluate(struct watch *w)
{
	struct sock *sk = w->sk;
	bool fin = sock_flag(sk, SOCK_DONE);
	int error = READ_ONCE(sk->sk_err);
	u32 flags;
	bool idle;

	lockdep_assert_held(&w->sock->wq.wait.lock);
	if (READ_ONCE(sk->sk_state) == TCP_CLOSE) {
		WRITE_ONCE(w->dissolved, true);
		if (!fin && !error)
			error = ECONNABORTED;
	}
	if (w->ended)
		return;

	flags = has_unread_bytes(sk, fin) ? FINWATCH_DATA : 0;
	if (error || fin) {
		flags |= error ? FINWATCH_ERROR : FINWATCH_FIN;
		w->ended = true;
	}
	if (!flags)
		return;

	idle = flag_and_test_idle(w, flags);
	if (idle && (flags & FINWATCH_FIN) && w->may_reap)
		queue_work(system_highpri_wq, &w->reap);
	if (!idle)
		flags &= ~FINWATCH_DATA;
	if (flags)
		report(w, flags, error);
}

static int socket_woken(struct wait_queue_entry *wait, unsigned int mode, int sync, void *key)
{
	evaluate(container_of(wait, struct watch, wait));
	return 0;
}

/*
 * Answer the FIN. kernel_sock_shutdown() would go through the struct socket, which a close() may be
 * taking apart; the sock and its lock are safe. Unread bytes stay readable.
 */
static void reap(struct work_struct *work)
{
	struct watch *w = container_of(work, struct watch, reap);
	struct sock *sk = w->sk;

	lock_sock(sk);
	/* Every way to TCP_CLOSE wakes the queue under this lock, so dissolved is exact. */
	if (sk->sk_state == TCP_CLOSE_WAIT && !sock_flag(sk, SOCK_DEAD) &&
	    !READ_ONCE(w->dissolved)) {
		WRITE_ONCE(sk->sk_shutdown, sk->sk_shutdown | SEND_SHUTDOWN);
		READ_ONCE(sk->sk_prot)->shutdown(sk, SEND_SHUTDOWN);
		sk->sk_state_change(sk);
		atomic_or(FINWATCH_REAPED, w->word);
		report(w, FINWATCH_REAPED, 0);
	}
	release_sock(sk);
}

static bool is_watched(struct wait_queue_head *queue)
{
	struct wait_queue_entry *wait;

	list_for_each_entry(wait, &queue->head, entry) {
		if (wait->func == socket_woken)
			return true;
	}
	return false;
}

static int attach(struct watch *w)
{
	struct wait_queue_head *queue = &w->sock->wq.wait;
	struct sock *sk = w->sk;
	int err = 0;

	lock_sock(sk);
	spin_lock_irq(&queue->lock);
	if ((1 << sk->sk_state) & (TCPF_CLOSE | TCPF_LISTEN | TCPF_SYN_SENT | TCPF_SYN_RECV)) {
		err = -ENOTCONN;
	} else if (sk->sk_rcvlowat > 1) {
		/* Data below the socket's low-water mark would not wake the watch. */
		err = -EINVAL;
	} else if (is_watched(queue)) {
		/* One watch could reap the socket while the other has it leased. */
		err = -EEXIST;
	} else {
		ihold(SOCK_INODE(w->sock));
		sock_hold(sk);
		atomic_set(w->word, 0);
		__add_wait_queue(queue, &w->wait);
		evaluate(w);
	}
	spin_unlock_irq(&queue->lock);
	release_sock(sk);
	return err;
}

/* The order matters: each step stops whatever could recreate what the next step removes. */
static void destroy(struct watch *w)
{
	struct finwatch *fw = w->fw;

	lockdep_assert_held(&fw->mutex);
	remove_wait_queue(&w->sock->wq.wait, &w->wait);
	cancel_work_sync(&w->reap);
	spin_lock_irq(&fw->event_lock);
	list_del(&w->ready);
	spin_unlock_irq(&fw->event_lock);

	xa_erase(&fw->watches, w->event.slot);
	fw->nr_watches--;
	sock_put(w->sk);
	iput(SOCK_INODE(w->sock));
	kfree(w);
}

static void sweep(struct work_struct *work)
{
	struct finwatch *fw = container_of(work, struct finwatch, sweep.work);
	unsigned long slot;
	struct watch *w;

	mutex_lock(&fw->mutex);
	xa_for_each(&fw->watches, slot, w) {
		if (sock_flag(w->sk, SOCK_DEAD)) {
			destroy(w);
			fw->nr_swept++;
		}
		cond_resched();
	}
	if (fw->nr_watches)
		queue_delayed_work(system_dfl_wq, &fw->sweep, SWEEP_INTERVAL);
	mutex_unlock(&fw->mutex);
}

/* Takes over @w if it succeeds. */
static int insert(struct finwatch *fw, struct watch *w, struct finwatch_add *arg)
{
	int err;

	lockdep_assert_held(&fw->mutex);
	err = xa_alloc(&fw->watches, &arg->slot, w, XA_LIMIT(0, fw->slots - 1), GFP_KERNEL_ACCOUNT);
	if (err)
		return err == -EBUSY ? -ENOSPC : err;
	arg->generation = ++fw->generation;
	w->word = &fw->table[arg->slot];
	w->event.cookie = arg->cookie;
	w->event.slot = arg->slot;
	w->event.generation = arg->generation;

	err = attach(w);
	if (err) {
		xa_erase(&fw->watches, arg->slot);
		return err;
	}
	fw->nr_watches++;
	queue_delayed_work(system_dfl_wq, &fw->sweep, SWEEP_INTERVAL);
	return 0;
}

static int add_socket(struct finwatch *fw, struct socket *sock, struct finwatch_add *arg)
{
	struct sock *sk = sock->sk;
	struct watch *w;
	int err;

	if ((sk->sk_family != AF_INET && sk->sk_family != AF_INET6) || !sk_is_tcp(sk))
		return -EPROTONOSUPPORT;
	w = kzalloc(sizeof(*w), GFP_KERNEL_ACCOUNT);
	if (!w)
		return -ENOMEM;
	w->fw = fw;
	w->sock = sock;
	w->sk = sk;
	w->may_reap = arg->flags & FINWATCH_ADD_REAP;
	INIT_WORK(&w->reap, reap);
	INIT_LIST_HEAD(&w->ready);
	init_waitqueue_func_entry(&w->wait, socket_woken);

	mutex_lock(&fw->mutex);
	err = insert(fw, w, arg);
	mutex_unlock(&fw->mutex);
	if (err)
		kfree(w);
	return err;
}

int finwatch_add(struct finwatch *fw, struct finwatch_add *arg)
{
	struct socket *sock;
	int err;

	if (arg->flags & ~FINWATCH_ADD_REAP)
		return -EINVAL;
	sock = sockfd_lookup(arg->fd, &err);
	if (!sock)
		return err;
	err = add_socket(fw, sock, arg);
	sockfd_put(sock);
	return err;
}

int finwatch_remove(struct finwatch *fw, u32 slot, u32 generation)
{
	struct watch *w;
	int err = -ENOENT;

	mutex_lock(&fw->mutex);
	w = xa_load(&fw->watches, slot);
	if (w && w->event.generation == generation) {
		destroy(w);
		err = 0;
	}
	mutex_unlock(&fw->mutex);
	return err;
}

void finwatch_init(struct finwatch *fw)
{
	mutex_init(&fw->mutex);
	xa_init_flags(&fw->watches, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	INIT_DEFERRABLE_WORK(&fw->sweep, sweep);
	spin_lock_init(&fw->event_lock);
	INIT_LIST_HEAD(&fw->ready);
	init_waitqueue_head(&fw->readers);
}

void finwatch_clear(struct finwatch *fw)
{
	unsigned long slot;
	struct watch *w;

	cancel_delayed_work_sync(&fw->sweep);
	mutex_lock(&fw->mutex);
	xa_for_each(&fw->watches, slot, w) {
		destroy(w);
		cond_resched();
	}
	mutex_unlock(&fw->mutex);
	xa_destroy(&fw->watches);
}
