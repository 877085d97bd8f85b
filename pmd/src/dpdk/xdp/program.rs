//! The XDP program. It is assembled here, with our addresses in it, so that building needs no BPF compiler.
//!
//! ```text
//! for each of our addresses:
//!     if the frame is whole UDP, without IP options, to that address and one of our ports:
//!         return bpf_redirect_map(sockets, its receive queue, XDP_PASS)
//! return XDP_PASS
//! ```

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use crate::frame::{ethernet, udp};

/// One eBPF instruction (RFC 9669).
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

const LOAD_32: u8 = 0x61;
const LOAD_16: u8 = 0x69;
const LOAD_8: u8 = 0x71;
/// Takes two instructions.
const SET_WIDE: u8 = 0x18;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const ADD: u8 = 0x07;
const SUBTRACT_32: u8 = 0x14;
const AND_32: u8 = 0x54;
const FROM_BIG_ENDIAN: u8 = 0xdc;
const JUMP_IF_ABOVE_REGISTER: u8 = 0x2d;
const JUMP_IF_AT_LEAST_32: u8 = 0x36;
const JUMP_IF_NOT_32: u8 = 0x56;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const RESULT: u8 = 0;
/// Also the first argument of a call.
const CONTEXT: u8 = 1;
const FRAME: u8 = 2;
const FRAME_END: u8 = 3;
const FIELD: u8 = 4;

/// Offsets in `struct xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const RX_QUEUE_INDEX: i16 = 16;
const MAP_DESCRIPTOR: u8 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;

/// Offsets in the frame.
const ETHER_TYPE: i16 = 12;
const IP: i16 = 14;

#[derive(Default)]
struct Assembly {
    code: Vec<Instruction>,
    /// The jumps past the code of the address at hand.
    skips: Vec<usize>,
}

impl Assembly {
    fn emit(&mut self, opcode: u8, (destination, source): (u8, u8), offset: i16, immediate: i32) {
        let registers = if cfg!(target_endian = "little") {
            source << 4 | destination
        } else {
            destination << 4 | source
        };
        self.code.push(Instruction { opcode, registers, offset, immediate });
    }

    fn skip_if(&mut self, jump: u8, source: u8, immediate: i32) {
        self.skips.push(self.code.len());
        self.emit(jump, (FIELD, source), 0, immediate);
    }

    /// Loads a field of the frame, as a number.
    fn read(&mut self, load: u8, offset: i16) {
        self.emit(load, (FIELD, FRAME), offset, 0);
        if load != LOAD_8 {
            self.emit(FROM_BIG_ENDIAN, (FIELD, 0), 0, if load == LOAD_16 { 16 } else { 32 });
        }
    }

    fn require(&mut self, load: u8, offset: i16, value: u32) {
        self.read(load, offset);
        self.skip_if(JUMP_IF_NOT_32, 0, value.cast_signed());
    }

    fn require_address(&mut self, offset: i16, address: &[u8]) {
        for (offset, &word) in (offset..).step_by(4).zip(address.as_chunks().0) {
            self.require(LOAD_32, offset, u32::from_be_bytes(word));
        }
    }
}

/// The program for `ports` UDP ports from each of `addresses` on. `sockets` maps a queue to its socket.
pub(super) fn assemble(
    addresses: impl Iterator<Item = SocketAddr>,
    ports: u16,
    sockets: &OwnedFd,
) -> Vec<Instruction> {
    let mut program = Assembly::default();
    addresses.for_each(|first| redirect(&mut program, first, ports, sockets));
    program.emit(SET, (RESULT, 0), 0, XDP_PASS);
    program.emit(EXIT, (0, 0), 0, 0);
    program.code
}

/// Adds the code that redirects a datagram for one address.
fn redirect(program: &mut Assembly, first: SocketAddr, ports: u16, sockets: &OwnedFd) {
    let udp_header = IP + if first.is_ipv4() { 20 } else { 40 };
    program.emit(LOAD_32, (FRAME, CONTEXT), DATA, 0);
    program.emit(LOAD_32, (FRAME_END, CONTEXT), DATA_END, 0);
    program.emit(COPY, (FIELD, FRAME), 0, 0);
    program.emit(ADD, (FIELD, 0), 0, (udp_header + 8).into());
    program.skip_if(JUMP_IF_ABOVE_REGISTER, FRAME_END, 0);
    match first.ip() {
        IpAddr::V4(ip) => {
            program.require(LOAD_16, ETHER_TYPE, ethernet::IPV4.into());
            program.require(LOAD_8, IP + 9, udp::PROTOCOL.into());
            program.require(LOAD_8, IP, 0x45);
            // A fragment is the kernel's: all but the first have data where the port would be.
            program.read(LOAD_16, IP + 6);
            program.emit(AND_32, (FIELD, 0), 0, 0x3fff);
            program.skip_if(JUMP_IF_NOT_32, 0, 0);
            program.require_address(IP + 16, &ip.octets());
        }
        IpAddr::V6(ip) => {
            program.require(LOAD_16, ETHER_TYPE, ethernet::IPV6.into());
            program.require(LOAD_8, IP + 6, udp::PROTOCOL.into());
            program.require_address(IP + 24, &ip.octets());
        }
    }
    program.read(LOAD_16, udp_header + 2);
    program.emit(SUBTRACT_32, (FIELD, 0), 0, first.port().into());
    program.skip_if(JUMP_IF_AT_LEAST_32, 0, ports.into());

    program.emit(LOAD_32, (2, CONTEXT), RX_QUEUE_INDEX, 0);
    program.emit(SET_WIDE, (1, MAP_DESCRIPTOR), 0, sockets.as_raw_fd());
    program.emit(0, (0, 0), 0, 0);
    program.emit(SET, (3, 0), 0, XDP_PASS);
    program.emit(CALL, (0, 0), 0, REDIRECT_MAP);
    program.emit(EXIT, (0, 0), 0, 0);

    for jump in program.skips.drain(..) {
        program.code[jump].offset = (program.code.len() - jump - 1) as i16;
    }
}
