/* Pools, rings and bursts. */
#include "shim.h"

#include <errno.h>
#include <string.h>

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_prefetch.h>
#include <rte_ring.h>

#define IPV4_HEADER_BYTES 20
#define PAGES_AT_ONCE 16
#define IPV6_HEADER_BYTES 40
#define TRIAL_FRAME_BYTES 128
#define MBUF_ROOM (RTE_PKTMBUF_HEADROOM + TM_FRAME_ROOM)

static int last_error(void)
{
	return rte_errno > 0 ? -rte_errno : -ENOMEM;
}

int tm_pool_create(const char *name, unsigned mbufs, unsigned cache, int socket, struct rte_mempool **pool)
{
	*pool = rte_pktmbuf_pool_create(name, mbufs, cache, 0, MBUF_ROOM, socket);
	return *pool != NULL ? 0 : last_error();
}

int tm_pool_create_without_dma(const char *name, unsigned mbufs, unsigned cache, int socket,
			       struct rte_mempool **out)
{
	struct rte_pktmbuf_pool_private layout = { .mbuf_data_room_size = MBUF_ROOM };
	/* On 4 kB pages, mbufs that must not straddle one get a page each, and all share the same cache sets. */
	struct rte_mempool *pool = rte_mempool_create_empty(name, mbufs, sizeof(struct rte_mbuf) + MBUF_ROOM, cache,
							    sizeof(layout), socket, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
	if (pool == NULL)
		return last_error();

	/* A stack keeps the mbufs in rotation few and in cache. Its driver is a plug-in that may be missing. */
	int result = rte_mempool_set_ops_byname(pool, "lf_stack", NULL);
	if (result != 0)
		result = rte_mempool_set_ops_byname(pool, "ring_mp_mc", NULL);
	if (result == 0) {
		rte_pktmbuf_pool_init(pool, &layout);
		result = rte_mempool_populate_default(pool);
	}
	if (result < 0) {
		rte_mempool_free(pool);
		return result;
	}
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	*out = pool;
	return 0;
}

unsigned tm_pool_available(const struct rte_mempool *pool)
{
	return rte_mempool_avail_count(pool);
}

/* A free mbuf was last touched by the device or another core. Ask for the next while this one is being filled. */
static inline void prefetch_next_free(struct rte_mempool *pool)
{
	const struct rte_mempool_cache *cache = rte_mempool_default_cache(pool, rte_lcore_id());
	if (cache == NULL || cache->len == 0)
		return;
	const uint8_t *next = cache->objs[cache->len - 1];
	const uint8_t *data = next + sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM;
	/* Each is on a page of its own, and addresses that are asked for together are translated side by side. */
	if (cache->len % PAGES_AT_ONCE == 0)
		for (unsigned ahead = 1; ahead <= PAGES_AT_ONCE; ahead++)
			rte_prefetch0(cache->objs[cache->len - ahead]);
	rte_prefetch0(next);
	rte_prefetch0(next + RTE_CACHE_LINE_MIN_SIZE);
	for (unsigned line = 0; line < 4; line++)
		rte_prefetch0(data + line * RTE_CACHE_LINE_MIN_SIZE);
}

struct tm_buffer tm_buffer_alloc(struct rte_mempool *pool)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
	if (unlikely(mbuf == NULL))
		return (struct tm_buffer){ NULL, NULL };
	prefetch_next_free(pool);
	return (struct tm_buffer){ mbuf, rte_pktmbuf_mtod(mbuf, uint8_t *) };
}

uint8_t *tm_mbuf_start(const struct rte_mbuf *mbuf)
{
	return mbuf->buf_addr;
}

void tm_mbuf_free(struct rte_mbuf *mbuf)
{
	rte_pktmbuf_free(mbuf);
}

