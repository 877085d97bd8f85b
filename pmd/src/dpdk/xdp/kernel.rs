//! The system calls that set XDP up.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use socket2::{Domain, SockFilter, Socket, Type};

use super::program::Instruction;
use crate::frame::{Mac, ethernet};

const MAP_CREATE: c_int = 0;
const MAP_UPDATE_ELEM: c_int = 2;
const PROG_LOAD: c_int = 5;
const LINK_CREATE: c_int = 28;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;
const GENERIC_MODE: u32 = 1 << 1;
const DRIVER_MODE: u32 = 1 << 2;
const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GCHANNELS: u32 = 0x3c;

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// `attributes` is the start of the member of `union bpf_attr` that `command` reads, and its pointers are live.
unsafe fn bpf<T>(command: c_int, attributes: &T) -> io::Result<c_int> {
    // SAFETY: the caller's promise. The kernel takes the rest of the union as zero.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } as c_int)
}

/// # Safety
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn bpf_object<T>(command: c_int, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { bpf(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

fn address_of<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// A map from a queue's number to its socket.
pub(super) fn socket_map(queues: u32) -> io::Result<OwnedFd> {
    // SAFETY: the type, the sizes of a key and a value, and the number of entries.
    unsafe { bpf_object(MAP_CREATE, &[MAP_TYPE_XSKMAP, 4, 4, queues]) }
}

pub(super) fn insert(map: &OwnedFd, queue: u32, socket: &OwnedFd) -> io::Result<()> {
    #[repr(C)]
    struct Update {
        map_and_padding: [c_int; 2],
        key: u64,
        value: u64,
    }
    let socket = socket.as_raw_fd();
    let update =
        Update { map_and_padding: [map.as_raw_fd(), 0], key: address_of(&queue), value: address_of(&socket) };
    // SAFETY: the key and the value are live, and four bytes each, as the map's are.
    unsafe { bpf(MAP_UPDATE_ELEM, &update) }.map(drop)
}

pub(super) fn load(code: &[Instruction]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        code: u64,
        licence: u64,
        log_version_and_flags: [u32; 6],
        name: [u8; 16],
    }
    let load = Load {
        kind: PROG_TYPE_XDP,
        length: code.len() as u32,
        code: address_of(code),
        licence: address_of(c"MIT OR Apache-2.0"),
        log_version_and_flags: [0; 6],
        name: *b"tickmesh\0\0\0\0\0\0\0\0",
    };
    // SAFETY: the code has that length, and the licence is terminated.
    unsafe { bpf_object(PROG_LOAD, &load) }
}

/// Attaches `program` for as long as the returned link is open: in the driver if that can run it, else above it.
/// On a bond it must be above: in the driver a frame belongs to a member, and no socket on the bond may take it.
pub(super) fn attach(
    program: &OwnedFd,
    interface: u32,
    is_bond: bool,
) -> io::Result<(OwnedFd, &'static str)> {
    let program = program.as_raw_fd().cast_unsigned();
    // SAFETY: the program, the target, the kind of attachment, and its flags.
    let link = |mode| unsafe { bpf_object(LINK_CREATE, &[program, interface, ATTACH_TYPE_XDP, mode]) };
    if !is_bond {
        match link(DRIVER_MODE) {
            Err(error) if !matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::AlreadyExists) => {}
            outcome => return outcome.map(|link| (link, "driver")),
        }
    }
    link(GENERIC_MODE).map(|link| (link, "generic"))
}

/// A packet socket for the ARP replies or neighbour advertisements that this host gets, in the version of `ours`.
pub(super) fn answers(ours: IpAddr) -> io::Result<Socket> {
    // Offsets in the frame and their values: ARP's operation; or ICMPv6, and its type.
    let (ether_type, bytes): (_, &[(u32, u32)]) =
        if ours.is_ipv4() { (ethernet::ARP, &[(21, 2)]) } else { (ethernet::IPV6, &[(20, 58), (54, 136)]) };
    let step = |code: u32, skip_if_true, value| SockFilter::new(code as u16, skip_if_true, 0, value);
    let require = |&(offset, value)| {
        let load = step(libc::BPF_LD | libc::BPF_B | libc::BPF_ABS, 0, offset);
        [load, step(libc::BPF_JMP | libc::BPF_JEQ, 1, value), step(libc::BPF_RET, 0, 0)]
    };
    let filter: Vec<_> = bytes.iter().flat_map(require).chain([step(libc::BPF_RET, 0, u32::MAX)]).collect();
    let protocol = c_int::from(ether_type.to_be()).into();
    let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol))?;
    socket.attach_filter(&filter).map(|()| socket)
}

