//! A message that a process wants to send, read from its memory.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::{cmsghdr, iovec, msghdr};
use nix::errno::Errno;
use nix::unistd::getpid;

use super::Destination;
use crate::sandbox::linux::kernel::observer::address::RawAddress;
use crate::sandbox::linux::kernel::observer::request::{Caller, Request};

/// The kernel's default limit on a message's control data, and its limit on descriptors.
const MAX_CONTROL_BYTES: usize = 128 << 10;
const MAX_DESCRIPTORS: usize = 253;
/// The kernel sends no more in one call.
const MAX_BYTES: usize = 0x7fff_f000;

/// A copy of a `msghdr`.
pub struct Header([u8; size_of::<msghdr>()]);

pub struct Message {
    pub(super) to: Destination,
    /// The start and length of each part of the data, which stays in the caller's memory.
    parts: Vec<(usize, usize)>,
    pub(super) control: Control,
}

/// Control messages, in which each descriptor is replaced by the observer's duplicate.
#[derive(Default)]
pub(super) struct Control {
    pub bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Header {
    pub fn read(caller: Caller, address: usize) -> nix::Result<Header> {
        caller.read_array(address).map(Header)
    }

    /// Empty if the message has none.
    pub fn address(&self, caller: Caller) -> nix::Result<RawAddress> {
        let length = int_at(&self.0, offset_of!(msghdr, msg_namelen));
        match word_at(&self.0, offset_of!(msghdr, msg_name)) {
            0 => Ok(RawAddress(Vec::new())),
            name => RawAddress::read(caller, name, length),
        }
    }

    pub fn message(&self, request: &Request, to: Destination) -> nix::Result<Message> {
        let field = |offset| word_at(&self.0, offset);
        let read = |start, length| {
            let mut bytes = vec![0; length];
            request.caller().read(start, &mut bytes).map(|()| bytes)
        };
        let count = field(offset_of!(msghdr, msg_iovlen));
        let control_length = field(offset_of!(msghdr, msg_controllen));
        if count > libc::UIO_MAXIOV as usize {
            return Err(Errno::EMSGSIZE);
        }
        if control_length > MAX_CONTROL_BYTES {
            return Err(Errno::ENOBUFS);
        }
        let parts = read(
            field(offset_of!(msghdr, msg_iov)),
            count * size_of::<iovec>(),
        )?;
        let parts = parts.chunks(size_of::<iovec>()).map(|part| {
            let length = word_at(part, offset_of!(iovec, iov_len));
            (
                word_at(part, offset_of!(iovec, iov_base)),
                length.min(MAX_BYTES),
            )
        });
        let control = read(field(offset_of!(msghdr, msg_control)), control_length)?;
        Ok(Message {
            to,
            parts: parts.collect(),
            control: Control::translate(request, &control)?,
        })
    }
}

impl Message {
    pub fn plain(to: Destination, start: usize, length: usize) -> Message {
        Message {
            to,
            parts: vec![(start, length)],
            control: Control::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        let length: usize = self.parts.iter().map(|(_, length)| length).sum();
        length.min(MAX_BYTES)
    }

    /// `length` bytes of the data, after the first `skipped`.
    pub(super) fn read(
        &self,
        request: &Request,
        mut skipped: usize,
        length: usize,
    ) -> nix::Result<Vec<u8>> {
        let mut data = vec![0; length];
        let mut rest = data.as_mut_slice();
        for &(start, length) in &self.parts {
            let offset = skipped.min(length);
            skipped -= offset;
            let (part, after) = rest.split_at_mut(rest.len().min(length - offset));
            if !part.is_empty() {
                request.caller().read(start.wrapping_add(offset), part)?;
            }
            rest = after;
        }
        request.confirm().map(|()| data)
    }
}

impl Control {
    /// Builds the result anew from what was understood. A number that reached the kernel
    /// untranslated would send one of the observer's own descriptors.
    fn translate(request: &Request, mut given: &[u8]) -> nix::Result<Control> {
        let mut control = Control::default();
        while given.len() >= size_of::<cmsghdr>() {
            let length = word_at(given, offset_of!(cmsghdr, cmsg_len));
            let data = given
                .get(size_of::<cmsghdr>()..length)
                .ok_or(Errno::EINVAL)?;
            let level = int_at(given, offset_of!(cmsghdr, cmsg_level));
            let kind = int_at(given, offset_of!(cmsghdr, cmsg_type));
            let data = match (level, kind) {
                (libc::SOL_SOCKET, libc::SCM_RIGHTS) => control.borrow_all(request, data)?,
                (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => as_observer(request.caller(), data),
                _ => data.to_vec(),
            };
            let bytes = &mut control.bytes;
            bytes.extend((size_of::<cmsghdr>() + data.len()).to_ne_bytes());
            bytes.extend([level, kind].map(c_int::to_ne_bytes).concat());
            bytes.extend(data);
            bytes.resize(aligned(bytes.len()), 0);
            given = given.get(aligned(length)..).unwrap_or_default();
        }
        Ok(control)
    }

    fn borrow_all(&mut self, request: &Request, numbers: &[u8]) -> nix::Result<Vec<u8>> {
        let mut translated = Vec::new();
        for number in numbers.as_chunks().0 {
            if self.descriptors.len() == MAX_DESCRIPTORS {
                return Err(Errno::EINVAL);
            }
            let borrowed = request.borrow(c_int::from_ne_bytes(*number))?;
            translated.extend(borrowed.as_raw_fd().to_ne_bytes());
            self.descriptors.push(borrowed);
        }
        Ok(translated)
    }
}

/// The kernel accepts only the sender's own process ID in a `ucred`.
fn as_observer(caller: Caller, credentials: &[u8]) -> Vec<u8> {
    match credentials.strip_prefix(&caller.process().0.as_raw().to_ne_bytes()) {
        Some(ids) => [&getpid().as_raw().to_ne_bytes(), ids].concat(),
        None => credentials.to_vec(),
    }
}

fn aligned(length: usize) -> usize {
    length.next_multiple_of(size_of::<usize>())
}

fn word_at(bytes: &[u8], offset: usize) -> usize {
    usize::from_ne_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

fn int_at(bytes: &[u8], offset: usize) -> c_int {
    c_int::from_ne_bytes(std::array::from_fn(|index| bytes[offset + index]))
}
