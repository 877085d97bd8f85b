/* Attaching, configuring and closing Ethernet devices. */

/* For rte_devargs_reset(), which 22.11 exports but does not yet call stable. */
#define ALLOW_EXPERIMENTAL_API

#include "shim.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_errno.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#define RX_CHECKSUMS (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)
#define TX_CHECKSUMS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)

/* Before the X550, which has a larger table, ixgbe's RSS reaches only this many of its queues. */
#define IXGBE_RSS_QUEUES 16

/* By port, one of TM_FAULT_*. Drivers report them on threads of their own. */
static atomic_int faults[RTE_MAX_ETHPORTS];
static const enum rte_eth_event_type FAULT_EVENTS[] = { RTE_ETH_EVENT_INTR_RESET, RTE_ETH_EVENT_INTR_RMV,
							RTE_ETH_EVENT_RECOVERY_FAILED };

static int note_fault(uint16_t port, enum rte_eth_event_type event, void *argument __rte_unused,
		      void *result __rte_unused)
{
	faults[port] = event == RTE_ETH_EVENT_INTR_RMV ? TM_FAULT_REMOVED : TM_FAULT_RESET;
	return 0;
}

static uint64_t rss_udp_types(uint8_t ip_versions)
{
	return (ip_versions & TM_IPV4 ? RTE_ETH_RSS_NONFRAG_IPV4_UDP : 0) |
	       (ip_versions & TM_IPV6 ? RTE_ETH_RSS_NONFRAG_IPV6_UDP : 0);
}

static uint64_t rss_types(uint8_t ip_versions)
{
	return rss_udp_types(ip_versions) | (ip_versions & TM_IPV4 ? RTE_ETH_RSS_IPV4 : 0) |
	       (ip_versions & TM_IPV6 ? RTE_ETH_RSS_IPV6 : 0);
}

bool tm_device_recognised(const char *spec)
{
	struct rte_devargs devargs;

	memset(&devargs, 0, sizeof(devargs));
	if (rte_devargs_parse(&devargs, spec) != 0)
		return false;
	rte_devargs_reset(&devargs);
	return true;
}

int tm_device_probe(const char *spec)
{
	/* Drivers return -1, 1 or an errno of either sign. */
	return -abs(rte_dev_probe(spec));
}

int tm_device_find(const char *name)
{
	struct rte_eth_dev_info info;
	uint16_t port;

	/* By the device's name, since some drivers name their ports otherwise. */
	RTE_ETH_FOREACH_DEV(port) {
		if (rte_eth_dev_info_get(port, &info) == 0 && strcmp(rte_dev_name(info.device), name) == 0)
			return port;
	}
	return -ENODEV;
}

int tm_device_from_rings(const char *name, struct rte_ring *const *rx, struct rte_ring *const *tx,
			 unsigned queues)
{
	const int port = rte_eth_from_rings(name, rx, queues, tx, queues, (unsigned)SOCKET_ID_ANY);

	if (port >= 0)
		return port;
	return rte_errno > 0 ? -rte_errno : -EINVAL;
}

int tm_device_describe(uint16_t port, uint8_t ip_versions, uint16_t descriptors, struct tm_device_info *out)
{
	uint16_t rx_descriptors = descriptors, tx_descriptors = descriptors;
	struct rte_eth_dev_info info;
	struct rte_ether_addr mac;
	int error;

	if ((error = rte_eth_dev_info_get(port, &info)) != 0 || (error = rte_eth_macaddr_get(port, &mac)) != 0 ||
	    (error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx_descriptors, &tx_descriptors)) != 0)
		return error;
	*out = (struct tm_device_info){
		.driver = info.driver_name != NULL ? info.driver_name : "unknown",
		.socket = rte_eth_dev_socket_id(port),
		.max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues),
		.descriptors = (uint32_t)rx_descriptors + tx_descriptors,
		.rss_table_size = info.reta_size,
		.rss_key_size = info.hash_key_size,
		.rss_addresses = (info.flow_type_rss_offloads & rss_types(ip_versions)) != 0,
		.rss_udp_ports = (~info.flow_type_rss_offloads & rss_udp_types(ip_versions)) == 0,
		.rx_checksums = (info.rx_offload_capa & RX_CHECKSUMS) == RX_CHECKSUMS,
		.tx_checksums = (info.tx_offload_capa & TX_CHECKSUMS) == TX_CHECKSUMS,
	};
	if (strcmp(out->driver, "net_ixgbe") == 0 && info.reta_size <= RTE_ETH_RSS_RETA_SIZE_128)
		out->max_queues = RTE_MIN(out->max_queues, IXGBE_RSS_QUEUES);
	memcpy(out->mac, mac.addr_bytes, sizeof(out->mac));
	return 0;
}

