//! The seccomp filter: which calls are refused outright, and which wait for the observer.

use std::ffi::c_long;

use libc::*;

use super::calls::{self, LastLink, OpenFlags, Syscall};
use crate::sandbox::linux::bpf::{Instruction, Tree, Word};
use crate::sandbox::linux::plan::{CheckedSignals, Plan, WatchedCalls};

/// `AUDIT_ARCH_*`. Any other system-call ABI has other numbers, and is fatal.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Calls from here on, x32's among them, are newer than this filter and could go around it.
const FIRST_UNKNOWN: u32 = calls::SYS_FILE_SETATTR as u32 + 1;

/// An `open` with any of these flags may write.
const WRITING: c_int = O_ACCMODE | O_CREAT | O_TRUNC;

const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;

/// Each names, in memory, the process that a file sends SIGIO to.
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

const ALLOW: Tree = Tree::Return(SECCOMP_RET_ALLOW);
const ASK: Tree = Tree::Return(SECCOMP_RET_USER_NOTIF);

/// Answered as by a kernel built without them, which programs are ready for.
const ABSENT: [c_long; 11] = [
    // Requests on a ring pass no filter.
    SYS_io_uring_setup,
    SYS_io_uring_enter,
    SYS_io_uring_register,
    // The user's key rings hold secrets.
    SYS_add_key,
    SYS_keyctl,
    SYS_request_key,
    // These look into the kernel and other processes, or stall the observer.
    SYS_bpf,
    SYS_perf_event_open,
    SYS_syslog,
    SYS_userfaultfd,
    // A filter cannot read its flags; the C library falls back to `clone`.
    SYS_clone3,
];

const SYSTEM_V_IPC: [c_long; 11] = [
    SYS_shmget,
    SYS_shmat,
    SYS_shmctl,
    SYS_msgget,
    SYS_msgsnd,
    SYS_msgrcv,
    SYS_msgctl,
    SYS_semget,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
];

pub fn build(plan: &Plan, has_namespaces: bool) -> Vec<Instruction> {
    // In a user namespace of its own, a process could change what paths mean.
    let no_user_namespace = Word::argument(0)
        .masked(CLONE_NEWUSER)
        .if_zero(ALLOW, fail(EPERM));
    let mut cases = vec![
        (SYS_clone, no_user_namespace.clone()),
        (SYS_unshare, no_user_namespace),
        (SYS_socket, socket()),
        (
            SYS_socketpair,
            one_of(Word::argument(0), &[AF_UNIX], EAFNOSUPPORT),
        ),
    ];
    cases.extend(ABSENT.map(|number| (number, fail(ENOSYS))));
    if !has_namespaces {
        // A CPU limit of zero kills a process, as a signal would.
        cases.push((SYS_prlimit64, Word::argument(0).if_zero(ALLOW, fail(EPERM))));
        let ipc = SYSTEM_V_IPC.into_iter().chain([SYS_mq_open, SYS_mq_unlink]);
        cases.extend(ipc.map(|number| (number, fail(ENOSYS))));
    }
    if plan.performed.signals == CheckedSignals::All {
        // Another thread could replace its descriptor after a check.
        cases.push((SYS_pidfd_send_signal, fail(ENOSYS)));
    }
    cases.extend(calls::all().filter_map(|&(number, call)| Some((number, decide(call, plan)?))));

    let known = cases
        .into_iter()
        .map(|(number, tree)| (number as u32, tree));
    let known = Word::NUMBER.select(known, &ALLOW);
    let native = Word::NUMBER.if_at_least(FIRST_UNKNOWN, fail(ENOSYS), known);
    let kill = Tree::Return(SECCOMP_RET_KILL_PROCESS);
    Word::ARCHITECTURE
        .select([(ARCHITECTURE, native)], &kill)
        .compile()
}

/// A Landlock that does not govern truncation asks for the right to write only if `open` does.
fn decide(call: Syscall, plan: &Plan) -> Option<Tree> {
    let watched = watched(call, plan);
    match call {
        Syscall::Open { flags, .. } if plan.performed.truncation => match flags {
            OpenFlags::In(flags) => {
                let not_writing = [O_RDONLY, O_ACCMODE];
                let refused = not_writing.map(|mode| ((mode | O_TRUNC) as u32, fail(EACCES)));
                let flags = Word::argument(flags).masked(O_ACCMODE | O_TRUNC);
                Some(flags.select(refused, &watched.unwrap_or(ALLOW)))
            }
            OpenFlags::Behind(_) => Some(fail(ENOSYS)),
            OpenFlags::Fixed(_) => watched,
        },
        _ => watched,
    }
}

