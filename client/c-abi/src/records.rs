//! The structs and enums that are the same for every game.
//!
//! `Config`, `Interest`, `World` and `Stats` are passed with their size. Add to them only at the end, leave no
//! padding there, and let zero in a new field of `Config` or `Interest` mean what happened before.

mod reports;
mod requested;

use std::ffi::{CStr, c_char};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tickmesh_client::MAX_DATAGRAM_BYTES;
use tickmesh_sim::Game;

pub use self::reports::{Stats, Status, World};
pub use self::requested::{Config, Interest, Shape, rates};
use crate::ABI_VERSION;
use crate::declare::{c_enum, c_struct};
use crate::error::{Code, Error, Outcome, bad_argument};
use crate::values::Layouts;

c_enum! {
    /// How a message travels.
    Delivery as "delivery", "GAME_" {
        /// It arrives exactly once, and in order.
        Reliable = 0,
        /// It may be lost, and must fit in one datagram.
        Unreliable = 1,
    }
}

c_struct! {
    /// What a program was compiled with. `game_connect` fills it in.
    Build as "build" {
        /// `GAME_ABI_VERSION`.
        abi_version: u32,
        /// `GAME_NAME`.
        name: *const c_char,
        /// `GAME_SCHEMA_HASH`.
        schema_hash: u64,
        /// The sizes of `game_entity`, `game_input`, `game_message` and `game_notice`.
        sizes: [u32; 4],
    }
}

impl Build {
    /// # Safety
    /// If the version is this one, `name` is null or ends in a zero.
    pub(crate) unsafe fn check<G: Game>(&self, layouts: &Layouts) -> Outcome<()> {
        let refuse = |problem| Err(Error(Code::WrongHeader, problem));
        if self.abi_version != ABI_VERSION {
            let theirs = self.abi_version;
            return refuse(format!("the header is of interface {theirs}, and the library of {ABI_VERSION}"));
        }
        // SAFETY: the caller says that it ends.
        let name = if self.name.is_null() { c"" } else { unsafe { CStr::from_ptr(self.name) } };
        let hash = tickmesh_sim::engine::schema_hash::<G>();
        if (name.to_bytes(), self.schema_hash) != (G::NAME.as_bytes(), hash) {
            return refuse(format!(
                "the header is of {name:?} with schema {:016x}, and the library of {:?} with schema \
                 {hash:016x}: compile with the header that was generated with this library",
                self.schema_hash,
                G::NAME
            ));
        }
        for ((name, ours), theirs) in layouts.sizes().into_iter().zip(self.sizes) {
            if ours != theirs as usize {
                return refuse(format!(
                    "`{name}` has {theirs} bytes in the program and {ours} in the library: include the \
                     header outside any `#pragma pack`"
                ));
            }
        }
        Ok(())
    }
}

c_struct! {
    /// An IP address and a UDP port.
    Address as "address" {
        /// 4 or 6.
        version: u16,
        /// In the host's byte order.
        port: u16,
        /// In network order. IPv4 takes the first four.
        ip: [u8; 16],
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let (version, ip) = match address.ip() {
            IpAddr::V4(ip) => (4, (u128::from(ip.to_bits()) << 96).to_be_bytes()),
            IpAddr::V6(ip) => (6, ip.octets()),
        };
        Self { version, port: address.port(), ip }
    }
}

impl TryFrom<Address> for SocketAddr {
    type Error = Error;

    fn try_from(Address { version, port, ip }: Address) -> Outcome<Self> {
        match version {
            4 => Ok((Ipv4Addr::new(ip[0], ip[1], ip[2], ip[3]), port).into()),
            // A dual-stack socket names an IPv4 server as ::ffff:a.b.c.d.
            6 => Ok((IpAddr::from(ip).to_canonical(), port).into()),
            _ => Err(bad_argument(format!("the address's `version` is {version}, not 4 or 6"))),
        }
    }
}

c_struct! {
    /// A datagram for the program to send.
    Datagram as "datagram" {
        /// Where it goes.
        to: Address,
        /// How many of `bytes` it has.
        size: u32,
        /// Its UDP payload.
        bytes: [u8; MAX_DATAGRAM_BYTES],
    }
}
