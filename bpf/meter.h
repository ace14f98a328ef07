/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How much went where. TCP counts its own bytes, so a connection costs nothing here until it ends; the supervisor
 * reads those that are still open through sock_diag. What goes to the gate is the gate's to count.
 */
#pragma once

#include "report.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, struct usage_key);
	__type(value, struct usage);
} aw_usage SEC(".maps");

/* What that map had no room for. */
struct usage unplaced;
__u64 metered_connections; /* those that are open */
/* A fingerprint of each thread that was lately introduced. */
__u64 introduced[128];

__noinline int add_usage(struct flow *flow, struct dest *dest, __u64 sent_bytes, __u64 received_bytes)
{
	struct usage_key key;
	struct usage *usage;

	if (!flow || !dest)
		return 0;
	key = (struct usage_key){ .dest = *dest, .pid = flow->pid, .name = flow->name };
	usage = bpf_map_lookup_elem(&aw_usage, &key);
	if (!usage) {
		struct usage fresh = {};

		__builtin_memcpy(fresh.comm, flow->comm, sizeof(fresh.comm));
		bpf_map_update_elem(&aw_usage, &key, &fresh, BPF_NOEXIST);
		usage = bpf_map_lookup_elem(&aw_usage, &key) ?: &unplaced;
	}
	__sync_fetch_and_add(&usage->sent, sent_bytes);
	if (flow->metered) {
		__sync_fetch_and_add(&usage->received, received_bytes);
		__sync_fetch_and_add(&usage->connections, 1);
	}
	return 0;
}

/* A flow has the name of a thread. The supervisor can find that of its process only while it lives, so tell it now. */
static __always_inline void introduce(const struct flow *flow)
{
	__u64 print = flow->pid + ((const __u64 *)flow->comm)[0] + ((const __u64 *)flow->comm)[1];
	__u64 *slot = &introduced[print * 0x9e3779b97f4a7c15 >> 57];
	struct attempt attempt = { .pid = flow->pid, .outcome = OUTCOME_INTRODUCED };
	struct report *r;

	if (*slot == print || !(r = begin_report(&attempt, flow)))
		return;
	*slot = print;
	r->count = 0;
	bpf_ringbuf_submit(r, 0);
}

static __always_inline void on_established(struct bpf_sock_ops *ops, struct flow *flow)
{
	if (flow->state != FLOW_OPEN && flow->state != FLOW_HELLO && flow->state != FLOW_WATCHED)
		return;
	bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
	flow->metered = true;
	__sync_fetch_and_add(&metered_connections, 1);
	introduce(flow);
}

static __always_inline void on_closed(struct bpf_sock_ops *ops, struct flow *flow)
{
	/* The SYN takes a number. A peer can read what it never acknowledges, so what is in flight counts. */
	__u64 sent_bytes = ops->bytes_acked - 1 + (__u32)(ops->snd_nxt - ops->snd_una);

	if (!flow->metered)
		return;
	/* One that was refused at its hello is a denial. */
	if (flow->state != FLOW_DEAD || flow->name || ops->bytes_received > 1)
		add_usage(flow, &flow->asked, sent_bytes, ops->bytes_received);
	flow->metered = false;
	__sync_fetch_and_add(&metered_connections, -1);
}
