//! `sbgen init`

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output;
use super::policy_flags::PolicyFlags;
use crate::auto::detect::{self, Choice};
use crate::auto::project::{FILE_NAME, ProjectPolicy};
use crate::auto::registries;
use crate::os::Os;
use crate::policy::Target;
use crate::policy::builtin::TEMPLATES;
use crate::sandbox;
use crate::text::printable;

const HEADER: &str = "\
# This project's policy for `sbgen run --auto`. Its denies always apply. The rest applies once
# you have run `sbgen trust`, which each change needs again. Paths start at this folder.
format = 2
";

const EXAMPLES: &str = r#"
# read = ["../library"]
# deny = [{ path = ".", glob = ".env*", except = [".env.example"] }]

[network]
# listen = [3000]
"#;

/// Write and trust a policy for this project, with the registries that your tools use
///
/// Each tool is asked in a sandbox that reaches no host. Exits with 1 if you decline.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen init")]
pub struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// The project [default: the current repository]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        super::refuse_inside("init")?;
        let target = PolicyFlags::auto(self.workspace).target(Os::HOST)?;
        let path = target.workspace.join(FILE_NAME);
        ensure!(
            path.as_path().symlink_metadata().is_err(),
            "{path} exists already; edit it, and run `sbgen trust`"
        );
        let text = proposal(&target);
        output::print(&text)?;
        if !self.yes && !output::confirm(&format!("Write this to {path}, and trust it?"))? {
            return Ok(ExitCode::FAILURE);
        }
        let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {path}"))?;
        let is_as_written =
            |project: &ProjectPolicy| matches!(&project.files[..], [file] if file.text == text);
        let project = ProjectPolicy::at(&target.workspace, &target)?.filter(is_as_written);
        let project = project
            .with_context(|| format!("{path} changed while it was written; run `sbgen trust`"))?;
        project.record_trust().context("cannot record the trust")?;
        output::note(format_args!(
            "wrote and trusted {path}. For your shell's start-up file:\n{}",
            aliases(&target)
        ));
        Ok(ExitCode::SUCCESS)
    }
}

fn proposal(target: &Target) -> String {
    let backend = sandbox::host_backend();
    let (mut templates, mut domains, mut seen) = (String::new(), String::new(), BTreeSet::new());
    for Choice {
        template,
        reason,
        refusal,
    } in detect::choose(target, &[])
    {
        if refusal.is_some() {
            continue;
        }
        templates += &format!("  \"{template}\", # {}\n", printable(&reason.to_string()));
        match registries::of(template, backend.as_ref(), target) {
            Ok(found) => {
                for endpoint in found.into_iter().filter(|one| seen.insert(one.clone())) {
                    domains += &format!("  \"{endpoint}\", # the registry of {template}\n");
                }
            }
            Err(error) => output::warning(format_args!(
                "cannot ask {template} for its registries: {error:#}"
            )),
        }
    }
    format!(
        "{HEADER}\nextends = [\n{templates}]\n{EXAMPLES}# A registry may serve its files from a second host. A failed run names it.\ndomains = [\n{domains}]\n"
    )
}

/// One for each agent that is installed, or else a general one.
fn aliases(target: &Target) -> String {
    let documents = TEMPLATES.iter().map(|template| template.document());
    let agents = documents.filter(|document| !document.home.is_empty());
    let commands = agents.flat_map(|agent| agent.detect.unwrap_or_default().commands);
    let installed =
        BTreeSet::from_iter(commands.filter(|name| target.find_program(name).is_some()));
    let lines = Vec::from_iter(
        installed
            .iter()
            .map(|name| format!("  alias {name}='sbgen run --auto {name}'")),
    );
    match lines.is_empty() {
        true => "  alias box='sbgen run --auto'".to_owned(),
        false => lines.join("\n"),
    }
}
