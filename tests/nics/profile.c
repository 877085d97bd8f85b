/*
 * Makes the first Ethernet device of a process behave as a NIC's driver does. The tests preload it.
 *
 * The real device carries the frames, on one pair of queues. This file adds the rest: many queues, RSS, flow rules,
 * checksums, the mbufs that descriptors keep, and faults. The PROFILE_* variables, which mod.rs sets, say how.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <rte_alarm.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_ip.h>
#include <rte_ring.h>
#include <rte_thash.h>
#include <rte_timer.h>
#include <rte_udp.h>

#define MOST_QUEUES 64
#define MOST_DESCRIPTORS 4096
#define MOST_RULES 512
#define CHECKSUMS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)

/* Calls DPDK's own function. What that calls in turn sees the real device too. */
#define REAL(function, ...) \
	({ \
		depth++; \
		const int result = ((__typeof__(&function))dlsym(RTLD_NEXT, #function))(__VA_ARGS__); \
		depth--; \
		result; \
	})

struct queue {
	struct rte_ring *received;
	struct rte_mempool *pool;
	uint16_t rx_descriptors, tx_descriptors;
	/* The mbufs in the receive descriptors, and those sent but not yet freed. */
	struct rte_mbuf *posted[MOST_DESCRIPTORS], *sent[MOST_DESCRIPTORS];
	uint64_t sends;
};

/* Both addresses and both ports of a flow, as in a frame, and its queue. */
struct rte_flow {
	bool is_used;
	uint32_t tuple[9];
	uint16_t queue;
};

static __thread int depth;
static struct rte_flow rules[MOST_RULES];
static int wrapped = -1;
static struct queue queues[MOST_QUEUES];
static void *queue_data[MOST_QUEUES];
static uint16_t queue_count, table[512], table_size, rss_queues, freed_after;
static _Alignas(4) uint8_t key[52];
static struct rte_eth_conf config;
static struct rte_eth_fp_ops real;
static rte_spinlock_t lock = RTE_SPINLOCK_INITIALIZER;
static rte_eth_dev_cb_fn callbacks[RTE_ETH_EVENT_MAX];
static struct rte_timer watchdog;
static volatile bool is_deaf;
static bool filters_vlans, refuses_ipv6;
static int vlan = -1;
static uint64_t started;

static int setting(const char *name)
{
	return getenv(name) != NULL ? atoi(getenv(name)) : 0;
}

static bool is_wrapped(uint16_t port)
{
	if (wrapped < 0 && depth == 0)
		wrapped = port;
	return depth == 0 && port == wrapped;
}

/* The frame's IP header, its Ethernet type, and its VLAN or -1. */
static uint8_t *parse(struct rte_mbuf *mbuf, uint16_t *type, int *tag)
{
	const rte_be16_t *words = rte_pktmbuf_mtod_offset(mbuf, rte_be16_t *, 2 * RTE_ETHER_ADDR_LEN);

	*tag = words[0] == RTE_BE16(RTE_ETHER_TYPE_VLAN) ? rte_be_to_cpu_16(words[1]) & 0xfff : -1;
	words += *tag >= 0 ? 2 : 0;
	*type = rte_be_to_cpu_16(words[0]);
	return (uint8_t *)(words + 1);
}

/* The queue of a received frame, or -1 if the device drops it. */
static int steer(struct rte_mbuf *mbuf)
{
	uint16_t type;
	int tag;
	const uint8_t *ip = parse(mbuf, &type, &tag);
	const bool ipv6 = type == RTE_ETHER_TYPE_IPV6;
	const uint64_t hashed = ipv6 ? RTE_ETH_RSS_NONFRAG_IPV6_UDP : RTE_ETH_RSS_NONFRAG_IPV4_UDP;
	/* Both addresses and both ports lie side by side. */
	const unsigned words = ipv6 ? 9 : 3;
	uint32_t tuple[9] = { 0 };

	if (filters_vlans && tag >= 0 && tag != vlan)
		return -1;
	if ((!ipv6 && type != RTE_ETHER_TYPE_IPV4) || ip[ipv6 ? 6 : 9] != IPPROTO_UDP ||
	    (config.rx_adv_conf.rss_conf.rss_hf & hashed) == 0)
		return 0;
	memcpy(tuple, ip + (ipv6 ? 8 : 12), 4 * words);
	for (unsigned i = 0; i < MOST_RULES; i++)
		if (rules[i].is_used && memcmp(rules[i].tuple, tuple, sizeof(tuple)) == 0)
			return rules[i].queue;
	for (unsigned i = 0; i < words; i++)
		tuple[i] = rte_be_to_cpu_32(tuple[i]);
	return table[rte_softrss(tuple, words, key) % table_size] % rss_queues;
}

static uint16_t receive(void *data, struct rte_mbuf **mbufs, uint16_t most)
{
	struct rte_mbuf *burst[32];

	if (is_deaf)
		return 0;
	if (rte_spinlock_trylock(&lock)) {
		const uint16_t count = real.rx_pkt_burst(real.rxq.data[0], burst, RTE_DIM(burst));
		for (uint16_t i = 0; i < count; i++) {
			const int queue = steer(burst[i]);
			if (queue < 0 || rte_ring_enqueue(queues[queue].received, burst[i]) != 0)
				rte_pktmbuf_free(burst[i]);
		}
		rte_spinlock_unlock(&lock);
	}
	return rte_ring_dequeue_burst(((struct queue *)data)->received, (void **)mbufs, most, NULL);
}

static uint16_t prepare(void *data __rte_unused, struct rte_mbuf **mbufs, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		const bool is_too_long = mbufs[i]->pkt_len > (unsigned)config.rxmode.mtu + RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
		if (is_too_long || (refuses_ipv6 && (mbufs[i]->ol_flags & RTE_MBUF_F_TX_IPV6) != 0))
			return i;
	}
	return count;
}

static void fill_checksums(struct rte_mbuf *mbuf)
{
	void *ip = rte_pktmbuf_mtod_offset(mbuf, void *, mbuf->l2_len);
	struct rte_udp_hdr *udp = RTE_PTR_ADD(ip, mbuf->l3_len);

	if ((mbuf->ol_flags & RTE_MBUF_F_TX_UDP_CKSUM) == 0 || config.txmode.offloads != CHECKSUMS)
		return;
	udp->dgram_cksum = 0;
	if (mbuf->ol_flags & RTE_MBUF_F_TX_IPV6) {
		udp->dgram_cksum = rte_ipv6_udptcp_cksum(ip, udp);
	} else {
		struct rte_ipv4_hdr *four = ip;
		udp->dgram_cksum = rte_ipv4_udptcp_cksum(four, udp);
		four->hdr_checksum = 0;
		four->hdr_checksum = rte_ipv4_cksum(four);
	}
	mbuf->ol_flags = 0;
}

static uint16_t transmit(void *data, struct rte_mbuf **mbufs, uint16_t count)
{
	struct queue *queue = data;
	const uint16_t kept = freed_after != 0 ? RTE_MIN(freed_after, queue->tx_descriptors) : queue->tx_descriptors;

	for (uint16_t i = 0; i < count; i++) {
		fill_checksums(mbufs[i]);
		rte_mbuf_refcnt_update(mbufs[i], 1);
		rte_spinlock_lock(&lock);
		const bool is_sent = !is_deaf && real.tx_pkt_burst(real.txq.data[0], &mbufs[i], 1) == 1;
		rte_spinlock_unlock(&lock);
		if (!is_sent) {
			rte_mbuf_refcnt_update(mbufs[i], -1);
			return i;
		}
		rte_pktmbuf_free(queue->sent[queue->sends % kept]);
		queue->sent[queue->sends++ % kept] = mbufs[i];
	}
	return count;
}

static void fail(void *argument __rte_unused)
{
	const int event = setting("PROFILE_REMOVED") ? RTE_ETH_EVENT_INTR_RMV : RTE_ETH_EVENT_INTR_RESET;

	is_deaf = true;
	if (callbacks[event] != NULL && (event != RTE_ETH_EVENT_INTR_RMV || config.intr_conf.rmv))
		callbacks[event](wrapped, event, NULL, NULL);
}

static void fail_by_timer(struct rte_timer *timer __rte_unused, void *argument)
{
	fail(argument);
}

int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
	static const uint32_t flags = RTE_ETH_DEV_INTR_RMV;
	const int error = REAL(rte_eth_dev_info_get, port, info);

	if (error != 0 || !is_wrapped(port))
		return error;
	info->driver_name = getenv("PROFILE_DRIVER");
	info->dev_flags = &flags;
	info->max_rx_queues = info->max_tx_queues = setting("PROFILE_CLAIMED_QUEUES");
	info->max_mtu = setting("PROFILE_MTU");
	info->hash_key_size = setting("PROFILE_KEY_BYTES");
	info->reta_size = setting("PROFILE_TABLE_SIZE");
	info->flow_type_rss_offloads = info->reta_size != 0 ? RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP : 0;
	info->rx_offload_capa = setting("PROFILE_FILTERS_VLANS") ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
	info->tx_offload_capa = setting("PROFILE_CHECKSUMS") ? CHECKSUMS : 0;
	return 0;
}