/// A kernel socket at `address` that drops, and so counts, all that it is sent.
pub(super) fn reserve(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.attach_filter(&[SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0)])?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub(super) fn drops(socket: &Socket) -> u64 {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    // SAFETY: any bytes are valid integers.
    let usage = unsafe { option::<[u32; DROPS + 1]>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO) };
    usage.map_or(0, |usage| usage[DROPS].into())
}

/// # Safety
/// Any bytes are a valid `T`.
pub(super) unsafe fn option<T>(socket: &impl AsRawFd, level: c_int, name: c_int) -> io::Result<T> {
    let (mut value, mut length) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, and the rest stay zero.
    unsafe {
        checked(libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut length))?;
        Ok(value.assume_init())
    }
}

/// One of the kernel's interfaces. It is asked through a socket, since sysfs may show another namespace's.
pub(super) struct Netdev {
    pub index: u32,
    name: String,
    control: Socket,
}

impl Netdev {
    pub fn find(name: &str) -> io::Result<Self> {
        let control = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        Ok(Self { index: rustix::net::netdevice::name_to_index(&control, name)?, name: name.into(), control })
    }

    pub fn mac(&self) -> io::Result<Mac> {
        // SAFETY: the request reads no data, and sets this member.
        let address = unsafe { self.ask(libc::SIOCGIFHWADDR, std::ptr::null_mut())?.ifr_ifru.ifru_hwaddr };
        if address.sa_family != libc::ARPHRD_ETHER {
            return Err(io::Error::other("it is not Ethernet"));
        }
        Ok(std::array::from_fn(|index| address.sa_data[index].to_ne_bytes()[0]))
    }

    pub fn is_running(&self) -> bool {
        // SAFETY: the request reads no data, and sets this member.
        let flags =
            unsafe { self.ask(libc::SIOCGIFFLAGS, std::ptr::null_mut()).map(|it| it.ifr_ifru.ifru_flags) };
        flags.is_ok_and(|flags| c_int::from(flags) & libc::IFF_RUNNING != 0)
    }

    pub fn is_gone(&self) -> bool {
        rustix::net::netdevice::index_to_name(&self.control, self.index) == Err(rustix::io::Errno::NODEV)
    }

    pub fn is_bond(&self) -> bool {
        let mut info = [0; 49];
        info[0] = ETHTOOL_GDRVINFO;
        // SAFETY: `struct ethtool_drvinfo` is these 49 words. The driver's name starts in the second.
        let _ = unsafe { self.ask(libc::SIOCETHTOOL, info.as_mut_ptr()) };
        [info[1], info[2]].map(u32::to_ne_bytes).as_flattened() == b"bonding\0"
    }

    /// A driver that does not say has one.
    pub fn receive_queues(&self) -> u32 {
        let mut channels = [ETHTOOL_GCHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: `struct ethtool_channels` is these nine words.
        let _ = unsafe { self.ask(libc::SIOCETHTOOL, channels.as_mut_ptr()) };
        let [.., receive_only, _transmit_only, _other, combined] = channels;
        (receive_only + combined).max(1)
    }

    /// # Safety
    /// `request` takes a `struct ifreq`, and `data` is what it expects behind that.
    unsafe fn ask(&self, request: libc::c_ulong, data: *mut u32) -> io::Result<libc::ifreq> {
        // SAFETY: zeros are a valid `ifreq`.
        let mut question: libc::ifreq = unsafe { std::mem::zeroed() };
        for (place, &byte) in question.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(self.name.as_bytes()) {
            *place = byte as _;
        }
        question.ifr_ifru.ifru_data = data.cast();
        // SAFETY: the caller's promise.
        checked(unsafe { libc::ioctl(self.control.as_raw_fd(), request as _, &mut question) })?;
        Ok(question)
    }
}
