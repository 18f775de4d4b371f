//! The denials of this workspace's running commands, on a system that has no log of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};

use crate::cli::output;
use crate::cli::policy_flags::PolicyFlags;
use crate::denial::Denial;
use crate::os::Os;
use crate::parent::inbox::{Inbox, POLL_INTERVAL};
use crate::policy::AbsPath;
use crate::sandbox::process;

pub struct RunningDenials {
    /// For a run with `--auto` and for one without, whose workspace is the current directory.
    inboxes: [Inbox; 2],
    /// Each with the part of a line that has been read.
    logs: BTreeMap<AbsPath, (BufReader<File>, String)>,
}

impl RunningDenials {
    pub fn start() -> Result<RunningDenials> {
        let [top, here] =
            [PolicyFlags::auto(None), PolicyFlags::default()].map(|flags| flags.target(Os::HOST));
        let (top, here) = (top?, here?);
        process::catch_interrupts().context("cannot catch Ctrl-C")?;
        output::note(format_args!(
            "following the commands in {} until Ctrl-C. Denied files show only for a run with --log-denials",
            top.workspace
        ));
        Ok(RunningDenials {
            inboxes: [Inbox::of(&top), Inbox::of(&here)],
            logs: BTreeMap::new(),
        })
    }
}

impl Iterator for RunningDenials {
    type Item = Denial;

    fn next(&mut self) -> Option<Denial> {
        while !process::interrupted() {
            let running = Vec::from_iter(self.inboxes.iter().flat_map(Inbox::denial_logs));
            for path in &running {
                if !self.logs.contains_key(path)
                    && let Ok(file) = File::open(path)
                {
                    let log = (BufReader::new(file), String::new());
                    self.logs.insert(path.clone(), log);
                }
            }
            for (log, line) in self.logs.values_mut() {
                while log.read_line(line).is_ok() && line.ends_with('\n') {
                    if let Ok(denial) = serde_json::from_str(&std::mem::take(line)) {
                        return Some(denial);
                    }
                }
            }
            self.logs.retain(|path, _| running.contains(path));
            std::thread::sleep(POLL_INTERVAL);
        }
        None
    }
}