int rte_eth_dev_adjust_nb_rx_tx_desc(uint16_t port, uint16_t *rx, uint16_t *tx)
{
	if (!is_wrapped(port))
		return REAL(rte_eth_dev_adjust_nb_rx_tx_desc, port, rx, tx);
	*rx = RTE_MIN(*rx, setting("PROFILE_DESCRIPTORS"));
	*tx = RTE_MIN(*tx, setting("PROFILE_DESCRIPTORS"));
	return 0;
}

int rte_eth_dev_configure(uint16_t port, uint16_t rx, uint16_t tx, const struct rte_eth_conf *wanted)
{
	const struct rte_eth_rss_conf *rss = &wanted->rx_adv_conf.rss_conf;
	const struct rte_eth_conf plain = { 0 };
	struct rte_eth_dev_info info;

	if (!is_wrapped(port))
		return REAL(rte_eth_dev_configure, port, rx, tx, wanted);
	config = *wanted;
	config.rxmode.mtu = wanted->rxmode.mtu != 0 ? wanted->rxmode.mtu : RTE_ETHER_MTU;
	if (rte_eth_dev_info_get(port, &info) != 0 || rx > RTE_MIN(setting("PROFILE_QUEUES"), MOST_QUEUES) ||
	    config.rxmode.mtu > info.max_mtu || (rss->rss_hf & ~info.flow_type_rss_offloads) != 0 ||
	    (config.rxmode.offloads & ~info.rx_offload_capa) != 0 || (config.txmode.offloads & ~info.tx_offload_capa) != 0 ||
	    (rss->rss_key != NULL && rss->rss_key_len != info.hash_key_size))
		return -EINVAL;
	memset(key, 0x6d, sizeof(key));
	if (rss->rss_key != NULL)
		memcpy(key, rss->rss_key, rss->rss_key_len);
	queue_count = rx;
	table_size = info.reta_size;
	for (uint16_t i = 0; i < table_size; i++)
		table[i] = i % rx;
	return REAL(rte_eth_dev_configure, port, 1, 1, &plain);
}

