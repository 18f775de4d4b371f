//! A granted file that is saved outside during a run can still be read, and nothing else can.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use sbgen::internals::sandbox::{Launch, Observe, Outcome};

use super::super::{PATIENCE, answer, shell};
use super::{EVERY_OBSERVE, WITHOUT_NAMESPACES, launch, run};
use crate::harness::trials;
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "launcher::linux::saved" with &Scratch::new(),
        every_kind_of_save_arrives,
        an_absent_file_can_be_created,
        while_recording_the_first_read_succeeds,
        a_program_stays_executable,
        an_open_copy_keeps_its_content,
        nothing_else_is_opened,
        running_out_of_spares_is_reported,
        without_inotify_it_says_so ["unshare"],
        without_namespaces_a_failure_is_explained ["unshare"],
    }
}

/// A shell in the sandbox, which runs one line at a time in the home directory.
struct Inside {
    lines: File,
    answers: BufReader<File>,
}

impl Inside {
    /// What `line` prints, on one line.
    fn ask(&mut self, line: &str) -> String {
        writeln!(self.lines, "{line}").unwrap();
        let mut answer = String::new();
        assert_ne!(self.answers.read_line(&mut answer).unwrap(), 0);
        answer.trim_end().to_owned()
    }

    /// Asks until the answer is `expected`, since a copy follows a save and is not part of it.
    #[track_caller]
    fn await_answer(&mut self, line: &str, expected: &str) {
        let start = Instant::now();
        while self.ask(line) != expected {
            assert!(
                start.elapsed() < PATIENCE / 2,
                "`{line}` never printed {expected:?}"
            );
            thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Runs `test` beside a sandbox that may read each of `names` in the home directory. It exits 1.
fn beside(
    scratch: &Scratch,
    names: &[&str],
    rules: &str,
    observe: Observe,
    test: impl FnOnce(&mut Inside),
) -> Outcome {
    let pipes = ["lines", "answers"].map(|name| scratch.workspace.join(name));
    for pipe in &pipes {
        mkfifo(pipe, Mode::S_IRWXU).unwrap();
    }
    let grant = |name| format!(r#"(allow file-read* (literal "<home>/{name}"))"#);
    let grants: String = names.iter().map(grant).collect();
    let rules = format!("(allow file-read-metadata) {grants} {rules}");
    let script = r#"exec <lines >answers; cd ..
        while read -r line; do eval "$line" >project/out; echo $(cat project/out); done; exit 1"#;
    let launch = Launch {
        observe,
        ..launch(scratch, &rules, script)
    };
    thread::scope(|threads| {
        let sandbox = threads.spawn(|| run(launch).unwrap());
        let mut inside = Inside {
            lines: OpenOptions::new().write(true).open(&pipes[0]).unwrap(),
            answers: BufReader::new(File::open(&pipes[1]).unwrap()),
        };
        test(&mut inside);
        drop(inside);
        sandbox.join().unwrap()
    })
}

fn replace(path: &Path, content: &str) {
    let new = path.with_extension("lock");
    fs::write(&new, content).unwrap();
    fs::rename(new, path).unwrap();
}

fn rewrite(path: &Path, content: &str) {
    fs::write(path, content).unwrap();
}

fn delete_and_create(path: &Path, content: &str) {
    fs::remove_file(path).unwrap();
    rewrite(path, content);
}

fn move_away_and_create(path: &Path, content: &str) {
    fs::rename(path, path.with_extension("old")).unwrap();
    rewrite(path, content);
}

fn is_named(outcome: &Outcome, name: &str, reason: &str) -> bool {
    let words = [name, reason, "restart"];
    let mut warnings = outcome.warnings.iter();
    warnings.any(|warning| words.iter().all(|word| warning.contains(word)))
}

/// Each kind after each kind, which is more saves than there are spares.
fn every_kind_of_save_arrives(_: &Scratch) {
    let saves = [rewrite, replace, delete_and_create, move_away_and_create];
    for observe in EVERY_OBSERVE {
        let scratch = &Scratch::new();
        let file = scratch.write("../settings", "first");
        let outcome = beside(scratch, &["settings"], "", observe, |inside| {
            let pairs = saves
                .iter()
                .flat_map(|one| saves.iter().flat_map(move |other| [one, other]));
            for (number, save) in pairs.enumerate() {
                save(&file, &number.to_string());
                inside.await_answer("cat settings", &number.to_string());
            }
            fs::remove_file(&file).unwrap();
            assert_eq!(inside.ask("cat settings || echo gone"), "gone");
        });
        assert_eq!(outcome.warnings, [""; 0]);
        assert!(outcome.evidence.denials.is_empty(), "{outcome:?}");
    }
}

fn an_absent_file_can_be_created(scratch: &Scratch) {
    let names = ["settings", "config/tool/settings"];
    let outcome = beside(scratch, &names, "", Observe::Nothing, |inside| {
        for name in names {
            scratch.write(scratch.home.join(name), name);
            inside.await_answer(&format!("cat {name}"), name);
        }
        fs::remove_dir_all(scratch.home.join("config")).unwrap();
        scratch.write(scratch.home.join(names[1]), "again");
        inside.await_answer("cat config/tool/settings", "again");
    });
    assert_eq!(outcome.warnings, [""; 0]);
}

fn while_recording_the_first_read_succeeds(scratch: &Scratch) {
    let outcome = beside(scratch, &["settings"], "", Observe::Denials, |inside| {
        for content in ["created", "replaced"] {
            replace(&scratch.home.join("settings"), content);
            assert_eq!(inside.ask("cat settings"), content);
        }
    });
    assert_eq!(outcome.warnings, [""; 0]);
}

fn a_program_stays_executable(scratch: &Scratch) {
    let program = scratch.home.join("program");
    beside(scratch, &["program"], "", Observe::Nothing, |inside| {
        replace(&program, "#!/bin/sh\necho ran\n");
        inside.await_answer(
            "tail -1 program; ./program || echo refused",
            "echo ran refused",
        );
        fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
        inside.await_answer("./program", "ran");
    });
}

fn an_open_copy_keeps_its_content(scratch: &Scratch) {
    let file = scratch.home.join("settings");
    beside(scratch, &["settings"], "", Observe::Nothing, |inside| {
        replace(&file, "one");
        inside.await_answer("cat settings", "one");
        inside.ask("exec 3<settings");
        rewrite(&file, "two");
        inside.await_answer("cat settings", "two");
        inside.ask("exec 4<settings");
        replace(&file, "three");
        inside.await_answer("cat settings", "three");
        assert_eq!(inside.ask("cat <&3; cat <&4"), "onetwo");
    });
}

fn nothing_else_is_opened(_: &Scratch) {
    let names = [
        "link",
        "directory",
        "pipe",
        "denied",
        "large",
        "linked/key",
        "last",
    ];
    for observe in EVERY_OBSERVE {
        let scratch = &Scratch::new();
        let at = |name| scratch.home.join(name);
        let secret = scratch.write("../vault/key", "decoy");
        let deny = r#"(deny file-read* (regex "/denied$"))"#;
        let outcome = beside(scratch, &names, deny, observe, |inside| {
            for name in ["link", "large"] {
                replace(&at(name), "open");
                inside.await_answer(&format!("cat {name}"), "open");
            }
            symlink(&secret, at("new")).unwrap();
            fs::rename(at("new"), at("link")).unwrap();
            symlink("vault", at("linked")).unwrap();
            scratch.write("../directory/key", "decoy");
            mkfifo(&at("pipe"), Mode::S_IRWXU).unwrap();
            replace(&at("denied"), "decoy");
            replace(&at("neighbour"), "decoy");
            rewrite(&at("large"), &"decoy".repeat(1 << 20));
            inside.await_answer("head -c 5 large || echo closed", "closed");
            // Saves are handled in order, so the others have been by the time this one arrives.
            // It is not read until then, since a supervised read gets its copy out of turn.
            replace(&at("last"), "open");
            let is_mounted = "[ $(stat -c %d last) = $(stat -c %d .) ] || echo mounted";
            inside.await_answer(is_mounted, "mounted");
            assert_eq!(inside.ask("cat last"), "open");
            let read = "cat link linked/key directory/key pipe denied neighbour; ls directory";
            assert_eq!(inside.ask(read), "");
            let write = "(echo x >>last) || chmod 600 last || rm -f last || echo unchanged";
            assert_eq!(inside.ask(write), "unchanged");
        });
        assert!(is_named(&outcome, "/link", "regular file"), "{outcome:?}");
        assert!(is_named(&outcome, "/large", "4 MiB"), "{outcome:?}");
    }
}

fn running_out_of_spares_is_reported(scratch: &Scratch) {
    // One more than the twelve that docs/security.md states.
    let names: Vec<_> = (0..=12).map(|number| format!("file{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let outcome = beside(scratch, &names, "", Observe::Nothing, |inside| {
        for name in &names[..12] {
            replace(&scratch.home.join(name), name);
            inside.await_answer(&format!("cat {name}"), name);
        }
        replace(&scratch.home.join("file12"), "late");
        // Once this save has arrived, so has the one before it.
        rewrite(&scratch.home.join("file7"), "again");
        inside.await_answer("cat file7", "again");
        assert_eq!(inside.ask("cat file12 || echo closed"), "closed");
    });
    assert!(is_named(&outcome, "/file12 ", "too many"), "{outcome:?}");
}

/// Starts `sbgen run` through `wrapper`, and replaces a granted file between `before` and `after`.
fn around_a_save(scratch: &Scratch, wrapper: [&str; 6], before: &str, after: &str) -> Answer {
    scratch.write("../settings", "old");
    let script = format!(
        r#"rm -f up saved; mkfifo up saved
        (read go <up; echo new >../new; mv ../new ../settings; echo >saved) &
        "$0" "$@" $SBGEN run --read ../settings -- sh -c '{before}; echo >up; read go <saved; {after}'"#
    );
    let mut command = shell(scratch, &script);
    command.args(wrapper);
    answer(command)
}

fn without_inotify_it_says_so(scratch: &Scratch) {
    let mut wrapper = WITHOUT_NAMESPACES;
    wrapper[4] = r#"echo 0 >/proc/sys/user/max_inotify_instances && exec "$@""#;
    // The save has to come after the one check that is made when watching would have started.
    let answer = around_a_save(scratch, wrapper, "sleep 1", "true");
    answer.assert_error(0, &["/home/settings (inotify", "restart"]);
}

fn without_namespaces_a_failure_is_explained(scratch: &Scratch) {
    let failed = around_a_save(scratch, WITHOUT_NAMESPACES, "true", "cat ../settings");
    failed.assert_error(1, &["/home/settings (Landlock", "restart"]);
    let passed = around_a_save(scratch, WITHOUT_NAMESPACES, "true", "true");
    assert!(
        passed.status == 0 && !passed.stderr.contains("restart"),
        "{passed:?}"
    );
}
