//! What a sandboxed command can ask of the sbgen that started it: one line of JSON each way.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};

use super::git_config::KeyChange;
use crate::policy::host::HostPattern;
use crate::policy::{AbsPath, Port};
use crate::sandbox::session::{CHANNEL_VARIABLE, SOCKET};

pub const MAX_REQUEST_BYTES: usize = 16 << 10;
/// The running profile, beside the socket.
pub const PROFILE: &str = "profile.sb";
pub const UNEXPECTED_REPLY: &str = "the sbgen that started this sandbox gave an unexpected reply";

/// None of these approves, saves or trusts anything.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    /// The proxy's lists as they are now.
    Hosts,
    /// Record harmless keys in a repository's protected configuration.
    GitConfig {
        git_dir: String,
        changes: Vec<KeyChange>,
    },
    /// Show a page in the user's browser.
    OpenUrl { url: String },
    /// Run a command again under the same policy, and diagnose it.
    Why {
        command: Vec<String>,
        cwd: String,
        seconds: u64,
    },
    /// Run a command with more grants, if the user agrees. The three standard streams come with
    /// it, and each byte after it is a signal for the command.
    Ask {
        grants: Box<Grants>,
        command: Vec<String>,
        cwd: String,
    },
}

/// As the flags of the same names. Paths are absolute, or start with `~`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Grants {
    pub templates: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub unprotect: Vec<String>,
    pub variables: Vec<String>,
    pub domains: Vec<HostPattern>,
    pub listen: Vec<Port>,
    pub connect: Vec<Port>,
    pub sockets: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Refused(String),
    Done,
    Hosts {
        allow: Vec<HostPattern>,
        deny: Vec<HostPattern>,
    },
    Why(Printed),
    /// Another reply follows.
    Waiting(u64),
    Ended {
        status: u8,
        signal: Option<i32>,
        warnings: Vec<String>,
    },
}

/// A report in each format.
#[derive(Debug, Deserialize, Serialize)]
pub struct Printed {
    pub table: String,
    pub markdown: String,
    pub json: serde_json::Value,
}

/// The directory of the channel, if this process is inside a sandbox that has one.
pub fn channel() -> Option<AbsPath> {
    Some(AbsPath::from_text(&std::env::var(CHANNEL_VARIABLE).ok()?))
}

pub struct Client(BufReader<UnixStream>);

impl Client {
    pub fn send(
        channel: &AbsPath,
        request: &Request,
        streams: &[BorrowedFd],
    ) -> io::Result<Client> {
        let line = serde_json::to_string(request)? + "\n";
        if line.len() > MAX_REQUEST_BYTES {
            return Err(io::Error::other(format!(
                "a request has at most {MAX_REQUEST_BYTES} bytes"
            )));
        }
        let gone = |error| {
            io::Error::other(format!(
                "the sbgen that started this sandbox does not answer: {error}"
            ))
        };
        let mut socket = UnixStream::connect(channel.join(SOCKET)).map_err(gone)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !streams.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(streams));
        }
        let sent = rustix::net::sendmsg(
            &socket,
            &[IoSlice::new(line.as_bytes())],
            &mut attached,
            SendFlags::empty(),
        )?;
        socket.write_all(&line.as_bytes()[sent..])?;
        Ok(Client(BufReader::new(socket)))
    }

    /// A refusal is an error.
    pub fn reply(&mut self) -> io::Result<Reply> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        match serde_json::from_str(&line) {
            Ok(Reply::Refused(reason)) => Err(io::Error::other(reason)),
            Ok(reply) => Ok(reply),
            Err(_) => Err(io::Error::other(
                "the sbgen that started this sandbox gave no answer",
            )),
        }
    }

    pub fn socket(&self) -> &UnixStream {
        self.0.get_ref()
    }
}

/// The request, and the descriptors that came with it.
pub fn receive(socket: &UnixStream) -> io::Result<(Request, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let (mut attached, mut first) = (RecvAncillaryBuffer::new(&mut space), [0]);
    rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut first)],
        &mut attached,
        RecvFlags::empty(),
    )?;
    let mut streams = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            streams.extend(received);
        }
    }
    // macOS has no flag for this on `recvmsg`.
    for stream in &streams {
        rustix::io::fcntl_setfd(stream, rustix::io::FdFlags::CLOEXEC)?;
    }
    let mut line = first.to_vec();
    BufReader::new(socket.take(MAX_REQUEST_BYTES as u64)).read_until(b'\n', &mut line)?;
    Ok((serde_json::from_slice(&line)?, streams))
}

/// A client that has gone needs no answer.
pub fn answer(mut socket: &UnixStream, reply: &Reply) {
    let _ = socket.write_all((serde_json::json!(reply).to_string() + "\n").as_bytes());
}
