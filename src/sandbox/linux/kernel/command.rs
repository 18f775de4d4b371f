//! Starting the command: dropping privileges, applying Landlock and seccomp, and `exec`.

#![allow(unsafe_code)]

use std::ffi::{CString, NulError, OsStr, c_char, c_int, c_ulong, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::prctl::set_no_new_privs;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, chdir};
use serde::{Deserialize, Serialize};

use super::capabilities;
use super::channel::Failure;
use crate::sandbox::Launch;
use crate::sandbox::linux::bpf::{Instruction, Tree};
use crate::sandbox::process::ChildStreams;

const STACK_BYTES: usize = 64 << 10;

/// The C strings that `execve` and `chdir` take.
#[derive(Serialize, Deserialize)]
pub struct ExecArgs {
    /// A shell, for a script without a `#!` line; then the program and its arguments.
    arguments: Vec<CString>,
    environment: Vec<CString>,
    directory: CString,
}

impl ExecArgs {
    pub fn of(launch: &Launch) -> Result<ExecArgs, NulError> {
        let words = [OsStr::new("/bin/sh"), launch.program.as_os_str()];
        let words = words
            .into_iter()
            .chain(launch.args.iter().map(AsRef::as_ref));
        let entry = |(name, value): (_, _)| {
            CString::new([OsStr::as_bytes(name), OsStr::as_bytes(value)].join(&b'='))
        };
        let variables = launch.env.iter().map(|(name, value)| entry((name, value)));
        Ok(ExecArgs {
            arguments: words
                .map(|word| CString::new(word.as_bytes()))
                .collect::<Result<_, _>>()?,
            environment: variables.collect::<Result<_, _>>()?,
            directory: CString::new(launch.cwd.as_os_str().as_bytes())?,
        })
    }

    pub fn program(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.arguments[1].as_bytes()))
    }
}

/// All that the new process needs, made beforehand because it must not allocate.
pub struct Spawner<'a> {
    pub exec_args: &'a ExecArgs,
    pub streams: &'a ChildStreams,
    pub signal_mask: SigSet,
    pub ruleset: OwnedFd,
    pub filter: Vec<Instruction>,
}

/// Shared with the new process until it executes the command.
struct Shared<'a> {
    start: Spawner<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    listener: Option<RawFd>,
    failure: Option<(Step, Errno)>,
}

#[derive(Clone, Copy)]
enum Step {
    Prepare(&'static str),
    Filter,
    Exec,
}

impl Spawner<'_> {
    /// The confined command, and the descriptor on which its watched calls arrive.
    pub fn spawn(self) -> Result<(Pid, OwnedFd), Failure> {
        let pointers = |strings: &[CString]| {
            let pointers = strings.iter().map(|string| string.as_ptr());
            pointers.chain([ptr::null()]).collect()
        };
        let mut shared = Shared {
            arguments: pointers(&self.exec_args.arguments),
            environment: pointers(&self.exec_args.environment),
            start: self,
            listener: None,
            failure: None,
        };
        let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        // Sharing descriptors is how the listener gets here; `exec` ends the sharing.
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child executes or exits, so the child has `shared`
        // and the stack to itself. Signals are blocked, so no handler runs on that stack.
        let pid = unsafe { libc::clone(enter, top.cast(), flags, (&raw mut shared).cast()) };
        let pid = Errno::result(pid).map_err(Failure::setup("start a process"))?;
        match (shared.failure, shared.listener) {
            // SAFETY: the child opened it in the table of this process, and did not close it.
            (None, Some(fd)) => Ok((Pid::from_raw(pid), unsafe { OwnedFd::from_raw_fd(fd) })),
            (None, None) => Err(Failure::setup("start a process")(Errno::EINTR)),
            (Some((step, errno)), _) => Err(step.failure(errno)),
        }
    }
}

