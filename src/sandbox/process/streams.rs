//! The command's standard streams: pipes or a pseudo-terminal, and what is kept of its output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use super::poll::Interest;
use crate::sandbox::Io;

/// How much of a stream's start is kept, and how much of its end.
pub const KEPT_BYTES: usize = 2 << 20;
const CHUNK_BYTES: usize = 16 << 10;

const WINDOW: Winsize = Winsize {
    ws_row: 40,
    ws_col: 160,
    ws_xpixel: 0,
    ws_ypixel: 0,
};

/// Whether the middle of captured `output` was left out. Only the note in its place makes it this long.
pub fn is_truncated(output: &[u8]) -> bool {
    output.len() > 2 * KEPT_BYTES
}

/// The command's ends of its streams.
pub enum ChildStreams {
    Inherit,
    Separate([OwnedFd; 3]),
    Terminal(OwnedFd),
}

impl ChildStreams {
    /// Makes these the standard streams of this process, which has just been forked.
    pub fn redirect(&self) -> nix::Result<()> {
        let [stdin, stdout, stderr] = match self {
            ChildStreams::Inherit => return Ok(()),
            ChildStreams::Separate(streams) => streams.each_ref(),
            ChildStreams::Terminal(terminal) => [terminal; 3],
        };
        dup2_stdin(stdin)?;
        dup2_stdout(stdout)?;
        dup2_stderr(stderr)
    }

    /// Call after `redirect`. Unless the streams are inherited, starts a new session, so that the
    /// user's terminal does not control the command.
    #[allow(unsafe_code)]
    pub fn enter_session(&self) -> nix::Result<()> {
        if !matches!(self, ChildStreams::Inherit) {
            setsid()?;
        }
        if matches!(self, ChildStreams::Terminal(_)) {
            // SAFETY: TIOCSCTTY takes an integer and touches no memory.
            nix::errno::Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY as _, 0) })?;
        }
        Ok(())
    }
}

/// The parent's ends.
#[derive(Default)]
pub struct ParentStreams {
    stdout: Output,
    stderr: Output,
    /// Still to be typed on the terminal, which is `stdout`.
    input: VecDeque<u8>,
    /// Held open, because macOS discards unread output when a terminal's last user closes it.
    _terminal: Option<OwnedFd>,
}

impl ParentStreams {
    /// `replacements` stand in for the streams of [`Io::Capture`].
    pub fn open(
        io: &Io,
        replacements: &[Option<OwnedFd>; 3],
    ) -> io::Result<(ParentStreams, ChildStreams)> {
        let mut streams = ParentStreams::default();
        let child = match io {
            Io::Inherit => ChildStreams::Inherit,
            Io::Capture => {
                let [stdin, stdout, stderr] =
                    (replacements.each_ref()).map(|fd| fd.as_ref().map(OwnedFd::try_clone));
                ChildStreams::Separate([
                    stdin.unwrap_or_else(|| Ok(File::open("/dev/null")?.into()))?,
                    stdout.unwrap_or_else(|| streams.stdout.capture())?,
                    stderr.unwrap_or_else(|| streams.stderr.capture())?,
                ])
            }
            Io::Terminal { input } => {
                let pty = openpty(&WINDOW, None)?;
                for end in [&pty.master, &pty.slave] {
                    fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
                }
                streams.stdout.read_from(pty.master)?;
                streams.input = input.bytes().collect();
                streams._terminal = Some(pty.slave.try_clone()?);
                ChildStreams::Terminal(pty.slave)
            }
        };
        Ok((streams, child))
    }

    pub fn interests(&self) -> impl Iterator<Item = Interest<'_>> {
        let input = self.stdout.source.iter().filter(|_| !self.input.is_empty());
        let sources = self.stdout.source.iter().chain(&self.stderr.source);
        let reads = sources.map(|source| Interest::Read(source.as_fd()));
        reads.chain(input.map(|terminal| Interest::Write(terminal.as_fd())))
    }

    /// Reads output and writes input, without blocking.
    pub fn pump(&mut self) {
        self.stdout.read_chunk();
        self.stderr.read_chunk();
        if let Some(terminal) = &mut self.stdout.source
            && !self.input.is_empty()
        {
            match terminal.write(self.input.make_contiguous()) {
                Ok(written) => drop(self.input.drain(..written)),
                Err(error) if is_temporary(&error) => {}
                Err(_) => self.input.clear(),
            }
        }
    }

    /// What was written to stdout and to stderr. Does not wait for daemons that hold them open.
    pub fn finish(self) -> (Vec<u8>, Vec<u8>) {
        (self.stdout.finish(), self.stderr.finish())
    }
}

#[derive(Default)]
struct Output {
    source: Option<File>,
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Output {
    /// Returns the write end of a new pipe that this reads.
    fn capture(&mut self) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        self.read_from(reader.into())?;
        Ok(writer.into())
    }

    fn read_from(&mut self, source: OwnedFd) -> io::Result<()> {
        fcntl(&source, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.source = Some(source.into());
        Ok(())
    }

    /// How many bytes there were to read.
    fn read_chunk(&mut self) -> usize {
        let Some(source) = &mut self.source else {
            return 0;
        };
        let mut chunk = [0; CHUNK_BYTES];
        match source.read(&mut chunk) {
            Ok(length @ 1..) => {
                self.keep(&chunk[..length]);
                return length;
            }
            Err(error) if is_temporary(&error) => {}
            _ => self.source = None,
        }
        0
    }

    fn keep(&mut self, bytes: &[u8]) {
        let (start, end) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.start.len()));
        self.start.extend(start);
        self.end.extend(end);
        let excess = self.end.len().saturating_sub(KEPT_BYTES);
        self.end.drain(..excess);
        self.left_out += excess;
    }

    fn finish(mut self) -> Vec<u8> {
        // Bounded, because a daemon may still be writing.
        let mut drained = 0;
        while let (..KEPT_BYTES, length @ 1..) = (drained, self.read_chunk()) {
            drained += length;
        }
        if self.left_out > 0 {
            let note = format!("\n[{} bytes left out]\n", self.left_out);
            self.start.extend(note.bytes());
        }
        self.start.extend(self.end);
        self.start
    }
}

fn is_temporary(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, WouldBlock};
    matches!(error.kind(), WouldBlock | Interrupted)
}
