/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Telling the supervisor. A full ring or map costs a log line, which is counted, and never changes a verdict. */
#pragma once

#include "addr.h"

static __always_inline void note_process(struct flow *flow)
{
	flow->pid = bpf_get_current_pid_tgid() >> 32;
	bpf_get_current_comm(flow->comm, sizeof(flow->comm));
}

static __always_inline struct report *begin_report(const struct attempt *attempt, const struct flow *flow)
{
	struct report *r = bpf_ringbuf_reserve(&aw_reports, sizeof(*r), 0);

	if (!r)
		return NULL;
	r->attempt = *attempt;
	__builtin_memcpy(r->comm, flow->comm, sizeof(r->comm));
	r->cookie = 0;
	r->count = 1;
	r->packet_len = 0;
	r->server_name.length = 0;
	return r;
}

static __always_inline void attach_packet(struct report *r, struct __sk_buff *skb)
{
	/* Older verifiers learn nothing from a test against zero, so bound the last byte's index rather than the length. */
	__u64 last = skb->len - 1;

	barrier_var(last);
	if (last >= SNAP_LEN)
		last = SNAP_LEN - 1;
	barrier_var(last);
	if (!bpf_skb_load_bytes(skb, 0, r->packet, last + 1))
		r->packet_len = skb->len;
}

/* Reports the first of like attempts, and counts the rest for the supervisor to collect. skb may be NULL. */
static __always_inline void tell(struct __sk_buff *skb, const struct flow *flow, const struct dest *dest, __u32 outcome)
{
	struct attempt attempt = { .dest = *dest, .pid = flow->pid, .name = flow->name, .outcome = outcome };
	struct tally *tally = bpf_map_lookup_elem(&aw_tallies, &attempt);
	bool passed = outcome == OUTCOME_PASSED || outcome == OUTCOME_CALLED;
	bool first = !tally;
	struct report *r;

	if (first) {
		struct tally fresh = {};

		__builtin_memcpy(fresh.comm, flow->comm, sizeof(fresh.comm));
		bpf_map_update_elem(&aw_tallies, &attempt, &fresh, BPF_NOEXIST);
	} else {
		__sync_fetch_and_add(&tally->count, 1);
	}
	/* After the tally, so that a supervisor that is woken to lift the pause finds the attempt there. */
	if (!passed && __sync_fetch_and_add(&denials, 1) >= denial_limit && !first)
		bpf_ringbuf_output(&aw_reports, &outcome, sizeof(outcome), 0);
	if (!first) {
		if (!skb || !settings.capture || passed)
			return;
	}

	r = begin_report(&attempt, flow);
	if (r) {
		r->count = first;
		if (skb && !passed)
			attach_packet(r, skb);
		bpf_ringbuf_submit(r, 0);
	} else if (first) {
		__u64 *lost = passed ? &lost_passes : &lost_denials;

		tally = bpf_map_lookup_elem(&aw_tallies, &attempt);
		__sync_fetch_and_add(tally ? &tally->count : lost, 1);
	}
}

__noinline int tell_call(struct flow *flow, struct dest *dest, __u32 outcome)
{
	if (flow && dest)
		tell(NULL, flow, dest, outcome);
	return 0;
}

__noinline int tell_packet(struct __sk_buff *skb, struct flow *flow, struct dest *dest, __u32 outcome)
{
	if (flow && dest)
		tell(skb, flow, dest, outcome);
	return 0;
}

/*
 * Asks the supervisor to end a dead flow's socket, since a drop alone would leave the client hanging. If the ring
 * is full, the next retransmission asks again.
 */
__noinline int report_kill(struct __sk_buff *skb, struct flow *flow, struct name_key *name)
{
	struct bpf_sock *sk = skb->sk;
	struct attempt attempt = {};
	struct report *r;

	if (!flow || !sk || !(sk = bpf_sk_fullsock(sk)))
		return 0;
	attempt.dest = flow->asked;
	attempt.pid = flow->pid;
	attempt.name = flow->name;
	attempt.outcome = flow->untold;
	r = begin_report(&attempt, flow);
	if (!r)
		return 0;
	__sync_fetch_and_add(&denials, 1);
	r->cookie = bpf_get_socket_cookie(skb);
	r->local = local_end(sk);
	r->remote = flow->actual;
	r->device = sk->bound_dev_if;
	if (name)
		__builtin_memcpy(&r->server_name, __builtin_assume_aligned(name, 8), sizeof(*name));
	attach_packet(r, skb);
	bpf_ringbuf_submit(r, 0);
	flow->untold = OUTCOME_NONE;
	return 0;
}
