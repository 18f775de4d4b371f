//! `sbgen man`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::{Cli, output};
use crate::text::write_file;

/// Print the manual page
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  sbgen man > sbgen.1\n  sbgen man --dir ~/.local/share/man/man1"
)]
pub struct Args {
    /// Write sbgen.1 to this directory, with a page for each verb, such as sbgen-run.1
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        match self.dir {
            Some(dir) => write_pages(&command, &dir)?,
            None => _ = output::print(&whole_page(&command)?)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn write_pages(command: &Command, dir: &Path) -> Result<()> {
    let dir = fs::create_dir_all(dir)
        .and_then(|()| dir.canonicalize())
        .with_context(|| format!("cannot make the directory {dir:?}"))?;
    write_file(&dir.join("sbgen.1"), &whole_page(command)?)?;
    for verb in verbs(command) {
        let (man, mut page) = (man(verb), Vec::new());
        man.render(&mut page)?;
        let page = String::from_utf8(page)?.replace(".SH EXTRA", ".SH NOTES");
        write_file(&dir.join(man.get_filename()), &page)?;
    }
    Ok(())
}

/// One page in which each verb is a section, and a verb's own sections are subsections.
fn whole_page(command: &Command) -> Result<String> {
    let (whole, mut page) = (man(command), Vec::new());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for verb in verbs(command) {
        let (own, mut part) = (man(verb), Vec::new());
        own.render_description_section(&mut part)?;
        own.render_synopsis_section(&mut part)?;
        own.render_options_section(&mut part)?;
        own.render_extra_section(&mut part)?;
        let part = String::from_utf8(part)?
            .replace(".SH DESCRIPTION\n", "")
            .replace(".SH EXTRA", ".PP")
            .replace(".SH ", ".SS ");
        page += &format!(".SH \"SBGEN {}\"\n{part}", verb.get_name().to_uppercase());
    }
    Ok(page)
}

fn verbs(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|verb| !verb.is_hide_set())
}

fn man(command: &Command) -> Man {
    Man::new(command.clone()).source(concat!("sbgen ", env!("CARGO_PKG_VERSION")))
}