int tm_device_configure(uint16_t port, const struct tm_device_config *config)
{
	const unsigned socket = (unsigned)rte_eth_dev_socket_id(port);
	uint16_t rx_descriptors = config->descriptors, tx_descriptors = config->descriptors;
	struct rte_eth_dev_info info;
	struct rte_eth_conf conf;
	int error;

	if ((error = rte_eth_dev_info_get(port, &info)) != 0)
		return error;
	memset(&conf, 0, sizeof(conf));
	conf.rxmode.offloads = config->rx_checksums ? RX_CHECKSUMS : 0;
	/* A virtual function gets only the VLANs that it has asked for. */
	conf.rxmode.offloads |= config->vlan != 0 ? info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
	/* Before 22.11.4, the default fails on a device with a smaller MTU. */
	conf.rxmode.mtu = RTE_MIN(info.max_mtu, RTE_ETHER_MTU);
	conf.intr_conf.rmv = (*info.dev_flags & RTE_ETH_DEV_INTR_RMV) != 0;
	conf.txmode.offloads = config->tx_checksums ? TX_CHECKSUMS : 0;
	if (config->rss) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = info.flow_type_rss_offloads & rss_types(config->ip_versions);
		conf.rx_adv_conf.rss_conf.rss_key = config->rss_key;
		conf.rx_adv_conf.rss_conf.rss_key_len = config->rss_key != NULL ? config->rss_key_size : 0;
	}
	error = rte_eth_dev_configure(port, config->queues, config->queues, &conf);
	if (error == 0)
		error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx_descriptors, &tx_descriptors);
	for (uint16_t queue = 0; error == 0 && queue < config->queues; queue++) {
		error = rte_eth_rx_queue_setup(port, queue, rx_descriptors, socket, NULL, config->pool);
		if (error == 0)
			error = rte_eth_tx_queue_setup(port, queue, tx_descriptors, socket, NULL);
	}
	return -abs(error);
}

int tm_device_start(uint16_t port, bool promiscuous, uint16_t vlan)
{
	struct rte_eth_conf conf;
	int error = rte_eth_dev_conf_get(port, &conf);

	faults[port] = 0;
	for (size_t i = 0; error == 0 && i < RTE_DIM(FAULT_EVENTS); i++)
		error = rte_eth_dev_callback_register(port, FAULT_EVENTS[i], note_fault, NULL);
	if (error == 0)
		error = rte_eth_dev_start(port);
	if (error == 0 && (conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0)
		error = rte_eth_dev_vlan_filter(port, vlan, 1);
	if (error == 0 && promiscuous) {
		error = rte_eth_promiscuous_enable(port);
		/* A device that has no such switch has no filter either. */
		if (error == -ENOTSUP)
			error = 0;
	}
	return -abs(error);
}

int tm_device_fault(uint16_t port)
{
	return faults[port];
}

int tm_device_join(uint16_t port, const uint8_t (*groups)[6], uint8_t count)
{
	struct rte_ether_addr addresses[UINT8_MAX];

	memcpy(addresses, groups, count * sizeof(*groups));
	/* The exact list first, since an untrusted virtual function is allowed nothing wider. */
	if (rte_eth_dev_set_mc_addr_list(port, addresses, count) == 0)
		return 0;
	const int error = rte_eth_allmulticast_enable(port);
	/* A device that has no such switch has no filter either. */
	return error == -ENOTSUP ? 0 : -abs(error);
}

int tm_device_set_rss_table(uint16_t port, const uint16_t *entries, uint16_t size)
{
	struct rte_eth_rss_reta_entry64 *groups = calloc(size / RTE_ETH_RETA_GROUP_SIZE + 1, sizeof(*groups));

	if (groups == NULL)
		return -ENOMEM;
	for (uint16_t i = 0; i < size; i++) {
		groups[i / RTE_ETH_RETA_GROUP_SIZE].mask |= UINT64_C(1) << (i % RTE_ETH_RETA_GROUP_SIZE);
		groups[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE] = entries[i];
	}
	const int error = rte_eth_dev_rss_reta_update(port, groups, size);
	free(groups);
	return -abs(error);
}

bool tm_device_rss_key_differs(uint16_t port, const uint8_t *key, uint8_t size)
{
	uint8_t actual[UINT8_MAX] = { 0 };
	struct rte_eth_rss_conf conf = { .rss_key = actual, .rss_key_len = size };

	return rte_eth_dev_rss_hash_conf_get(port, &conf) == 0 && memcmp(actual, key, size) != 0;
}

struct tm_link tm_device_link(uint16_t port)
{
	struct rte_eth_link link;

	if (rte_eth_link_get_nowait(port, &link) != 0 || link.link_status != RTE_ETH_LINK_UP)
		return (struct tm_link){ 0, false };
	return (struct tm_link){ link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed, true };
}

int tm_device_read_stats(uint16_t port, struct tm_device_stats *out)
{
	struct rte_eth_stats stats;
	const int error = rte_eth_stats_get(port, &stats);

	if (error == 0)
		*out = (struct tm_device_stats){ stats.imissed, stats.rx_nombuf, stats.ierrors, stats.oerrors };
	return -abs(error);
}

void tm_device_close(uint16_t port)
{
	struct rte_eth_dev_info info;
	uint16_t sibling;

	if (rte_eth_dev_info_get(port, &info) != 0)
		return;
	if (rte_eth_dev_stop(port) != 0 || rte_eth_dev_close(port) != 0)
		return;
	/* Detaching would pull the device from under its other ports. */
	RTE_ETH_FOREACH_DEV_OF(sibling, info.device)
		return;
	rte_dev_remove(info.device);
}