int rte_eth_dev_conf_get(uint16_t port, struct rte_eth_conf *out)
{
	if (!is_wrapped(port))
		return REAL(rte_eth_dev_conf_get, port, out);
	*out = config;
	return 0;
}

int rte_eth_rx_queue_setup(uint16_t port, uint16_t queue, uint16_t descriptors, unsigned socket,
			   const struct rte_eth_rxconf *options, struct rte_mempool *pool)
{
	if (is_wrapped(port)) {
		queues[queue].rx_descriptors = descriptors;
		queues[queue].pool = pool;
		if (queue > 0)
			return 0;
		descriptors = 64;
	}
	return REAL(rte_eth_rx_queue_setup, port, queue, descriptors, socket, options, pool);
}

int rte_eth_tx_queue_setup(uint16_t port, uint16_t queue, uint16_t descriptors, unsigned socket,
			   const struct rte_eth_txconf *options)
{
	if (is_wrapped(port)) {
		queues[queue].tx_descriptors = descriptors;
		if (queue > 0)
			return 0;
	}
	return REAL(rte_eth_tx_queue_setup, port, queue, descriptors, socket, options);
}

int rte_eth_dev_callback_register(uint16_t port, enum rte_eth_event_type event, rte_eth_dev_cb_fn callback, void *argument)
{
	if (is_wrapped(port))
		callbacks[event] = callback;
	return REAL(rte_eth_dev_callback_register, port, event, callback, argument);
}

int rte_eth_dev_start(uint16_t port)
{
	const int error = REAL(rte_eth_dev_start, port), fails_after_ms = setting("PROFILE_FAILS_AFTER_MS");
	struct rte_eth_fp_ops *operations = &rte_eth_fp_ops[port];

	if (error != 0 || !is_wrapped(port))
		return error;
	for (uint16_t i = 0; i < queue_count; i++) {
		struct queue *queue = queue_data[i] = &queues[i];
		queue->received = aligned_alloc(RTE_CACHE_LINE_SIZE, rte_ring_get_memsize(MOST_DESCRIPTORS));
		if (rte_ring_init(queue->received, "received", MOST_DESCRIPTORS, 0) != 0 ||
		    rte_pktmbuf_alloc_bulk(queue->pool, queue->posted, queue->rx_descriptors) != 0)
			return -ENOMEM;
	}
	rss_queues = setting("PROFILE_RSS_QUEUES");
	freed_after = setting("PROFILE_FREED_AFTER");
	filters_vlans = setting("PROFILE_FILTERS_VLANS");
	refuses_ipv6 = setting("PROFILE_REFUSES_IPV6");
	started = rte_get_timer_cycles();
	real = *operations;
	operations->rx_pkt_burst = receive;
	operations->tx_pkt_prepare = prepare;
	operations->tx_pkt_burst = transmit;
	operations->rxq.data = operations->txq.data = queue_data;
	if (fails_after_ms == 0)
		return 0;
	if (!setting("PROFILE_HAS_WATCHDOG"))
		return rte_eal_alarm_set(1000 * fails_after_ms, fail, NULL);
	rte_timer_subsystem_init();
	return rte_timer_reset(&watchdog, rte_get_timer_hz() * fails_after_ms / 1000, SINGLE, rte_lcore_id(),
			       fail_by_timer, NULL);
}

