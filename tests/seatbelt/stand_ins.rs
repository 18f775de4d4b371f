//! Apple's programs, as public reports describe them.

#![allow(clippy::print_stdout, clippy::print_stderr)]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use sbgen::internals::sandbox::{Exit, Launch, host_backend};
use sbgen::internals::sbpl::{Loader, Profile, Target, Verdict};
use serde_json::json;

use crate::mac::{self, DeveloperTools, Quirks};

/// Among the kernel's events, the line at which `log` dies.
pub const CRASH: &str = "crash";

/// `message` as an event of the kernel's, which cuts long ones.
pub fn event(message: &str) -> String {
    let message = match message.len() {
        ..=1007 => message.to_owned(),
        _ => format!("{}<…>", &message[..message.floor_char_boundary(1007)]),
    };
    let event = json!({
        "eventType": "logEvent",
        "processID": 0,
        "processImagePath": "/kernel",
        "senderImagePath": "/System/Library/Extensions/Sandbox.kext/Contents/MacOS/Sandbox",
        "eventMessage": message,
    });
    event.to_string().replace('/', r"\/")
}

/// Marks this process, and what it starts, as running on the machine.
fn boot(root: &Path) -> Quirks {
    let running = File::open(root.join("running")).unwrap();
    running.lock_shared().unwrap();
    fcntl(&running, FcntlArg::F_SETFD(FdFlag::empty())).unwrap();
    std::mem::forget(running);
    serde_json::from_slice(&fs::read(root.join("quirks")).unwrap()).unwrap()
}