impl Step {
    fn failure(self, errno: Errno) -> Failure {
        match self {
            Step::Prepare(action) => Failure::setup(action)(errno),
            // A process can have only one observer.
            Step::Filter if errno == Errno::EBUSY => Failure::Nested,
            Step::Filter => Failure::setup("install the seccomp filter")(errno),
            Step::Exec => Failure::Exec {
                errno: errno as i32,
                denied: None,
            },
        }
    }
}

extern "C" fn enter(shared: *mut c_void) -> c_int {
    // SAFETY: see `spawn`.
    let shared = unsafe { &mut *shared.cast::<Shared>() };
    shared.failure = Some(match shared.confine() {
        Ok(()) => (Step::Exec, shared.execute()),
        Err(failure) => failure,
    });
    1
}

impl Shared<'_> {
    fn confine(&mut self) -> Result<(), (Step, Errno)> {
        let start = &self.start;
        let step = |action| move |errno| (Step::Prepare(action), errno);
        start
            .streams
            .enter_session()
            .map_err(step("start a session"))?;
        set_no_new_privs().map_err(step("give up privileges"))?;
        capabilities::drop_all().map_err(step("give up capabilities"))?;
        // The inherited working directory would bypass the mounts made since.
        chdir(start.exec_args.directory.as_c_str()).map_err(step("enter the working directory"))?;
        enforce(&start.ruleset).map_err(step("enforce the Landlock rules"))?;
        self.listener = Some(install(&start.filter).map_err(|errno| (Step::Filter, errno))?);
        reset_signals(&start.signal_mask).map_err(step("reset signals"))
    }

    /// Uses `execveat`, which is not watched: the observer sleeps until this is done.
    fn execute(&self) -> Errno {
        let execute = |arguments: &[*const c_char]| {
            let (program, environment) = (arguments[0], self.environment.as_ptr());
            let (here, arguments) = (libc::AT_FDCWD, arguments.as_ptr());
            // SAFETY: both lists hold C strings and end with a null pointer.
            unsafe { libc::syscall(libc::SYS_execveat, here, program, arguments, environment, 0) };
            Errno::last()
        };
        match execute(&self.arguments[1..]) {
            Errno::ENOEXEC => execute(&self.arguments),
            errno => errno,
        }
    }
}

/// Whether a process here can be given an observer. This one keeps the filter.
pub fn try_filter() -> Result<(), Failure> {
    let filter = Tree::Return(libc::SECCOMP_RET_ALLOW).compile();
    let installed = set_no_new_privs().and_then(|()| install(&filter));
    installed
        .map(drop)
        .map_err(|errno| Step::Filter.failure(errno))
}

fn enforce(ruleset: &OwnedFd) -> nix::Result<()> {
    // SAFETY: touches no memory.
    let result = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
    Errno::result(result).map(drop)
}

fn install(filter: &[Instruction]) -> nix::Result<RawFd> {
    let program = libc::sock_fprog {
        len: filter.len().try_into().map_err(|_| Errno::E2BIG)?,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    let install = |flags: c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: `program` points at `len` instructions, which the call only reads.
        let fd = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &program,
            )
        };
        Errno::result(fd).map(|fd| fd as RawFd)
    };
    // Keeps a signal from interrupting a call that the observer is checking; new in Linux 5.19.
    match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::EINVAL) => install(0),
        other => other,
    }
}

/// Leaves ignored signals ignored, except SIGPIPE, which only the Rust runtime ignores.
fn reset_signals(mask: &SigSet) -> nix::Result<()> {
    for number in Signal::iterator().map(|signal| signal as c_int) {
        // SAFETY: all zeroes is a `sigaction`, and the default action runs no code.
        unsafe {
            let mut current: libc::sigaction = mem::zeroed();
            libc::sigaction(number, ptr::null(), &mut current);
            if current.sa_sigaction > libc::SIG_IGN || number == libc::SIGPIPE {
                libc::signal(number, libc::SIG_DFL);
            }
        }
    }
    mask.thread_set_mask()
}
