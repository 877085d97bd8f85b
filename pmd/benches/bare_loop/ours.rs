//! Valid frames on a device that writes none.
//!
//! `net_null` receives by taking mbufs from its pool as they are, and transmits by freeing them. So, as testpmd
//! does, we forward from one device to another, and the second addresses every datagram to the first. Each mbuf
//! then goes back to the first's pool holding a valid frame for it. Every packet is parsed, has both checksums
//! verified, and gets new headers and checksums, all through `Port`. A single drop fails the run.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use tickmesh_pmd::dpdk::{Device, DeviceConfig, DeviceSpec, DpdkPort, Eal};
use tickmesh_pmd::frame::Interface;
use tickmesh_pmd::{BURST, Flow, Packet, Port, Received, cpu};

use crate::{Result, Run};

const OUTLET_PORT: u16 = 1024;
const FLOWS: usize = 1024;
pub const MBUFS: usize = 8191;
const BURSTS_PER_CLOCK_READ: usize = 64;

/// What is done with each datagram.
#[derive(Clone, Copy)]
pub enum Work {
    /// It is sent on in its own mbuf.
    InPlace,
    /// It is freed, and a new one of this many bytes is filled and sent, as in a game.
    Answer(usize),
}

pub struct Rig {
    inlet: DpdkPort,
    outlet: DpdkPort,
    back: Flow,
}

impl Rig {
    /// Opens both devices, and leaves a datagram of `payload` bytes in every mbuf of the inlet's pool.
    pub fn open(eal: Eal, [inlet_ip, outlet_ip]: [IpAddr; 2], payload: usize) -> Result<Self> {
        let address = SocketAddr::new(inlet_ip, 40_000);
        let frame = Interface { mac: [0; 6], vlan: None, address, endpoints: 1 }.headers() + payload;
        let open = |name: &str, address| {
            let config = DeviceConfig { pool_mbufs: MBUFS, ..DeviceConfig::clients(address, FLOWS) };
            Device::open(eal, &DeviceSpec::Vdev(format!("{name},size={frame}")), &config)
        };
        let ((device, mut inlets), (_, mut outlets)) =
            (open("net_null0", address)?, open("net_null1", (outlet_ip, OUTLET_PORT).into())?);
        let (mut inlet, mut outlet) = (inlets.remove(0), outlets.remove(0));
        if device.info().rx_checksum_offload {
            return Err("this net_null claims to verify checksums, so software would not".into());
        }
        let back = Flow { mac: device.info().mac, ..Flow::to(address, 0) };
        let packets: Option<Vec<_>> = (0..MBUFS).map(|_| inlet.allocate()).collect();
        for (number, mut packet) in packets.ok_or("the pool is short of mbufs")?.into_iter().enumerate() {
            packet.payload_mut()[..payload].fill(number as u8);
            outlet.send(Duration::ZERO, packet, payload, &Flow { endpoint: (number % FLOWS) as u32, ..back });
        }
        outlet.flush(Duration::ZERO);
        Ok(Self { inlet, outlet, back })
    }

    pub fn run(&mut self, work: Work, duration: Duration) -> Result<Run> {
        let Self { inlet, outlet, back } = self;
        let (received, sent) = (inlet.counters().rx_packets, outlet.counters().tx_packets);
        let (mut burst, mut now) = (Vec::with_capacity(BURST), Duration::ZERO);
        let (start, cpu_before) = (Instant::now(), cpu::thread_time());
        while now < duration {
            for _ in 0..BURSTS_PER_CLOCK_READ {
                inlet.receive(now, &mut burst);
                for Received { flow, packet } in burst.drain(..) {
                    back.endpoint = (flow.remote.port() - OUTLET_PORT).into();
                    match work {
                        Work::InPlace => {
                            let length = packet.payload().len();
                            outlet.send(now, packet, length, back);
                        }
                        Work::Answer(length) => {
                            let mut answer = outlet.allocate().ok_or("the pool is empty")?;
                            answer.payload_mut()[..length].fill(packet.payload()[0]);
                            outlet.send(now, answer, length, back);
                        }
                    }
                }
                outlet.flush(now);
            }
            now = start.elapsed();
        }
        let (cpu, inlet, outlet) = (cpu::thread_time() - cpu_before, inlet.counters(), outlet.counters());
        let packets = outlet.tx_packets - sent;
        if packets == 0 || packets != inlet.rx_packets - received || inlet.total_dropped() > 0 {
            return Err(format!("not every frame went through: {inlet:?}, {outlet:?}").into());
        }
        Ok(Run { packets, cpu, wall: now })
    }
}
