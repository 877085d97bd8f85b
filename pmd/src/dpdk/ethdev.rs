//! An Ethernet device and its queues, with DPDK's rules turned into ownership.
//!
//! A queue may be used by one thread at a time, so each has one handle, which needs `&mut`. A device must
//! outlive its queues' use, so every handle keeps it open.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_int};
use std::net::{IpAddr, SocketAddr};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrayvec::ArrayVec;
use tickmesh_dpdk_sys as sys;
use tickmesh_rss::DEFAULT_KEY;

use super::mbuf::{Mbuf, Pool, unique_name};
use super::queue::{Queues, RxQueue, TxQueue};
use super::{DeviceConfig, DeviceCounters, DeviceInfo, Eal, Error, Fault, Link, log};
use crate::BURST;
use crate::frame::{Mac, ethernet};

const _: () = assert!(BURST == sys::TM_BURST as usize);

/// Empties a software device's queue, but ends on `net_null`, which never runs dry.
const DRAIN_BURSTS: usize = 128;

/// The port ids that an `Ethdev` owns. Taken only under the control lock.
fn claimed_ports() -> MutexGuard<'static, BTreeSet<u16>> {
    static CLAIMED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    CLAIMED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The default key, repeated for devices that want a longer one. A flow's hash reads only its first 40 bytes.
fn long_rss_key() -> [u8; 256] {
    std::array::from_fn(|index| DEFAULT_KEY[index % DEFAULT_KEY.len()])
}

fn ip_versions(config: &DeviceConfig) -> u8 {
    config.addresses().fold(0, |bits, it| bits | if it.is_ipv4() { sys::TM_IPV4 } else { sys::TM_IPV6 }) as u8
}

/// A ring with one producer and one consumer. Dropping it frees the mbufs in it.
struct Ring(*mut sys::rte_ring);

// SAFETY: only the pointer is shared. The ring itself is used through one `Transmitter` and one `Receiver`.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

impl Ring {
    fn new(eal: Eal, slots: usize) -> Result<Self, Error> {
        let (name, mut raw) = (unique_name("ring"), ptr::null_mut());
        let _control = eal.control();
        // SAFETY: the EAL runs, the name is terminated, and `raw` is live.
        log::explained(|| unsafe { sys::tm_ring_create(name.as_ptr(), slots as _, &mut raw) })
            .map_err(|cause| Error::OutOfMemory { what: format!("a ring of {slots} slots"), cause })?;
        Ok(Self(raw))
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: each device that used the ring held a reference to it until it was closed.
        unsafe { sys::tm_ring_free(self.0) }
    }
}

/// How much of RSS to ask a device for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RssRequest {
    OurKey,
    ItsKey,
    Off,
}

/// One way to set a device up.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub queues: usize,
    pub rss: RssRequest,
    pub rx_checksums: bool,
    pub tx_checksums: bool,
}

/// A flow rule. It stays until it is removed, or its device is closed.
pub(super) struct Rule(NonNull<sys::rte_flow>);

// SAFETY: a rule is only a handle, which DPDK takes on any thread.
unsafe impl Send for Rule {}

/// Sole ownership of an attached device. Dropping it stops, closes and detaches the device.
pub(super) struct Ethdev {
    eal: Eal,
    port: u16,
    name: String,
    started_queues: u16,
    /// The driver keeps pointers to these until it is closed.
    rss_key: Box<[u8; 256]>,
    rings: Option<Arc<[Ring]>>,
    pool: Option<Pool>,
}

impl Ethdev {
    /// Takes the device called `name`, attaching it by `spec` if the EAL has not.
    pub fn attach(eal: Eal, name: &str, spec: &str) -> Result<Self, Error> {
        let (Ok(c_name), Ok(c_spec)) = (CString::new(name), CString::new(spec)) else {
            return Err(Error::UnknownDriver(name.into()));
        };
        let failed = |step, cause| Error::Device { device: spec.into(), step, cause };
        let _control = eal.control();
        // SAFETY: the EAL runs, we hold the control lock, and the strings are terminated.
        let port = unsafe {
            if sys::tm_device_find(c_name.as_ptr()) < 0 {
                if !sys::tm_device_recognised(c_spec.as_ptr()) {
                    return Err(Error::UnknownDriver(name.into()));
                }
                log::explained(|| sys::tm_device_probe(c_spec.as_ptr()))
                    .map_err(|cause| failed("attach", cause))?;
            }
            log::explained(|| sys::tm_device_find(c_name.as_ptr()))
        };
        Self::claim(eal, port.map_err(|cause| failed("find an Ethernet port on", cause))?, name, None)
    }

