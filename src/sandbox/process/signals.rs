//! Signals that this process receives: forwarded to the command, or taken as an interrupt of
//! every run. No handler is installed except by [`Forwarder`] and [`catch_interrupts`].

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::errno::Errno;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow};
use nix::sys::signal::{kill, killpg, raise, sigaction};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp, write};

use super::Running;

const INTERRUPTS: [Signal; 3] = [SIGINT, SIGTERM, SIGHUP];
/// A terminal sends these to a whole job, so the command has its own copy.
const TERMINAL_SIGNALS: [Signal; 6] = [SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH];
const OTHER_SIGNALS: [Signal; 6] = [SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT];

/// Marks a signal's number in [`PENDING`] as sent by the kernel.
const FROM_KERNEL: u8 = 0x80;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// Never read, so that one byte wakes every run.
static INTERRUPTIONS: OnceLock<SelfPipe> = OnceLock::new();
static PENDING: OnceLock<SelfPipe> = OnceLock::new();
static FORWARDING: AtomicBool = AtomicBool::new(false);

/// From now on, Ctrl-C, SIGTERM and SIGHUP end every run with `LaunchError::Interrupted`
/// instead of ending this process, which can then clean up.
pub fn catch_interrupts() -> io::Result<()> {
    SelfPipe::open_in(&INTERRUPTIONS)?;
    for signal in INTERRUPTS {
        catch(signal)?;
    }
    Ok(())
}

/// Whether one of the signals of [`catch_interrupts`] has arrived.
pub fn interrupted() -> bool {
    INTERRUPTED.load(SeqCst)
}

/// Readable once [`interrupted`] is true.
pub fn interruptions() -> Option<BorrowedFd<'static>> {
    Some(INTERRUPTIONS.get()?.receiver.as_fd())
}

/// Signals a command that started in the launcher's process group, `job`.
///
/// A signal `from_terminal` went to the whole group, so it is sent again only if the command has
/// moved to a group of its own, as `timeout` does.
pub fn deliver(command: Pid, job: Pid, signal: Signal, from_terminal: bool) {
    let own_group = getpgid(Some(command))
        .ok()
        .filter(|&group| group != job && group == command);
    let _ = match own_group {
        Some(group) if from_terminal || signal == SIGCONT => killpg(group, signal),
        None if from_terminal => Ok(()),
        _ => kill(command, signal),
    };
}

/// Forwards signals and job control to a command that shares this process's group and terminal.
/// Dropping it restores the previous handlers.
pub struct Forwarder {
    pending: &'static UnixStream,
    replaced: Vec<(Signal, SigAction)>,
    terminal: Option<File>,
    /// Whether the last stop was one of job control.
    was_suspended: bool,
}

impl Forwarder {
    /// `None` if another run is already forwarding.
    pub fn install() -> io::Result<Option<Forwarder>> {
        let pending = &SelfPipe::open_in(&PENDING)?.receiver;
        if FORWARDING.swap(true, SeqCst) {
            return Ok(None);
        }
        let mut forwarder = Forwarder {
            pending,
            replaced: Vec::new(),
            terminal: File::open("/dev/tty").ok(),
            was_suspended: false,
        };
        for signal in TERMINAL_SIGNALS.into_iter().chain(OTHER_SIGNALS) {
            forwarder.replaced.push((signal, catch(signal)?));
        }
        Ok(Some(forwarder))
    }