int tm_ring_create(const char *name, unsigned slots, struct rte_ring **ring)
{
	*ring = rte_ring_create(name, slots, SOCKET_ID_ANY, RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
	return *ring != NULL ? 0 : last_error();
}

void tm_ring_free(struct rte_ring *ring)
{
	void *mbuf;

	while (rte_ring_dequeue(ring, &mbuf) == 0)
		rte_pktmbuf_free(mbuf);
	rte_ring_free(ring);
}

uint16_t tm_rx_burst(uint16_t port, uint16_t queue, struct tm_frame *frames, uint16_t most)
{
	const uint64_t checksum_flags = RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK;
	const uint64_t good = RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;
	struct rte_mbuf *mbufs[TM_BURST];
	const uint16_t count = rte_eth_rx_burst(port, queue, mbufs, RTE_MIN(most, TM_BURST));

	for (uint16_t i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = mbufs[i];
		uint8_t *data = rte_pktmbuf_mtod(mbuf, uint8_t *);
		/* Some virtual drivers report whatever length they were told to. */
		const uint16_t length = RTE_MIN(mbuf->data_len, (uint16_t)(mbuf->buf_len - mbuf->data_off));
		uint32_t flags = 0;

		/* The whole burst's cache misses overlap, and are over by the time that the parser starts. */
		rte_prefetch0(data);
		rte_prefetch0(data + RTE_CACHE_LINE_MIN_SIZE);
		/* Freeing reads the mbuf's second line. */
		rte_mbuf_prefetch_part2(mbuf);
		if ((mbuf->ol_flags & checksum_flags) == good)
			flags |= TM_FRAME_CHECKSUMS_GOOD;
		if (unlikely(mbuf->nb_segs != 1))
			flags |= TM_FRAME_MULTI_SEGMENT;
		frames[i] = (struct tm_frame){ mbuf, data, length, flags };
	}
	return count;
}

static inline void leave_checksums_to_device(struct rte_mbuf *mbuf, uint8_t link_bytes, bool ipv6)
{
	mbuf->ol_flags |= ipv6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM;
	mbuf->ol_flags |= RTE_MBUF_F_TX_UDP_CKSUM;
	mbuf->l2_len = link_bytes;
	mbuf->l3_len = ipv6 ? IPV6_HEADER_BYTES : IPV4_HEADER_BYTES;
}

bool tm_device_takes_offload(uint16_t port, struct rte_mempool *pool, uint8_t link_bytes, bool ipv6)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);

	if (mbuf == NULL)
		return false;
	/* Drivers judge by the flags and lengths. The frame is never sent. */
	uint8_t *frame = memset(rte_pktmbuf_append(mbuf, TRIAL_FRAME_BYTES), 0, TRIAL_FRAME_BYTES);
	frame[link_bytes] = ipv6 ? 0x60 : 0x45;
	leave_checksums_to_device(mbuf, link_bytes, ipv6);
	const bool takes = rte_eth_tx_prepare(port, 0, &mbuf, 1) == 1;
	rte_pktmbuf_free(mbuf);
	return takes;
}

struct tm_sent tm_tx_burst(uint16_t port, uint16_t queue, const struct tm_frame *frames, uint16_t count,
			   uint8_t link_bytes)
{
	const bool tx_checksums = link_bytes != 0;
	struct rte_mbuf *mbufs[TM_BURST];

	if (count == 0)
		return (struct tm_sent){ 0, false };
	count = RTE_MIN(count, TM_BURST);
	for (uint16_t i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = mbufs[i] = frames[i].mbuf;

		mbuf->data_off = (uint16_t)(frames[i].data - (uint8_t *)mbuf->buf_addr);
		mbuf->data_len = (uint16_t)frames[i].length;
		mbuf->pkt_len = frames[i].length;
		/* A received mbuf that is sent back loses its receive flags, but not those that say who owns its data. */
		mbuf->ol_flags &= RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT;
		if (tx_checksums && (frames[i].flags & TM_FRAME_DATAGRAM))
			leave_checksums_to_device(mbuf, link_bytes, frames[i].flags & TM_FRAME_IPV6);
	}
	/* Devices differ in what they want in the checksum fields beforehand; the driver knows. */
	const uint16_t prepared = tx_checksums ? rte_eth_tx_prepare(port, queue, mbufs, count) : count;
	const uint16_t sent = rte_eth_tx_burst(port, queue, mbufs, prepared);
	/* A refused frame would be refused again, and hold up those behind it. */
	const bool has_refused = sent == prepared && prepared < count;
	if (unlikely(has_refused))
		rte_pktmbuf_free(mbufs[sent]);
	return (struct tm_sent){ sent + has_refused, has_refused };
}
