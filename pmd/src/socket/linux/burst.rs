//! A burst in one system call for each socket.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use arrayvec::ArrayVec;

use super::mmsg::{Envelope, read_control};
use crate::socket::{SocketPacket, SocketPort};
use crate::{BURST, DropReason, Flow, Packet, Received};

impl SocketPort {
    /// Reads up to `most` datagrams from endpoint `number`, and returns whether there were any.
    /// With no buffer free they wait in the kernel, which counts what it then has to drop.
    pub(in crate::socket) fn receive_from(
        &mut self,
        number: u32,
        most: usize,
        burst: &mut Vec<Received<SocketPacket>>,
    ) -> bool {
        let endpoint = &mut self.endpoints[number as usize];
        let missing = most.saturating_sub(self.spare.len());
        self.spare.extend(std::iter::from_fn(|| self.pool.take()).take(missing));
        let buffers = self.spare.iter_mut().rev().take(most).map(Packet::payload_mut);
        let mut envelopes: ArrayVec<_, BURST> = buffers.map(Envelope::around).collect();
        let mut headers: ArrayVec<_, BURST> = envelopes.iter_mut().map(Envelope::header).collect();
        let (socket, wanted) = (endpoint.socket.inner.as_raw_fd(), headers.len() as _);
        // SAFETY: each header points to its own envelope and buffer, which stay put until the call returns.
        let count = unsafe { libc::recvmmsg(socket, headers.as_mut_ptr(), wanted, 0, std::ptr::null_mut()) };
        let Ok(count) = usize::try_from(count) else {
            if !matches!(io::Error::last_os_error().kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                self.counters.count_drop(DropReason::ReceiveError);
            }
            return false;
        };
        let packets = std::iter::from_fn(|| self.spare.pop());
        for ((header, envelope), mut packet) in headers[..count].iter().zip(&envelopes).zip(packets) {
            // SAFETY: the kernel filled the first `count` headers, and `envelopes` is live.
            let (local, drops) = unsafe { read_control(&header.msg_hdr) };
            if let Some(drops) = drops {
                let new = drops.wrapping_sub(std::mem::replace(&mut endpoint.socket.kernel_drops, drops));
                self.counters.count_drops(DropReason::KernelOverflow, new as usize);
            }
            if header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0 {
                self.counters.count_drop(DropReason::Oversized);
                continue;
            }
            packet.length = header.msg_len as usize;
            self.counters.count_received(packet.length);
            burst.push(Received { flow: Flow { local, ..Flow::to(envelope.source(), number) }, packet });
        }
        count > 0
    }

    /// Sends what is queued for endpoint `number`.
    pub(in crate::socket) fn send_from(&mut self, number: u32) {
        let socket = self.endpoints[number as usize].socket.inner.as_raw_fd();
        let own = self.outgoing.iter_mut().filter(|(_, flow)| flow.endpoint == number);
        let mut envelopes: ArrayVec<_, BURST> =
            own.map(|(packet, flow)| (Envelope::around(packet.payload_mut()), *flow)).collect();
        let mut headers: ArrayVec<_, BURST> =
            envelopes.iter_mut().map(|(envelope, flow)| envelope.header_to(flow)).collect();
        let mut rest = headers.as_mut_slice();
        while !rest.is_empty() {
            // SAFETY: each header points to its own envelope and buffer, which stay put until the call returns.
            let sent = unsafe { libc::sendmmsg(socket, rest.as_mut_ptr(), rest.len() as _, 0) };
            let settled = if sent > 0 {
                for header in &rest[..sent as usize] {
                    self.counters.count_sent(header.msg_len as usize);
                }
                sent as usize
            } else if io::Error::last_os_error().kind() == ErrorKind::WouldBlock {
                self.counters.count_drops(DropReason::TxFull, rest.len());
                rest.len()
            } else {
                // The error is the first datagram's alone: one bad address must not cost the others.
                self.counters.count_drop(DropReason::SendError);
                1
            };
            rest = &mut rest[settled..];
        }
        self.outgoing.retain(|(_, flow)| flow.endpoint != number);
    }
}
