/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Telling the wall's own listeners from the supervisor's and the host's. */
#pragma once

#include "decide.h"

/* The addresses of the host's interfaces. It may lag behind them, so the egress hook also checks the device. */
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 16);
	__type(key, struct local_key);
	__type(value, __u32);
} aw_locals SEC(".maps");

static __always_inline bool is_local(const struct addr *a)
{
	struct local_key key = { .prefix_bits = 8 * sizeof(key.addr) };

	__builtin_memcpy(key.addr, a->words, sizeof(key.addr));
	return is_loopback(a) || bpf_map_lookup_elem(&aw_locals, &key);
}

/*
 * Whether a listener of the wall's at d can be called with no rule. Another address of the host's must not be a way
 * round the rules that deny or gate the same port on loopback.
 */
__noinline int stays_here(struct dest *d)
{
	struct query q = {};

	if (!d || !is_local(&d->addr))
		return false;
	if (is_loopback(&d->addr))
		return true;
	q.dest = *d;
	q.dest.addr = loopback_like(&d->addr);
	return !(decide(&q) & (VERDICT_DENIED | VERDICT_GATE));
}

enum owner { OWNER_NOBODY, OWNER_HOST, OWNER_WALL, OWNER_SUPERVISOR };

/* Whose socket would receive what is sent between these two ends. */
static __always_inline enum owner find_owner(void *ctx, const struct dest *from, const struct dest *to)
{
	struct bpf_sock_tuple tuple = {};
	enum owner owner = OWNER_HOST;
	struct bpf_sock *sk;
	struct flow *flow;

	if (is_v4(&to->addr)) {
		tuple.ipv4.saddr = from->addr.words[3];
		tuple.ipv4.daddr = to->addr.words[3];
		tuple.ipv4.sport = from->port;
		tuple.ipv4.dport = to->port;
		if (to->proto == IPPROTO_TCP)
			sk = bpf_sk_lookup_tcp(ctx, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
		else
			sk = bpf_sk_lookup_udp(ctx, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	} else {
		__builtin_memcpy(tuple.ipv6.saddr, &from->addr, sizeof(from->addr));
		__builtin_memcpy(tuple.ipv6.daddr, &to->addr, sizeof(to->addr));
		tuple.ipv6.sport = from->port;
		tuple.ipv6.dport = to->port;
		if (to->proto == IPPROTO_TCP)
			sk = bpf_sk_lookup_tcp(ctx, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
		else
			sk = bpf_sk_lookup_udp(ctx, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	}
	if (!sk)
		return OWNER_NOBODY;
	flow = bpf_sk_storage_get(&aw_flows, sk, NULL, 0);
	if (flow)
		owner = flow->state == FLOW_SERVICE ? OWNER_SUPERVISOR : OWNER_WALL;
	bpf_sk_release(sk);
	return owner;
}

__noinline int listener_owner(struct bpf_sock_addr *ctx, struct dest *to)
{
	struct dest from = {};

	if (!to)
		return OWNER_HOST;
	from.addr = to->addr;
	return find_owner(ctx, &from, to);
}

__noinline int receiver_owner(struct __sk_buff *skb, struct dest *from, struct dest *to)
{
	/* A socket bound to a device sends even loopback addresses out through it. */
	if (!from || !to || skb->ifindex != LOOPBACK_DEVICE)
		return OWNER_HOST;
	return find_owner(skb, from, to);
}

/* The host's UDP sockets that have sent to one of the wall's, which may therefore answer. */
struct caller {
	struct dest from;
	__be16 to_port;
	__u16 pad[3];
};

#define ANSWER_WITHIN_NS (120 * 1000000000ULL)

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1024);
	__type(key, struct caller);
	__type(value, __u64);
} aw_callers SEC(".maps");

static __always_inline void note_caller(const struct dest *from, __be16 to_port)
{
	struct caller key = { .from = *from, .to_port = to_port };
	__u64 now = bpf_ktime_get_boot_ns();

	bpf_map_update_elem(&aw_callers, &key, &now, BPF_ANY);
}

static __always_inline bool answers_caller(const struct dest *to, __be16 from_port)
{
	struct caller key = { .from = *to, .to_port = from_port };
	__u64 *at = bpf_map_lookup_elem(&aw_callers, &key);

	return at && bpf_ktime_get_boot_ns() - *at < ANSWER_WITHIN_NS;
}
