/*
 * The part of DPDK that tickmesh uses, behind flat structs and real symbols.
 *
 * DPDK's data path is inline functions, and its struct layouts change between releases. This header
 * includes none of DPDK's, so the Rust bindings are the same on every release from 22.11 on.
 *
 * A function that returns `int` returns a negative errno on failure.
 */
#ifndef TICKMESH_SHIM_H
#define TICKMESH_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** A packet buffer. */
struct rte_mbuf;
/** A pool of packet buffers. */
struct rte_flow;
struct rte_mempool;
/** A ring of pointers. */
struct rte_ring;

/** The most frames that one burst call moves. */
#define TM_BURST 32
/** The bytes of frame that every mbuf has room for. */
#define TM_FRAME_ROOM 2048

/** Received: the device found the IPv4 and UDP checksums good. */
#define TM_FRAME_CHECKSUMS_GOOD 1
/** Received: the frame goes on in further mbufs. */
#define TM_FRAME_MULTI_SEGMENT 2
/** To send: UDP without IP options, whose checksums the device fills in if it offloads them. */
#define TM_FRAME_DATAGRAM 4
/** To send: a datagram over IPv6, and not IPv4. */
#define TM_FRAME_IPV6 8

/** Versions of IP, as bits. */
#define TM_IPV4 1
#define TM_IPV6 2

/** An mbuf and a window on its data, so that Rust never reads an mbuf's fields. */
struct tm_frame {
	/** The buffer. */
	struct rte_mbuf *mbuf;
	/** The window's first byte. */
	uint8_t *data;
	/** The window's length. */
	uint32_t length;
	/** TM_FRAME_* bits. Both are this wide to leave no padding, which is copied in odd, slow pieces. */
	uint32_t flags;
};

/** A new mbuf. Two words come back from a call in registers. */
struct tm_buffer {
	/** The buffer, or null. */
	struct rte_mbuf *mbuf;
	/** The first of its TM_FRAME_ROOM bytes. */
	uint8_t *data;
};

/** What a device can do. */
struct tm_device_info {
	/** The driver's name, in static storage. */
	const char *driver;
	/** The NUMA node, or -1. */
	int socket;
	/** The Ethernet address. */
	uint8_t mac[6];
	/** The most pairs of a receive and a transmit queue. */
	uint16_t max_queues;
	/** The descriptors that a pair of queues would have, within the device's limits. */
	uint32_t descriptors;
	/** The entries in the redirection table, or 0. */
	uint16_t rss_table_size;
	/** The bytes in the RSS key, or 0. */
	uint8_t rss_key_size;
	/** It can hash the addresses of our version of IP. */
	bool rss_addresses;
	/** It can hash them with UDP ports. */
	bool rss_udp_ports;
	/** It can verify IPv4 and UDP checksums. */
	bool rx_checksums;
	/** It can fill them in. */
	bool tx_checksums;
};

/** How to set a device up. */
struct tm_device_config {
	/** Where received frames go. */
	struct rte_mempool *pool;
	/** The RSS key, or null for the device's own. The driver may use it until the device is closed. */
	uint8_t *rss_key;
	/** Its length. */
	uint8_t rss_key_size;
	/** The flows' versions of IP. */
	uint8_t ip_versions;
	/** Whether to spread flows by RSS. */
	bool rss;
	/** Whether the device verifies checksums. */
	bool rx_checksums;
	/** Whether the device fills them in. */
	bool tx_checksums;
	/** The VLAN to receive, or 0. */
	uint16_t vlan;
	/** Pairs of queues. */
	uint16_t queues;
	/** Descriptors in each queue, before the device's limits are applied. */
	uint16_t descriptors;
};

/** What a device did with a burst. */
struct tm_sent {
	/** How many of the first frames are no longer the caller's. */
	uint16_t taken;
	/** Whether the driver refused the last of those, which was freed. */
	bool has_refused;
};

/** The device asks to be reset, and carries nothing until then. */
#define TM_FAULT_RESET 1
/** The device is gone. */
#define TM_FAULT_REMOVED 2

/** The state of a device's link. */
struct tm_link {
	/** Its speed, or 0 if that is unknown. */
	uint32_t megabits;
	/** Whether it is up. */
	bool up;
};

/** What a device dropped or failed at by itself. */
struct tm_device_stats {
	/** Frames that found a receive queue full. */
	uint64_t missed;
	/** Failures to get an mbuf to receive into. */
	uint64_t no_mbuf;
	/** Frames that arrived damaged. */
	uint64_t rx_errors;
	/** Frames that could not be sent. */
	uint64_t tx_errors;
};

/** Takes DPDK's log text, on any thread. */
typedef void (*tm_log_fn)(const char *text, size_t length);