pub fn log(root: &Path) -> ExitCode {
    let quirks = boot(root);
    File::create(root.join("log-was-started")).unwrap();
    let args: Vec<_> = env::args().skip(1).collect();
    assert_eq!(args[..4], ["stream", "--style", "ndjson", "--predicate"]);
    assert_eq!(env::var("LOGRC").unwrap(), "/dev/null");
    if let Some(refusal) = quirks.log_refusal {
        eprintln!("log: {refusal}");
        return ExitCode::from(77);
    }
    println!("Filtering the log data using \"{}\"", args[4]);

    let mut events = BufReader::new(File::open(root.join("events")).unwrap());
    let (started, mut unrelated, mut seen, mut line) = (Instant::now(), 0, 0, String::new());
    loop {
        while quirks.busy && unrelated <= started.elapsed().as_millis() * 3 / 10 {
            let source = ["Sandbox", "System Policy"][unrelated as usize % 2];
            println!(
                "{}",
                event(&format!(
                    "{source}: mds(1) deny(1) file-read-data /{unrelated}"
                ))
            );
            unrelated += 1;
        }
        events.read_line(&mut line).unwrap();
        match line.strip_suffix('\n') {
            None => thread::sleep(Duration::from_millis(2)),
            Some(CRASH) => break,
            Some(event) => {
                seen += 1;
                if seen > quirks.attaches_after {
                    println!("{event}");
                }
                line.clear();
            }
        }
    }
    println!(r#"{{"count":{seen},"finished":1}}"#);
    ExitCode::SUCCESS
}

pub fn xcode_select(root: &Path) -> ExitCode {
    assert_eq!(Vec::from_iter(env::args().skip(1)), ["--print-path"]);
    let selected = root.join("Developer");
    match boot(root).developer_tools {
        DeveloperTools::Absent => return ExitCode::from(2),
        DeveloperTools::Removed => fs::create_dir_all(&selected).unwrap(),
        DeveloperTools::Installed | DeveloperTools::Unlicensed => {
            fs::create_dir_all(selected.join("usr/lib")).unwrap();
            File::create(selected.join("usr/lib/libxcrun.dylib")).unwrap();
        }
    }
    println!("{}", selected.display());
    ExitCode::SUCCESS
}

/// Notes the call, and adds the program to the user's cache. It fails if it was given a variable
/// or a directory that a launch could have chosen.
pub fn xcrun(root: &Path) -> ExitCode {
    let append = |name: &str, line: String| {
        let file = File::options()
            .create(true)
            .append(true)
            .open(root.join(name));
        writeln!(file.unwrap(), "{line}").unwrap();
    };
    let args: Vec<_> = env::args().skip(1).collect();
    append("xcrun-calls", args.join(" "));
    // macOS adds variables of its own, whose names start with two underscores.
    let given = env::vars().filter(|(name, _)| !name.starts_with("__"));
    assert_eq!(
        Vec::from_iter(given),
        [("PATH".into(), "/usr/bin:/bin".into())]
    );
    assert_eq!(env::current_dir().unwrap(), Path::new("/"));
    if boot(root).developer_tools != DeveloperTools::Installed {
        return ExitCode::FAILURE;
    }
    append("xcrun_db", format!("{}|", args[1]));
    ExitCode::SUCCESS
}

struct Kernel {
    profile: Profile,
    events: File,
    still_to_omit: usize,
}

impl Kernel {
    fn log(&mut self, line: &str) {
        self.events
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    /// Asks the evaluator, and logs a denial with the deciding rule's tag.
    fn allows(&mut self, process: &str, operation: &str, path: &Path) -> bool {
        let path = path.canonicalize().unwrap();
        let path = path.to_str().unwrap();
        let decision = self
            .profile
            .decide(operation.parse().unwrap(), &Target::path(path));
        let allowed = decision.verdict == Verdict::Allow;
        let tag = decision.rule.and_then(|rule| rule.message());
        if !allowed && self.still_to_omit > 0 {
            self.still_to_omit -= 1;
        } else if !allowed {
            let tag = tag.map(|tag| format!("\n{tag}")).unwrap_or_default();
            let pid = process::id();
            self.log(&event(&format!(
                "Sandbox: {process}({pid}) deny(1) {operation} {path}{tag}"
            )));
        }
        allowed
    }

    /// Runs `command` under this host's own back end, and logs its denials as Seatbelt would.
    fn enforce(&mut self, root: &Path, profile: String, command: &[&str]) -> ExitCode {
        let tag = self.profile.rules()[0].message().unwrap().to_owned();
        let launch = Launch {
            profile,
            env: env::vars_os().collect(),
            cwd: env::current_dir().unwrap(),
            ..mac::launch(root, &tag, command)
        };
        let outcome = host_backend().run(launch).unwrap();
        io::stdout().write_all(&outcome.stdout).unwrap();
        for denial in outcome.evidence.denials {
            let (process, pid) = (&denial.process, denial.pid.unwrap());
            self.log(&event(&format!(
                "Sandbox: {process}({pid}) deny(1) {denial}\n{tag}"
            )));
        }
        u8::from(outcome.exit != Exit::Code(0)).into()
    }
}

pub fn sandbox_exec(root: &Path) -> ExitCode {
    let quirks = boot(root);
    let args: Vec<_> = env::args().skip(1).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let (file, parameter, program, args) = match args[..] {
        ["-f", file, "-D", parameter, program, ref args @ ..] => {
            (file, parameter.split_once('='), program, args)
        }
        ["-f", file, program, ref args @ ..] => (file, None, program, args),
        _ => fail(64, "usage"),
    };
    let text = fs::read_to_string(file).unwrap();
    let loader = parameter.map_or_else(Loader::new, |(key, value)| Loader::new().param(key, value));
    let mut kernel = Kernel {
        profile: loader
            .load(file, &text)
            .unwrap_or_else(|error| fail(65, error)),
        events: File::options()
            .append(true)
            .open(root.join("events"))
            .unwrap(),
        still_to_omit: quirks.omits_first,
    };
    if quirks.nested {
        fail(71, "sandbox_apply: Operation not permitted");
    }
    if !kernel.allows("sandbox-exec", "process-exec*", Path::new(program)) {
        fail(
            71,
            format!("execvp() of '{program}' failed: Operation not permitted"),
        );
    }
    if !quirks.enforced && !kernel.allows("dyld", "file-read-data", Path::new("/")) {
        nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0).unwrap();
        process::abort();
    }
    let is_canary = parameter.is_some();
    if quirks.enforced && !is_canary {
        return kernel.enforce(root, text, &[&[program], args].concat());
    }
    if program != "/bin/cat" {
        let mut command = Command::new(program);
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("DYLD_")) {
            command.env_remove(name);
        }
        let cause = command.args(args).exec();
        fail(71, format!("execvp() of '{program}' failed: {cause}"));
    }

    let refused = args
        .iter()
        .filter(|file| !kernel.allows("cat", "file-read-data", Path::new(file)));
    let status = u8::from(refused.count() > 0);
    for line in quirks.also_logged.iter().filter(|_| !is_canary) {
        kernel.log(&line.replace("(PID)", &format!("({})", process::id())));
    }
    status.into()
}

fn fail(status: i32, message: impl std::fmt::Display) -> ! {
    eprintln!("sandbox-exec: {message}");
    process::exit(status)
}
