//! Runs a command in a scratch workspace, with git's needs granted and the home directory closed:
//! `cargo run --example confine -- git --version`

#![allow(clippy::print_stdout, reason = "an example talks to its user")]

use std::env;
use std::error::Error;

use sbgen::{Os, Policy};

fn main() -> Result<(), Box<dyn Error>> {
    let home = env::var("HOME")?;
    let workspace = tempfile::tempdir()?;
    let policy = Policy::new(&home, workspace.path()).template("git");

    let key = format!("{home}/.ssh/id_ed25519");
    let decision = policy.render(Os::HOST)?.check("file-read-data", &key)?;
    println!("reading {key}: {} ({})", decision.verdict, decision.reason);

    let finished = policy.run(env::args_os().skip(1))?;
    println!("{:?}", finished.exit);
    for warning in finished.warnings {
        println!("warning: {warning}");
    }
    Ok(())
}
