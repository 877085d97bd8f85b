/* Flow rules, which put one UDP flow on one receive queue. */

#include "shim.h"

#include <string.h>

#include <rte_flow.h>

struct rte_flow *tm_rule_add(uint16_t port, bool ipv6, const uint8_t *source, const uint8_t *destination,
			     uint16_t source_port, uint16_t destination_port, uint16_t queue)
{
	struct rte_flow_item_ipv4 four = { 0 };
	struct rte_flow_item_ipv6 six = { 0 };
	const struct rte_flow_item_udp udp = { .hdr = { .src_port = rte_cpu_to_be_16(source_port),
							.dst_port = rte_cpu_to_be_16(destination_port) } };
	/* The default masks match the addresses and the ports, and nothing else. Some drivers need them spelled out. */
	struct rte_flow_item pattern[] = {
		{ .type = RTE_FLOW_ITEM_TYPE_ETH },
		{ .type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = &four, .mask = &rte_flow_item_ipv4_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &rte_flow_item_udp_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	const struct rte_flow_action_queue to = { .index = queue };
	const struct rte_flow_action actions[] = { { .type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &to },
						   { .type = RTE_FLOW_ACTION_TYPE_END } };
	const struct rte_flow_attr attributes = { .ingress = 1 };
	struct rte_flow_error error;

	if (ipv6) {
		memcpy(&six.hdr.src_addr, source, sizeof(six.hdr.src_addr));
		memcpy(&six.hdr.dst_addr, destination, sizeof(six.hdr.dst_addr));
		pattern[1] = (struct rte_flow_item){ .type = RTE_FLOW_ITEM_TYPE_IPV6,
						     .spec = &six,
						     .mask = &rte_flow_item_ipv6_mask };
	} else {
		memcpy(&four.hdr.src_addr, source, sizeof(four.hdr.src_addr));
		memcpy(&four.hdr.dst_addr, destination, sizeof(four.hdr.dst_addr));
	}
	return rte_flow_create(port, &attributes, pattern, actions, &error);
}

int tm_rule_remove(uint16_t port, struct rte_flow *rule)
{
	struct rte_flow_error error;

	return rte_flow_destroy(port, rule, &error);
}
