/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The one decision that every hook shares. It matches no patterns: it looks up what the supervisor wrote. */
#pragma once

#include "addr.h"

/* Of those that apply, the first wins. */
enum verdict {
	VERDICT_DENIED = 1 << 0, /* by a rule; with no bit set, nothing allows it */
	VERDICT_GATE = 1 << 1,
	VERDICT_OPEN = 1 << 2,
	VERDICT_TLS = 1 << 3,
};

/* Beside those, what lookup_grant returns for a synthetic address. */
#define SYNTHETIC (1 << 4)

/* A question for decide, and the rest of its answer. */
struct query {
	__u64 at; /* when the connection was made, so that expiry never cuts it */
	struct dest dest;
	struct addr real; /* what dest stands for */
	__u32 generation;
	__u32 pad;
};

/* Times stay below 2^63, so the sign of a difference compares them without a branch. */
static __always_inline __u32 before(__u64 at, __u64 until)
{
	__u64 difference = at - until;

	barrier_var(difference);
	return difference >> 63;
}

/*
 * Returns the set of enum verdict that one table holds for addr, on q's protocol and port. Like the other global
 * functions, it is verified once rather than at each call, which is why it checks its pointers.
 */
__noinline __u32 lookup_grant(struct query *q, __u32 table, struct addr *addr)
{
	struct grant_key key = { .prefix_bits = 8 * (sizeof(key) - sizeof(key.prefix_bits)), .table = table };
	struct grant *g;
	__u32 verdict;

	if (!q || !addr)
		return VERDICT_DENIED;
	key.generation = q->generation;
	key.proto = q->dest.proto;
	__builtin_memcpy(key.addr, addr->words, sizeof(key.addr));
	__builtin_memcpy(key.port, &q->dest.port, sizeof(key.port));
	g = bpf_map_lookup_elem(&aw_grants, &key);
	if (!g)
		return 0;
	verdict = before(q->at, g->denied_until) * VERDICT_DENIED | before(q->at, g->gate_until) * VERDICT_GATE |
		  before(q->at, g->open_until) * VERDICT_OPEN | before(q->at, g->tls_until) * VERDICT_TLS;
	if (!g->synthetic)
		return verdict;
	q->real = g->real;
	return verdict | SYNTHETIC;
}

static __always_inline __u32 lookup_localhost(struct query *q, __u32 table)
{
	struct addr zero = {};

	return is_loopback(&q->dest.addr) ? lookup_grant(q, table, &zero) : 0;
}

/* Returns a set of enum verdict. */
__noinline __u32 decide(struct query *q)
{
	struct addr inner;
	__u32 verdict;

	if (!q)
		return VERDICT_DENIED;
	q->generation = generation;
	q->real = q->dest.addr;

	verdict = lookup_grant(q, TABLE_PINS, &q->dest.addr);
	/* The supervisor has judged the real address, and no rule was meant for this one. */
	if (verdict & SYNTHETIC)
		return verdict & ~SYNTHETIC;
	inner = unwrapped(&q->dest.addr);
	verdict |= lookup_grant(q, TABLE_RULES, &inner);
	return verdict | lookup_localhost(q, TABLE_LOCALHOST);
}

/* Whether the server name with this table may be spoken to q's address and port. */
__noinline int name_granted(struct query *q, __u32 table)
{
	if (!q || table < TABLE_NAMELESS)
		return false;
	return (lookup_grant(q, table, &q->dest.addr) | lookup_localhost(q, table)) & VERDICT_TLS;
}

static __always_inline bool passes_any_bytes(__u32 verdict)
{
	return (verdict & (VERDICT_DENIED | VERDICT_GATE | VERDICT_OPEN)) == VERDICT_OPEN;
}

/* Whether the policy in force still allows a connection that an earlier one did. Hooks.allows is its twin in Go. */
__noinline int still_allowed(struct flow *flow)
{
	struct query q = {};
	__u32 verdict;

	if (!flow)
		return false;
	q.at = flow->since;
	q.dest = flow->asked;
	verdict = decide(&q);

	switch (flow->state) {
	case FLOW_WATCHER:
	case FLOW_GATE: /* these two judge each question and request themselves */
		break;
	case FLOW_OWN:
		if (verdict & (VERDICT_DENIED | VERDICT_GATE))
			return false;
		break;
	default:
		if (verdict & (VERDICT_DENIED | VERDICT_GATE))
			return false;
		if (verdict & VERDICT_OPEN)
			break;
		if (!(verdict & VERDICT_TLS) || (flow->state != FLOW_HELLO && !name_granted(&q, flow->name)))
			return false;
	}
	flow->generation = q.generation;
	return true;
}
