//! A bounded packet capture, as a pcap file. tcpdump cannot see a DPDK port.
//!
//! Workers copy UDP payloads, still sealed. The IP and UDP headers are rebuilt here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, TryLockError};
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;
use tickmesh_pmd::frame::Sum;
use tickmesh_pmd::{Flow, MAX_PAYLOAD};
use tickmesh_shard_workers::{AdminRequest, Captured, Clock, Tap};

use super::http::{Request, Response};
use super::node::Node;

const MAX_PACKETS: u32 = 100_000;
const MAX_SECONDS: f64 = 60.0;
/// For the payloads of all workers together.
const MAX_BYTES: usize = 64 << 20;
/// pcap 2.4, with times in nanoseconds, and packets that start at their IP header.
const FILE_HEADER: [u32; 6] = [0xa1b2_3c4d, 2 | 4 << 16, 0, 0, 65_535, 101];
const UDP: u8 = 17;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Body {
    packets: u32,
    seconds: f64,
    peer: Option<String>,
}

impl Default for Body {
    fn default() -> Self {
        Self { packets: 1_000, seconds: 5.0, peer: None }
    }
}

fn parse_peer(text: &str) -> Result<(IpAddr, Option<u16>), Response> {
    let with_port = text.parse().map(|peer: SocketAddr| (peer.ip().to_canonical(), Some(peer.port())));
    let peer = with_port.or_else(|_| text.parse().map(|ip: IpAddr| (ip.to_canonical(), None)));
    peer.map_err(|_| Response::error(400, format!("peer is IP or IP:PORT, not {text:?}")))
}

pub fn take(node: &Node, request: &Request) -> Result<Response, Response> {
    let Body { packets, seconds, peer } = request.json()?;
    if !(1..=MAX_PACKETS).contains(&packets) || seconds <= 0.0 || seconds > MAX_SECONDS {
        let limits =
            format!("packets is from 1 to {MAX_PACKETS}, and seconds above 0 and up to {MAX_SECONDS}");
        return Err(Response::error(400, limits));
    }
    let only = peer.as_deref().map(parse_peer).transpose()?;
    let turn = node.capturing.try_lock();
    if matches!(turn, Err(TryLockError::WouldBlock)) {
        return Err(Response::error(409, "another capture is running"));
    }
    let wanted = Arc::new(AtomicI64::new(packets.into()));
    let bytes = (packets as usize * MAX_PAYLOAD).min(MAX_BYTES / node.workers);
    let started = node.run(|_| AdminRequest::Tap(Some(Box::new(Tap::new(only, &wanted, bytes)))));
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    while started.is_ok() && wanted.load(Ordering::Relaxed) > 0 && Instant::now() < end {
        std::thread::sleep(Duration::from_millis(10));
    }
    // Should a tap fail to come back, it at least copies no more.
    let is_full = wanted.swap(0, Ordering::Relaxed) <= 0;
    let answers = started.and_then(|_| node.run(|_| AdminRequest::Tap(None)))?;

    let taps =
        answers.iter().filter_map(|it| if let AdminRequest::Tap(tap) = it { tap.as_deref() } else { None });
    let mut datagrams: Vec<_> = taps.flat_map(Tap::datagrams).collect();
    datagrams.sort_by_key(|(captured, _)| captured.at);
    let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(node.clock.now());
    let mut file = FILE_HEADER.map(u32::to_le_bytes).concat();
    for (captured, payload) in &datagrams {
        append(&mut file, epoch, node.address, captured, payload);
    }
    let limit = match is_full {
        true if datagrams.len() == packets as usize => "packets",
        true => "memory",
        false => "seconds",
    };
    log!("admin: captured {} datagrams, up to the limit on {limit}", datagrams.len());
    Ok(Response::new("application/vnd.tcpdump.pcap", file).with("Tickmesh-Ended-By", limit))
}

fn append(file: &mut Vec<u8>, epoch: Duration, server: SocketAddr, captured: &Captured, payload: &[u8]) {
    let Flow { remote, local, .. } = captured.flow;
    let mut ends = [remote, SocketAddr::new(local.unwrap_or(server.ip()), server.port())];
    ends.rotate_left(captured.is_outbound.into());
    let (at, packet) = (epoch + captured.at, ip_packet(ends, payload));
    let record = [at.as_secs() as u32, at.subsec_nanos(), packet.len() as u32, packet.len() as u32];
    file.extend(record.into_iter().flat_map(u32::to_le_bytes).chain(packet));
}

fn ip_packet([from, to]: [SocketAddr; 2], payload: &[u8]) -> Vec<u8> {
    let length = 8 + payload.len() as u16;
    // A socket on `::` has IPv4 peers too.
    let as_v4 = |end: SocketAddr| match end.ip().to_canonical() {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(ip) => ip.is_unspecified().then_some(Ipv4Addr::UNSPECIFIED),
    };
    let as_v6 = |end: SocketAddr| if let IpAddr::V6(ip) = end.ip() { ip } else { Ipv6Addr::UNSPECIFIED };
    let (header, addresses) = if let Some((from, to)) = as_v4(from).zip(as_v4(to)) {
        let ([high, low], addresses) = ((20 + length).to_be_bytes(), [from.octets(), to.octets()].concat());
        let start = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, UDP];
        ([&start[..], &Sum::default().over(&start).over(&addresses).checksum()].concat(), addresses)
    } else {
        let [high, low] = length.to_be_bytes();
        (vec![0x60, 0, 0, 0, high, low, UDP, 64], [as_v6(from).octets(), as_v6(to).octets()].concat())
    };
    let udp = [from.port(), to.port(), length].map(u16::to_be_bytes).concat();
    let pseudo_header = Sum::default().over(&addresses).over(&[0, UDP]).over(&length.to_be_bytes());
    let checksum = Some(pseudo_header.over(&udp).over(payload).checksum()).filter(|sum| *sum != [0; 2]);
    [&header[..], &addresses, &udp, &checksum.unwrap_or([0xff; 2]), payload].concat()
}
