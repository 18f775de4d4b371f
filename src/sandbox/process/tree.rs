//! Ending a process and all that it started, where no PID namespace does it.

use std::collections::BTreeSet;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, getsid};

/// Kills the session that `leader` began, `leader` itself if it is `alive`, and their descendants.
///
/// A process that has both left the session and lost its parent is not found.
pub fn kill_session(leader: Pid, alive: bool) {
    kill_with_descendants(|pid| (alive && pid == leader) || getsid(Some(pid)) == Ok(leader));
}

/// Kills every descendant of this process.
pub fn kill_descendants() {
    let this = getpid();
    kill_with_descendants(|pid| system::parent(pid) == Some(this));
}

/// Each process is stopped when found, so that it can neither fork nor orphan its children.
fn kill_with_descendants(is_root: impl Fn(Pid) -> bool) {
    let mut found = BTreeSet::new();
    loop {
        let known = found.len();
        for pid in system::processes() {
            let is_child = || system::parent(pid).is_some_and(|parent| found.contains(&parent));
            if !found.contains(&pid) && (is_root(pid) || (!found.is_empty() && is_child())) {
                let _ = kill(pid, Signal::SIGSTOP);
                found.insert(pid);
            }
        }
        if found.len() == known {
            break;
        }
    }
    for pid in found {
        let _ = kill(pid, Signal::SIGKILL);
    }
}

#[cfg(not(target_os = "macos"))]
pub mod system {
    use std::fs;

    use nix::unistd::Pid;

    pub fn processes() -> impl Iterator<Item = Pid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
    }

    pub fn parent(pid: Pid) -> Option<Pid> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // PID (NAME) STATE PARENT …, and a name may hold anything.
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        parent.parse().ok().map(Pid::from_raw)
    }
}

#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
mod system {
    use std::mem::MaybeUninit;

    use nix::unistd::Pid;

    /// macOS has no process id above this.
    const PID_MAX: usize = 99_999;

    pub fn processes() -> impl Iterator<Item = Pid> {
        let mut pids: Vec<libc::pid_t> = vec![0; PID_MAX];
        let bytes = size_of_val(pids.as_slice()) as libc::c_int;
        // SAFETY: the buffer is valid for `bytes` bytes.
        unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), bytes) };
        pids.into_iter().filter(|&pid| pid > 0).map(Pid::from_raw)
    }

    pub fn parent(pid: Pid) -> Option<Pid> {
        let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
        let bytes = size_of_val(&info) as libc::c_int;
        let (pid, buffer) = (pid.as_raw(), info.as_mut_ptr().cast());
        // SAFETY: the buffer is valid for `bytes` bytes, and all zeroes is a `proc_bsdinfo`.
        let (filled, info) = unsafe {
            let filled = libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, buffer, bytes);
            (filled, info.assume_init())
        };
        (filled == bytes).then(|| Pid::from_raw(info.pbi_ppid.cast_signed()))
    }
}