    /// Two `net_ring` devices, each of whose transmit queues is the other's receive queue.
    pub fn ring_pair(eal: Eal, queues: usize, slots: usize) -> Result<(Self, Self), Error> {
        let rings: Arc<[Ring]> = (0..2 * queues).map(|_| Ring::new(eal, slots)).collect::<Result<_, _>>()?;
        let pointers: Vec<_> = rings.iter().map(|ring| ring.0).collect();
        let (there, back) = pointers.split_at(queues);
        let device = |rx: &[_], tx: &[_]| {
            let name = unique_name("link");
            let _control = eal.control();
            // SAFETY: both arrays hold `queues` rings, which the device keeps alive. Each ring is one
            // device's receive queue and the other's transmit queue, so has one consumer and one producer.
            let make =
                || unsafe { sys::tm_device_from_rings(name.as_ptr(), rx.as_ptr(), tx.as_ptr(), queues as _) };
            let failed = |cause| Error::Device { device: "net_ring".into(), step: "create", cause };
            let port = log::explained(make).map_err(failed)?;
            Self::claim(eal, port, "net_ring", Some(Arc::clone(&rings)))
        };
        Ok((device(there, back)?, device(back, there)?))
    }

    fn claim(eal: Eal, port: c_int, name: &str, rings: Option<Arc<[Ring]>>) -> Result<Self, Error> {
        let port = port as u16;
        if !claimed_ports().insert(port) {
            return Err(Error::DeviceInUse(name.into()));
        }
        let rss_key = Box::new(long_rss_key());
        Ok(Self { eal, port, name: name.into(), started_queues: 0, rss_key, rings, pool: None })
    }

    /// The device's abilities for the versions of IP in `config`, and its driver's name.
    pub fn describe(&self, config: &DeviceConfig) -> Result<(sys::tm_device_info, String), Error> {
        let mut info = sys::tm_device_info::default();
        // SAFETY: the port is ours, and `info` is live.
        self.control("query", || unsafe {
            sys::tm_device_describe(self.port, ip_versions(config), config.descriptors, &mut info)
        })?;
        // SAFETY: on success the shim has set a terminated string in static storage.
        Ok((info, unsafe { CStr::from_ptr(info.driver) }.to_string_lossy().into_owned()))
    }

