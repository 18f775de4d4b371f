//! Starting a child on another CPU than its parent's.
//!
//! Some schedulers queue a new process behind its parent even while a CPU is idle, so that the two
//! do not work at the same time.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Moves `child` if it is on this thread's CPU, and leaves it free to move again. After an error,
/// its affinity may differ from this thread's.
pub fn move_off_this_cpu(child: Pid) -> nix::Result<()> {
    let Ok(own) = exclude_this_cpu(child) else {
        // There is no other CPU, or affinity cannot be set here.
        return Ok(());
    };
    // Asking for `own` at once would keep the child off CPUs that its cpuset gains later.
    let mut every = CpuSet::new();
    (0..CpuSet::count()).try_for_each(|cpu| every.set(cpu))?;
    sched_setaffinity(child, &every)?;
    if sched_getaffinity(child)? != own {
        sched_setaffinity(child, &own)?;
    }
    Ok(())
}

/// Returns this thread's affinity.
fn exclude_this_cpu(child: Pid) -> nix::Result<CpuSet> {
    let own = sched_getaffinity(THIS_THREAD)?;
    let mut others = own;
    others.unset(sched_getcpu()?)?;
    sched_setaffinity(child, &others).map(|()| own)
}
