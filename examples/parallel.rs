//! Runs three confined commands at once, each with a workspace of its own:
//! `cargo run --example parallel`

#![allow(clippy::print_stdout, reason = "an example talks to its user")]

use std::error::Error;
use std::fs;
use std::time::Duration;

use sbgen::{Command, Finished, Policy};

/// Each job's name, shell script and time limit in seconds.
const JOBS: [(&str, &str, u64); 3] = [
    ("own-file", "cat notes.txt", 600),
    ("other-workspace", "cat ../own-file/notes.txt", 600),
    ("endless", "sleep 6000", 1),
];

pub fn run_jobs() -> Result<Vec<(&'static str, Finished)>, Box<dyn Error>> {
    let home = tempfile::tempdir()?;
    let mut children = Vec::new();
    for (name, ..) in JOBS {
        let workspace = home.path().join(name);
        fs::create_dir(&workspace)?;
        fs::write(workspace.join("notes.txt"), format!("notes of {name}"))?;
    }
    for (name, script, seconds) in JOBS {
        let policy = Policy::new(home.path(), home.path().join(name));
        let child = Command::new(&policy, "/bin/sh")
            .args(["-c", script])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .time_limit(Duration::from_secs(seconds))
            .record_denials(true)
            .spawn()?;
        children.push((name, child));
    }
    // All three are running now. Their output is read and their limits are kept in the background.
    let finished = children
        .into_iter()
        .map(|(name, child)| Ok((name, child.wait()?)));
    finished.collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    for (name, finished) in run_jobs()? {
        println!("{name}: {}", finished.exit);
        println!("  output: {:?}", String::from_utf8_lossy(&finished.stdout));
        for denial in finished.denials.iter().filter(|denial| !denial.is_harmless) {
            println!("  denied: {:?}", denial.to_string());
        }
        for weakness in &finished.enforcement.weaknesses {
            println!("  weaker: {weakness}");
        }
    }
    Ok(())
}