fn watched(call: Syscall, plan: &Plan) -> Option<Tree> {
    let (watch, signals) = (plan.watch, plan.performed.signals);
    let looks = watch.metadata || watch.existence;
    let opens = watch.opens || watch.existence;
    match call {
        Syscall::Open { .. } if opens => Some(ASK),
        Syscall::Open {
            flags: OpenFlags::In(flags),
            ..
        } => {
            let writing = Word::argument(flags).masked(WRITING);
            watch.writes.then(|| writing.if_zero(ALLOW, ASK))
        }
        Syscall::Open { .. }
        | Syscall::Make(..)
        | Syscall::Remove(_)
        | Syscall::Rename { .. }
        | Syscall::Link { .. } => watch.writes.then_some(ASK),
        Syscall::Look(name) => looks.then(|| match name.last_link {
            // With this flag it is the C library's `fstat`.
            LastLink::Unless(flags) => Word::argument(flags)
                .masked(AT_EMPTY_PATH)
                .if_zero(ASK, ALLOW),
            _ => ASK,
        }),
        Syscall::Access { .. } => looks.then_some(ASK),
        Syscall::Execute => opens.then_some(ASK),
        // Landlock does not govern a file's mode, owner or times, nor hosts.
        Syscall::Change(..) | Syscall::Connect | Syscall::Bind | Syscall::Listen => Some(ASK),
        Syscall::Truncate(_) => Some(ASK),
        Syscall::Ioctl => Some(ioctl(signals)),
        Syscall::Kill if signals == CheckedSignals::ToJob => {
            Some(Word::argument(0).if_zero(ASK, ALLOW))
        }
        Syscall::Kill | Syscall::SignalOne => (signals == CheckedSignals::All).then_some(ASK),
        Syscall::Fcntl => (signals != CheckedSignals::None).then(|| fcntl(signals)),
        Syscall::SendTo => {
            let address = Word::argument(4);
            let addressed = address.if_zero(address.high_half().if_zero(ALLOW, ASK), ASK);
            Some(send(3, watch.datagrams.then_some(addressed)))
        }
        Syscall::SendMessage => Some(send(2, watch.datagrams.then_some(ASK))),
        Syscall::SendMessages => Some(send(3, watch.datagrams.then_some(ASK))),
    }
}

/// Whether `watch` has `call` decided by the observer, [`WatchedCalls::existence`] aside.
pub fn is_watched(
    call: Syscall,
    watch: WatchedCalls,
    argument: impl Fn(calls::Argument) -> c_int,
) -> bool {
    match call {
        Syscall::Open {
            flags: OpenFlags::In(flags),
            ..
        } => watch.opens || (watch.writes && argument(flags) & WRITING != 0),
        Syscall::Open { .. } => watch.opens || watch.writes,
        Syscall::Make(..) | Syscall::Remove(_) | Syscall::Rename { .. } | Syscall::Link { .. } => {
            watch.writes
        }
        Syscall::Look(_) | Syscall::Access { .. } => watch.metadata,
        Syscall::Execute => watch.opens,
        Syscall::SendTo | Syscall::SendMessage | Syscall::SendMessages => watch.datagrams,
        Syscall::Change(..)
        | Syscall::Truncate(_)
        | Syscall::Kill
        | Syscall::SignalOne
        | Syscall::Fcntl
        | Syscall::Ioctl
        | Syscall::Connect
        | Syscall::Bind
        | Syscall::Listen => true,
    }
}

/// TCP Fast Open connects without `connect`.
fn send(flags: calls::Argument, watched: Option<Tree>) -> Tree {
    let fast_open = Word::argument(flags).masked(MSG_FASTOPEN);
    fast_open.if_zero(watched.unwrap_or(ALLOW), fail(EOPNOTSUPP))
}

fn fcntl(signals: CheckedSignals) -> Tree {
    let asynchronous = Word::argument(2).masked(O_ASYNC).if_zero(ALLOW, ASK);
    let mut commands = vec![(F_SETFL as u32, asynchronous)];
    if signals == CheckedSignals::All {
        commands.extend([(F_SETOWN as u32, ASK), (F_SETOWN_EX, fail(EPERM))]);
    }
    Word::argument(1).select(commands, &ALLOW)
}

fn ioctl(signals: CheckedSignals) -> Tree {
    let mut requests = vec![
        // These type on the terminal, for the user's shell to read.
        (TIOCSTI as u32, fail(EPERM)),
        (TIOCLINUX as u32, fail(EPERM)),
        (FS_IOC_SETFLAGS as u32, ASK),
        (FS_IOC_FSSETXATTR, ASK),
        (TIOCSPGRP as u32, ASK),
    ];
    if signals != CheckedSignals::None {
        requests.push((FIOASYNC as u32, ASK));
    }
    if signals == CheckedSignals::All {
        requests.extend([FIOSETOWN, SIOCSPGRP].map(|request| (request, fail(EPERM))));
    }
    Word::argument(1).select(requests, &ALLOW)
}

/// Only what Landlock governs, and the netlink family that lists network interfaces.
fn socket() -> Tree {
    let protocols = |allowed: &[c_int]| one_of(Word::argument(2), allowed, EPROTONOSUPPORT);
    let types = [
        (SOCK_STREAM as u32, protocols(&[0, IPPROTO_TCP])),
        (SOCK_DGRAM as u32, protocols(&[0, IPPROTO_UDP])),
    ];
    let kind = Word::argument(1).masked(!(SOCK_CLOEXEC | SOCK_NONBLOCK));
    let internet = kind.select(types, &fail(EPERM));
    let families = [
        (AF_UNIX as u32, ALLOW),
        (AF_INET as u32, internet.clone()),
        (AF_INET6 as u32, internet),
        (AF_NETLINK as u32, protocols(&[NETLINK_ROUTE])),
    ];
    Word::argument(0).select(families, &fail(EAFNOSUPPORT))
}

fn one_of(word: Word, allowed: &[c_int], errno: c_int) -> Tree {
    word.select(
        allowed.iter().map(|&value| (value as u32, ALLOW)),
        &fail(errno),
    )
}

const fn fail(errno: c_int) -> Tree {
    Tree::Return(SECCOMP_RET_ERRNO | errno as u32)
}