/** DPDK's name and version, in static storage. */
const char *tm_version(void);
/** The folder from which the EAL loads drivers, in static storage. It is empty if there is none. */
const char *tm_driver_folder(void);
/** Starts the EAL, which pins the calling thread and may keep `argv`. All its logs go to `log`. */
int tm_eal_init(int argc, char **argv, tm_log_fn log);
/** Runs the drivers' timers that are due. Only the thread that started the EAL has them. */
void tm_run_timers(void);
/** Whether the EAL's memory is hugepages. */
bool tm_eal_has_hugepages(void);
/** Gives the calling thread an lcore id, and with it a cache in every pool. */
int tm_thread_register(void);
/** Gives the calling thread's lcore id back. */
void tm_thread_unregister(void);

/** Makes a pool that any device can use. */
int tm_pool_create(const char *name, unsigned mbufs, unsigned cache, int socket, struct rte_mempool **pool);
/** Makes a pool that only CPUs touch: packed across page boundaries, and last in, first out where possible. */
int tm_pool_create_without_dma(const char *name, unsigned mbufs, unsigned cache, int socket,
			       struct rte_mempool **pool);
/** The mbufs that are in the pool or its caches. */
unsigned tm_pool_available(const struct rte_mempool *pool);
/** Takes an mbuf, if the pool has one. */
struct tm_buffer tm_buffer_alloc(struct rte_mempool *pool);
/** The first byte of an mbuf's buffer, before its headroom. */
uint8_t *tm_mbuf_start(const struct rte_mbuf *mbuf);
/** Returns an mbuf and its further segments to their pool. */
void tm_mbuf_free(struct rte_mbuf *mbuf);

/** Makes a ring for one producer and one consumer that holds exactly `slots` mbufs. */
int tm_ring_create(const char *name, unsigned slots, struct rte_ring **ring);
/** Frees a ring and the mbufs in it. */
void tm_ring_free(struct rte_ring *ring);

/** Whether some loaded bus and driver recognise the device that `spec` names. */
bool tm_device_recognised(const char *spec);
/** Attaches a device. */
int tm_device_probe(const char *spec);
/** The port id of the first port of the attached device `name`. */
int tm_device_find(const char *name);
/** Makes a `net_ring` device, and returns its port id. */
int tm_device_from_rings(const char *name, struct rte_ring *const *rx, struct rte_ring *const *tx,
			 unsigned queues);
/** Asks a device what it can do, with so many `descriptors` wanted in each queue. */
int tm_device_describe(uint16_t port, uint8_t ip_versions, uint16_t descriptors, struct tm_device_info *info);
/** Configures a stopped device and its queues. */
int tm_device_configure(uint16_t port, const struct tm_device_config *config);
/** Starts a configured device, and begins to note its faults. `vlan` is that of its configuration. */
int tm_device_start(uint16_t port, bool promiscuous, uint16_t vlan);
/** One of TM_FAULT_*, or 0. */
int tm_device_fault(uint16_t port);
/** Whether the driver of a started device takes a datagram whose checksums are left to it. */
bool tm_device_takes_offload(uint16_t port, struct rte_mempool *pool, uint8_t link_bytes, bool ipv6);
/** Lets a started device receive `count` Ethernet groups, and perhaps others. */
int tm_device_join(uint16_t port, const uint8_t (*groups)[6], uint8_t count);
/** Has a started device put the UDP datagrams of one flow on `queue`. The addresses are both of one version of IP, and
 * the ports are in host order. Returns the rule, or NULL if the driver has no such rules or no room. */
struct rte_flow *tm_rule_add(uint16_t port, bool ipv6, const uint8_t *source, const uint8_t *destination,
			     uint16_t source_port, uint16_t destination_port, uint16_t queue);
/** Removes a rule. Closing the device removes all that are left. */
int tm_rule_remove(uint16_t port, struct rte_flow *rule);
/** Programs the redirection table. */
int tm_device_set_rss_table(uint16_t port, const uint16_t *entries, uint16_t size);
/** Whether the device reports an RSS key other than `key`. Some accept a key and keep their own. */
bool tm_device_rss_key_differs(uint16_t port, const uint8_t *key, uint8_t size);
/** Reads the link's state, without waiting. */
struct tm_link tm_device_link(uint16_t port);
/** Reads the device's own counters. */
int tm_device_read_stats(uint16_t port, struct tm_device_stats *stats);
/** Stops, closes and detaches a device. */
void tm_device_close(uint16_t port);

/** Receives up to TM_BURST frames, and starts fetching their headers. */
uint16_t tm_rx_burst(uint16_t port, uint16_t queue, struct tm_frame *frames, uint16_t most);
/**
 * Sends the windows of a prefix of up to TM_BURST frames. Unless `link_bytes` is 0, it is the length of the Ethernet
 * header and its tag, and the device fills in the datagrams' checksums.
 */
struct tm_sent tm_tx_burst(uint16_t port, uint16_t queue, const struct tm_frame *frames, uint16_t count,
			   uint8_t link_bytes);

#endif
