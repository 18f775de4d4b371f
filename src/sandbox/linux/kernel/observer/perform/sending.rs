//! `sendto`, `sendmsg` or `sendmmsg`, and how far it has come.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::socket::{SockType, getsockopt, sockopt};

use super::message::{Control, Message};
use super::{Job, is_blocking, raw};
use crate::sandbox::linux::kernel::observer::request::{Reply, Request};
use crate::sandbox::linux::kernel::sys;

/// How much of a stream is copied at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// Above the largest datagram that the kernel can allocate.
const MAX_DATAGRAM_BYTES: usize = 16 << 20;

pub struct Sending {
    pub(super) socket: OwnedFd,
    is_stream: bool,
    flags: c_int,
    messages: Vec<Message>,
    /// Where `sendmmsg` has its headers.
    headers: Option<usize>,
    /// How many messages have been sent, and how many bytes of the next.
    done: usize,
    offset: usize,
}

impl Sending {
    pub fn job(
        socket: OwnedFd,
        messages: Vec<Message>,
        flags: c_int,
        headers: Option<usize>,
    ) -> nix::Result<Job> {
        // The kernel would read the observer's copy after that is freed. Callers send it plainly then.
        if flags & libc::MSG_ZEROCOPY != 0 {
            return Err(Errno::ENOBUFS);
        }
        Ok(Job::Send(Sending {
            is_stream: getsockopt(&socket, sockopt::SockType)? == SockType::Stream,
            socket,
            flags,
            messages,
            headers,
            done: 0,
            offset: 0,
        }))
    }

    /// Fails with `EINTR` if it has to be repeated, with `may_wait`.
    pub(super) fn attempt(&mut self, request: &Request, may_wait: bool) -> nix::Result<()> {
        let mut flags = self.flags | libc::MSG_NOSIGNAL;
        if !may_wait {
            flags |= libc::MSG_DONTWAIT;
        }
        while let Some(message) = self.messages.get_mut(self.done) {
            let length = match message.len() - self.offset {
                left if self.is_stream => left.min(CHUNK_BYTES),
                left @ ..=MAX_DATAGRAM_BYTES => left,
                _ => return Err(Errno::EMSGSIZE),
            };
            let data = message.read(request, self.offset, length)?;
            let control = &message.control.bytes;
            let sent = (message.to).with(|to| raw::send(&self.socket, to, &data, control, flags));
            self.offset += match sent {
                Err(Errno::EAGAIN) if !may_wait && self.caller_waits()? => {
                    return Err(Errno::EINTR);
                }
                sent => sent?,
            };
            // Control messages go with the first bytes.
            let message = &mut self.messages[self.done];
            message.control = Control::default();
            if self.offset == message.len() || !self.is_stream {
                (self.done, self.offset) = (self.done + 1, 0);
            } else if may_wait {
                return Err(Errno::EINTR);
            }
        }
        Ok(())
    }

    fn caller_waits(&self) -> nix::Result<bool> {
        Ok(self.flags & libc::MSG_DONTWAIT == 0 && is_blocking(&self.socket)?)
    }

    /// What the call returns, given how it `ended`. Once something is sent, that is reported.
    pub(super) fn reply(&self, request: &Request, ended: Reply) -> Reply {
        let whole = self.messages[..self.done].iter().map(Message::len);
        let lengths: Vec<_> = whole
            .chain((self.offset > 0).then_some(self.offset))
            .collect();
        let caller = request.caller();
        match (lengths.first(), self.headers) {
            _ if request.confirm().is_err() => ended,
            (Some(&length), None) => Reply::Return(length as i64),
            (Some(_), Some(headers)) => {
                for (index, &length) in lengths.iter().enumerate() {
                    let field =
                        index * size_of::<libc::mmsghdr>() + offset_of!(libc::mmsghdr, msg_len);
                    let length = (length as u32).to_ne_bytes();
                    let _ = caller.write(headers.wrapping_add(field), &length);
                }
                Reply::Return(lengths.len() as i64)
            }
            (None, _) => {
                let signals = self.is_stream && self.flags & libc::MSG_NOSIGNAL == 0;
                if signals && matches!(ended, Reply::Fail(Errno::EPIPE)) {
                    let _ = sys::signal_thread(caller.process().0, caller.0, libc::SIGPIPE);
                }
                ended
            }
        }
    }
}
