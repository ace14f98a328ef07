/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The egress hook's part for UDP, ping and raw sockets. Each packet is judged by its own header. */
#pragma once

#include "budget.h"
#include "decide.h"
#include "loopback.h"
#include "meter.h"
#include "packet.h"
#include "report.h"
#include "service.h"

static __always_inline int let_out(struct __sk_buff *skb, struct flow *flow, struct dest *dest, const struct packet *p)
{
	if (paused() || !spend_bytes(p->payload_len))
		return REFUSE;
	if (settings.report_passed)
		tell_packet(skb, flow, dest, OUTCOME_PASSED);
	if (settings.meter)
		add_usage(flow, dest, p->payload_len, 0);
	return PERMIT;
}

/* proto is IPPROTO_UDP, IPPROTO_ICMP for a ping socket, or IPPROTO_RAW. Only rules for whole addresses match the last two. */
__noinline int on_datagram(struct __sk_buff *skb, struct flow *flow, __u32 proto)
{
	struct query q = {};
	struct packet p = {};
	bool here, stays = false;
	__u32 verdict;

	if (!flow || !read_packet(skb, &p, proto))
		return REFUSE;

	here = skb->ifindex == LOOPBACK_DEVICE && stays_here(&p.to);
	if (proto == IPPROTO_UDP && flow->state == FLOW_OPEN && same_dest(&p.to, &flow->actual) &&
	    !is_loopback(&p.to.addr) && !here && (flow->generation == generation || still_allowed(flow)))
		return let_out(skb, flow, &flow->asked, &p);

	if (here) {
		if (proto == IPPROTO_ICMP)
			return PERMIT;
		if (proto == IPPROTO_UDP) {
			int owner = receiver_owner(skb, &p.from, &p.to);
			__be16 id = 0;

			if (owner == OWNER_SUPERVISOR) {
				bpf_skb_load_bytes(skb, p.payload_at, &id, sizeof(id));
				if (!spend_bytes(p.payload_len))
					return REFUSE;
				if (vouch(flow, &p.from, p.to.port, id))
					return PERMIT;
				__sync_fetch_and_add(&lost_passes, 1);
				return REFUSE;
			}
			stays = owner != OWNER_HOST || answers_caller(&p.to, p.from.port);
		}
	}

	q.dest = p.to;
	q.at = bpf_ktime_get_boot_ns();
	verdict = decide(&q);
	if (stays && !(verdict & VERDICT_DENIED))
		return PERMIT;
	/* A packet that still bears a synthetic address was never mapped back. */
	if (passes_any_bytes(verdict) && !addr_difference(&q.real, &p.to.addr)) {
		if ((settings.report_passed || settings.meter) && same_dest(&p.to, &flow->actual))
			p.to.addr = flow->asked.addr;
		return let_out(skb, flow, &p.to, &p);
	}
	tell_packet(skb, flow, &p.to, OUTCOME_DENIED);
	return REFUSE;
}
