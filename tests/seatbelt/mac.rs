//! A folder that stands for a Mac: its programs, how they behave, and its kernel's events.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use sbgen::internals::sandbox::seatbelt::Seatbelt;
use sbgen::internals::sandbox::{Backend, Io, Launch, Observe, Outcome};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// Reached only when a test is failing, however loaded the machine is.
pub const AGES: Duration = Duration::from_secs(120);

#[derive(Default, Serialize, Deserialize)]
pub struct Quirks {
    /// `log` shows nothing until the kernel has logged this many events, and never those.
    pub attaches_after: usize,
    /// The kernel omits this many of each process's first denials.
    pub omits_first: usize,
    /// `log` prints this and exits.
    pub log_refusal: Option<String>,
    /// Other programs' denials, 300 a second.
    pub busy: bool,
    /// The caller is in a sandbox already.
    pub nested: bool,
    /// Logged after the command's own denials, with its pid in place of `PID` in `(PID)`.
    pub also_logged: Vec<String>,
    /// The command runs under the Linux back end, in place of a `cat` that asks the evaluator.
    pub enforced: bool,
    pub developer_tools: DeveloperTools,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum DeveloperTools {
    #[default]
    Installed,
    /// Installed, and every lookup fails until their licence is accepted.
    Unlicensed,
    /// Still selected, and no longer there.
    Removed,
    Absent,
}

/// Checks, when dropped, that no process is left running on it.
pub struct Mac {
    _folder: TempDir,
    pub root: PathBuf,
}

impl Mac {
    pub fn new(quirks: Quirks) -> Mac {
        let folder = tempfile::Builder::new()
            .prefix("a \"Mac\" é")
            .tempdir()
            .unwrap();
        let root = folder.path().canonicalize().unwrap();
        for program in ["sandbox-exec", "log", "xcode-select", "xcrun", "launcher"] {
            symlink(env::current_exe().unwrap(), root.join(program)).unwrap();
        }
        fs::write(root.join("quirks"), serde_json::to_vec(&quirks).unwrap()).unwrap();
        for file in [
            "events",
            "running",
            "xcrun-calls",
            "open",
            "secret",
            "secret-2",
        ] {
            File::create(root.join(file)).unwrap();
        }
        Mac {
            _folder: folder,
            root,
        }
    }

    pub fn driver(&self) -> Seatbelt {
        driver(&self.root, AGES)
    }

    pub fn launch(&self, command: &[&str]) -> Launch {
        launch(&self.root, "run-1", command)
    }

    pub fn run(&self, command: &[&str]) -> Outcome {
        self.driver().run(self.launch(command)).unwrap()
    }
}

impl Drop for Mac {
    fn drop(&mut self) {
        if !thread::panicking() {
            let running = File::open(self.root.join("running")).unwrap();
            wait_until("every process has ended", || running.try_lock().is_ok());
        }
    }
}

pub fn driver(root: &Path, patience: Duration) -> Seatbelt {
    Seatbelt::new(root, Some(root.to_owned()), patience)
}

/// An observed launch that may do anything but read the files named `secret`.
pub fn launch(root: &Path, tag: &str, command: &[&str]) -> Launch {
    let deny = format!(r#"(deny file-read* (regex "/secret[^/]*$") (with message "{tag}"))"#);
    Launch {
        profile: format!("(version 1) (allow default) {deny}"),
        tag: tag.to_owned(),
        program: command[0].into(),
        args: command[1..].iter().map(Into::into).collect(),
        env: [("PATH".into(), "/usr/bin:/bin".into())].into(),
        cwd: root.to_owned(),
        private_dir: Some(tempfile::tempdir_in(root).unwrap().keep()),
        owner_checked: Vec::new(),
        io: Io::Capture,
        time_limit: Some(AGES),
        observe: Observe::Denials,
        strict: false,
        services: Vec::new(),
        control: None,
        denial_file: None,
    }
}

/// Each denial's count, operation and the last part of its target.
pub fn summary(outcome: &Outcome) -> Vec<String> {
    let denials = outcome.evidence.denials.iter();
    let lines = denials.map(|denial| {
        let target = denial.target.as_ref().map(ToString::to_string);
        let name = target.as_deref().and_then(|t| t.rsplit('/').next());
        format!(
            "{} {} {}",
            denial.count,
            denial.operation,
            name.unwrap_or("-")
        )
    });
    lines.collect()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + AGES;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in {text:?}");
}