    pub fn pending(&self) -> BorrowedFd<'_> {
        self.pending.as_fd()
    }

    /// Passes on the signals that have arrived.
    pub fn forward(&mut self, command: &mut impl Running) {
        for (signal, from_kernel) in self.take_pending() {
            let from_terminal = match signal {
                // `fg` resumes the whole job, and a late copy would undo the next Ctrl-Z.
                SIGCONT => self.was_suspended && self.in_foreground(),
                _ if !TERMINAL_SIGNALS.contains(&signal) => false,
                // macOS does not name a terminal as the sender; in the foreground it likely was.
                _ => from_kernel || (cfg!(target_os = "macos") && self.in_foreground()),
            };
            command.signal(signal, from_terminal);
        }
    }

    /// Stops as the command did, so that the user's shell sees it, and resumes both on `fg`.
    pub fn suspend(&mut self, signal: Signal, command: &mut impl Running) {
        self.was_suspended = signal != SIGSTOP;
        let foreground = self.foreground();
        let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
        let caught = set_action(signal, &default);
        // An editor suspends its whole job, but from a sandbox that signal reaches nobody else.
        let _ = match signal {
            SIGTSTP if self.in_foreground() => killpg(getpgrp(), signal),
            _ => raise(signal),
        };
        if let Ok(caught) = caught {
            let _ = set_action(signal, &caught);
        }
        if let Some(group) = foreground
            && self.in_foreground()
            && signal != SIGTTIN
            && signal != SIGTTOU
        {
            self.give_terminal_to(group);
        }
        // Nothing suspends an orphaned job, and then no SIGCONT arrives to be forwarded.
        command.signal(SIGCONT, true);
    }

    fn take_pending(&mut self) -> Vec<(Signal, bool)> {
        let mut bytes = Vec::new();
        // Ends with `WouldBlock`, and keeps what it read.
        let _ = self.pending.read_to_end(&mut bytes);
        let decode = |byte: u8| {
            let signal = Signal::try_from(c_int::from(byte & !FROM_KERNEL)).ok()?;
            Some((signal, byte & FROM_KERNEL != 0))
        };
        bytes.into_iter().filter_map(decode).collect()
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(self.terminal.as_ref()?).ok()
    }

    fn in_foreground(&self) -> bool {
        self.foreground() == Some(getpgrp())
    }

    fn give_terminal_to(&self, group: Pid) {
        let blocked = SigSet::from(SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK);
        if let (Some(terminal), Ok(mask)) = (&self.terminal, blocked) {
            let _ = tcsetpgrp(terminal, group);
            let _ = mask.thread_set_mask();
        }
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        // A shell in a PID namespace cannot name the job that it took the terminal from.
        let is_gone = |group: Pid| group.as_raw() > 0 && killpg(group, None) == Err(Errno::ESRCH);
        if self.foreground().is_some_and(is_gone) {
            self.give_terminal_to(getpgrp());
        }
        for (signal, action) in &self.replaced {
            let _ = set_action(*signal, action);
        }
        self.take_pending();
        FORWARDING.store(false, SeqCst);
    }
}

/// A socket pair on which a signal handler wakes a thread.
struct SelfPipe {
    sender: UnixStream,
    receiver: UnixStream,
}

impl SelfPipe {
    fn open_in(cell: &'static OnceLock<SelfPipe>) -> io::Result<&'static SelfPipe> {
        let (sender, receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        receiver.set_nonblocking(true)?;
        Ok(cell.get_or_init(|| SelfPipe { sender, receiver }))
    }
}

/// Handles `signal` unless it is ignored, as under `nohup`. Returns how it was handled before.
fn catch(signal: Signal) -> nix::Result<SigAction> {
    let handler = SigHandler::SigAction(on_signal);
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    let previous = set_action(signal, &action)?;
    if matches!(previous.handler(), SigHandler::SigIgn) {
        set_action(signal, &previous)?;
    }
    Ok(previous)
}

fn set_action(signal: Signal, action: &SigAction) -> nix::Result<SigAction> {
    // SAFETY: the action is the default, `on_signal`, or one that was installed before.
    unsafe { sigaction(signal, action) }
}

/// Does only what is safe in a handler: atomics and `write`.
extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    let interrupts = INTERRUPTS.iter().any(|&signal| signal as c_int == number);
    if let Some(pipe) = INTERRUPTIONS.get().filter(|_| interrupts) {
        INTERRUPTED.store(true, SeqCst);
        let _ = write(&pipe.sender, &[0]);
    } else if let Some(pipe) = PENDING.get() {
        // SAFETY: the kernel passes a valid `siginfo_t` to a handler installed with SA_SIGINFO.
        let from_kernel = cfg!(target_os = "linux") && unsafe { (*info).si_code } > 0;
        let mark = if from_kernel { FROM_KERNEL } else { 0 };
        let _ = write(&pipe.sender, &[number as u8 | mark]);
    }
    Errno::set_raw(errno);
}