    /// Configures the device with the first of `requests` that it accepts, and returns that.
    pub fn configure(
        &mut self,
        pool: &Pool,
        config: &DeviceConfig,
        requests: impl Iterator<Item = Request>,
    ) -> Result<Request, Error> {
        self.pool = Some(pool.clone());
        let (rss_key_size, key) = (self.rss_key_size(config)?, self.rss_key.as_mut_ptr());
        let mut failure = None;
        for request in requests {
            let config = sys::tm_device_config {
                pool: pool.raw(),
                rss_key: if request.rss == RssRequest::OurKey { key } else { ptr::null_mut() },
                rss_key_size,
                ip_versions: ip_versions(config),
                rss: request.rss != RssRequest::Off,
                rx_checksums: request.rx_checksums,
                tx_checksums: request.tx_checksums,
                vlan: config.vlan.unwrap_or(0),
                queues: request.queues as u16,
                descriptors: config.descriptors,
            };
            // SAFETY: no queue handle exists yet. The key is long enough for any `u8` size, and it and
            // the pool outlive the device.
            match self.control("configure", || unsafe { sys::tm_device_configure(self.port, &config) }) {
                Ok(()) => return Ok(request),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("at least one request"))
    }

    /// Starts a device that was configured with `info`, and hands out each pair of its queues, once. If its driver
    /// refuses to fill in our checksums after all, as ena's does for IPv6, `info` is changed to say so.
    pub fn start(
        mut self,
        config: &DeviceConfig,
        info: &mut DeviceInfo,
        promiscuous: bool,
    ) -> Result<(Arc<Self>, Vec<Queues>), Error> {
        let pool = self.pool.as_ref().expect("a device is configured before it starts").raw();
        // SAFETY: the port is ours and configured.
        self.control("start", || unsafe {
            sys::tm_device_start(self.port, promiscuous, config.vlan.unwrap_or(0))
        })?;
        let link_bytes = ethernet::length(config.vlan) as u8;
        // SAFETY: the device is started, nobody has its queues yet, and the pool is live.
        let takes = |ipv6| unsafe { sys::tm_device_takes_offload(self.port, pool, link_bytes, ipv6) };
        info.tx_checksum_offload =
            info.tx_checksum_offload && config.addresses().all(|it| takes(it.is_ipv6()));
        let link_bytes = link_bytes * u8::from(info.tx_checksum_offload);
        self.started_queues = info.queues as u16;
        let device = Arc::new(self);
        let pair = |queue| {
            let handle = || Handle { port: device.port, queue, _open: Arc::clone(&device) };
            let outlet = TxQueue::ethdev(Transmitter { handle: handle(), link_bytes }, config.vlan);
            Queues { inlets: vec![RxQueue::Ethdev(Receiver(handle()))], outlet }
        };
        let pairs = (0..device.started_queues).map(pair).collect();
        Ok((device, pairs))
    }

    pub fn join(&self, groups: &[Mac]) -> Result<(), Error> {
        // SAFETY: the port is ours, and the pointer and length describe `groups`.
        self.control("receive multicast on", || unsafe {
            sys::tm_device_join(self.port, groups.as_ptr(), groups.len() as _)
        })
    }

    pub fn set_rss_table(&self, entries: &[u16]) -> Result<(), Error> {
        // SAFETY: the pointer and length describe `entries`. DPDK checks the queue numbers.
        self.control("program", || unsafe {
            sys::tm_device_set_rss_table(self.port, entries.as_ptr(), entries.len() as _)
        })
    }

    /// Has the device put the datagrams from `source` to `destination` on `queue`, if it can.
    pub fn add_rule(&self, source: SocketAddr, destination: SocketAddr, queue: u16) -> Option<Rule> {
        let [from, to] = [source, destination].map(|address| match address.ip() {
            IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
            IpAddr::V6(ip) => ip.octets(),
        });
        let _control = self.eal.control();
        // SAFETY: the port is ours and started, and each array is as long as the longer kind of address.
        let rule = unsafe {
            sys::tm_rule_add(
                self.port,
                source.is_ipv6(),
                from.as_ptr(),
                to.as_ptr(),
                source.port(),
                destination.port(),
                queue,
            )
        };
        NonNull::new(rule).map(Rule)
    }

    /// Removes a rule of this device.
    pub fn remove_rule(&self, Rule(rule): Rule) -> Result<(), Error> {
        // SAFETY: the port is ours, and the rule is given up here.
        self.control("remove a flow rule from", || unsafe { sys::tm_rule_remove(self.port, rule.as_ptr()) })
    }

    /// Whether the device has our key, as far as it will say.
    pub fn has_our_rss_key(&self, config: &DeviceConfig) -> bool {
        let Ok(size) = self.rss_key_size(config) else { return false };
        let key = long_rss_key();
        let _control = self.eal.control();
        // SAFETY: the port is ours, and the key is long enough for any `u8` size.
        !unsafe { sys::tm_device_rss_key_differs(self.port, key.as_ptr(), size) }
    }

    /// A driver that names no size takes the standard one.
    fn rss_key_size(&self, config: &DeviceConfig) -> Result<u8, Error> {
        let size = self.describe(config)?.0.rss_key_size;
        Ok(if size == 0 { DEFAULT_KEY.len() as u8 } else { size })
    }

    pub fn link(&self) -> Link {
        let _control = self.eal.control();
        // SAFETY: the port is ours.
        let sys::tm_link { up, megabits } = unsafe { sys::tm_device_link(self.port) };
        Link { up, megabits: (megabits > 0).then_some(megabits) }
    }

    pub fn fault(&self) -> Option<Fault> {
        // SAFETY: the port is ours. The call reads an atomic.
        match unsafe { sys::tm_device_fault(self.port) }.cast_unsigned() {
            0 => None,
            sys::TM_FAULT_REMOVED => Some(Fault::Removed),
            _ => Some(Fault::Reset),
        }
    }

    /// Zeros if the driver keeps no counters.
    pub fn counters(&self) -> DeviceCounters {
        let mut stats = sys::tm_device_stats::default();
        let _control = self.eal.control();
        // SAFETY: the port is ours, and `stats` is live.
        unsafe { sys::tm_device_read_stats(self.port, &mut stats) };
        let sys::tm_device_stats { missed, no_mbuf, rx_errors, tx_errors } = stats;
        DeviceCounters { missed, no_mbuf, rx_errors, tx_errors, left_to_kernel: 0 }
    }

    fn control(&self, step: &'static str, call: impl FnOnce() -> c_int) -> Result<(), Error> {
        let _control = self.eal.control();
        let failed = |cause| Error::Device { device: self.name.clone(), step, cause };
        log::explained(call).map(drop).map_err(failed)
    }
}

impl Drop for Ethdev {
    fn drop(&mut self) {
        // A `net_ring` that made its own rings would free them with mbufs still inside. Ours empty themselves.
        let to_drain = if self.rings.is_none() { self.started_queues } else { 0 };
        for queue in 0..to_drain {
            // SAFETY: the device is started, and every queue handle is gone, since each kept it open.
            (0..DRAIN_BURSTS).any(|_| unsafe { receive(self.port, queue) }.is_empty());
        }
        let _control = self.eal.control();
        // SAFETY: the port is ours, and nothing uses it after this.
        unsafe { sys::tm_device_close(self.port) };
        claimed_ports().remove(&self.port);
    }
}

/// # Safety
/// The device is started, and nobody else is polling this queue.
#[inline]
unsafe fn receive(port: u16, queue: u16) -> ArrayVec<Mbuf, BURST> {
    let mut burst = ArrayVec::<Mbuf, BURST>::new();
    // SAFETY: `Mbuf` is a transparent frame. The shim writes as many as it returns, at most the array's
    // capacity, and gives us their mbufs.
    unsafe {
        let count = sys::tm_rx_burst(port, queue, burst.as_mut_ptr().cast(), BURST as u16);
        burst.set_len(count.into());
    }
    burst
}

struct Handle {
    port: u16,
    queue: u16,
    _open: Arc<Ethdev>,
}

/// The only handle to a receive queue.
pub(super) struct Receiver(Handle);

impl Receiver {
    pub fn number(&self) -> u16 {
        self.0.queue
    }

    /// Always asks for a whole burst, since vector drivers deliver nothing to a smaller request.
    #[inline]
    pub fn receive(&mut self) -> ArrayVec<Mbuf, BURST> {
        // SAFETY: the handle keeps the device started, and is the queue's only one.
        unsafe { receive(self.0.port, self.0.queue) }
    }
}

/// The only handle to a transmit queue.
pub(super) struct Transmitter {
    handle: Handle,
    /// The length of the Ethernet header if the device fills in checksums, or else 0.
    link_bytes: u8,
}

impl Transmitter {
    /// Offers the device a burst from the front of `frames`.
    ///
    /// # Safety
    /// The caller forgets the frames that are taken.
    #[inline]
    pub unsafe fn offer(&mut self, frames: &[Mbuf]) -> sys::tm_sent {
        let (Handle { port, queue, .. }, offered) = (&self.handle, frames.len().min(BURST) as u16);
        // SAFETY: the handle keeps the device started, and is the queue's only one. `frames` holds at least
        // `offered` transparent frames, whose windows lie within mbufs that we own.
        unsafe { sys::tm_tx_burst(*port, *queue, frames.as_ptr().cast(), offered, self.link_bytes) }
    }
}