int rte_eth_dev_stop(uint16_t port)
{
	for (uint16_t i = 0; is_wrapped(port) && i < queue_count && queues[i].received != NULL; i++) {
		void *mbuf;
		while (rte_ring_dequeue(queues[i].received, &mbuf) == 0)
			rte_pktmbuf_free(mbuf);
		rte_pktmbuf_free_bulk(queues[i].posted, MOST_DESCRIPTORS);
		rte_pktmbuf_free_bulk(queues[i].sent, MOST_DESCRIPTORS);
	}
	return REAL(rte_eth_dev_stop, port);
}

int rte_eth_dev_vlan_filter(uint16_t port, uint16_t id, int on)
{
	if (!is_wrapped(port))
		return REAL(rte_eth_dev_vlan_filter, port, id, on);
	vlan = on ? id : -1;
	return (config.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0 ? 0 : -ENOSYS;
}

int rte_eth_dev_rss_reta_update(uint16_t port, struct rte_eth_rss_reta_entry64 *groups, uint16_t size)
{
	if (!is_wrapped(port))
		return REAL(rte_eth_dev_rss_reta_update, port, groups, size);
	for (uint16_t i = 0; size == table_size && i < size; i++)
		table[i] = groups[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE];
	return size == table_size ? 0 : -EINVAL;
}

int rte_eth_dev_rss_hash_conf_get(uint16_t port, struct rte_eth_rss_conf *rss)
{
	if (!is_wrapped(port))
		return REAL(rte_eth_dev_rss_hash_conf_get, port, rss);
	memcpy(rss->rss_key, key, RTE_MIN(sizeof(key), rss->rss_key_len));
	return 0;
}

struct rte_flow *rte_flow_create(uint16_t port __rte_unused, const struct rte_flow_attr *attributes,
				 const struct rte_flow_item pattern[], const struct rte_flow_action actions[],
				 struct rte_flow_error *error __rte_unused)
{
	const bool ipv6 = pattern[1].type == RTE_FLOW_ITEM_TYPE_IPV6;
	const int room = RTE_MIN(setting(ipv6 ? "PROFILE_IPV6_RULES" : "PROFILE_RULES"), MOST_RULES);
	const uint16_t queue = ((const struct rte_flow_action_queue *)actions[0].conf)->index;
	struct rte_flow *rule = rules;

	while (rule < rules + room && rule->is_used)
		rule++;
	if (rule == rules + room || !attributes->ingress || pattern[1].mask == NULL || pattern[2].mask == NULL ||
	    pattern[2].type != RTE_FLOW_ITEM_TYPE_UDP || actions[0].type != RTE_FLOW_ACTION_TYPE_QUEUE || queue >= queue_count)
		return NULL;
	rte_spinlock_lock(&lock);
	*rule = (struct rte_flow){ .is_used = true, .queue = queue };
	memcpy(rule->tuple, (const uint8_t *)pattern[1].spec + (ipv6 ? 8 : 12), ipv6 ? 32 : 8);
	memcpy(&rule->tuple[ipv6 ? 8 : 2], pattern[2].spec, 4);
	rte_spinlock_unlock(&lock);
	return rule;
}

int rte_flow_destroy(uint16_t port __rte_unused, struct rte_flow *rule, struct rte_flow_error *error __rte_unused)
{
	rte_spinlock_lock(&lock);
	rule->is_used = false;
	rte_spinlock_unlock(&lock);
	return 0;
}

int rte_eth_link_get_nowait(uint16_t port, struct rte_eth_link *link)
{
	const int error = REAL(rte_eth_link_get_nowait, port, link);
	const uint64_t elapsed_ms = (rte_get_timer_cycles() - started) * 1000 / rte_get_timer_hz();

	if (is_wrapped(port) && elapsed_ms < (uint64_t)setting("PROFILE_LINK_AFTER_MS"))
		link->link_status = RTE_ETH_LINK_DOWN;
	return error;
}
