//! `sbgen man`

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;

use super::{Cli, output};

/// Print the manual page
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen man > ~/.local/share/man/man1/sbgen.1")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        let whole = Man::new(command.clone());
        let mut page = Vec::new();
        whole.render_title(&mut page)?;
        whole.render_name_section(&mut page)?;
        whole.render_synopsis_section(&mut page)?;
        whole.render_options_section(&mut page)?;
        // One page for all: each verb is a section, and its own sections become subsections.
        for verb in command.get_subcommands().filter(|verb| !verb.is_hide_set()) {
            let (own, mut part) = (Man::new(verb.clone()), Vec::new());
            own.render_description_section(&mut part)?;
            own.render_synopsis_section(&mut part)?;
            own.render_options_section(&mut part)?;
            own.render_extra_section(&mut part)?;
            let part = String::from_utf8(part)?
                .replace(".SH DESCRIPTION\n", "")
                .replace(".SH EXTRA", ".PP")
                .replace(".SH ", ".SS ");
            page.extend(
                format!(".SH \"SBGEN {}\"\n{part}", verb.get_name().to_uppercase()).bytes(),
            );
        }
        output::print(&String::from_utf8(page)?)?;
        Ok(ExitCode::SUCCESS)
    }
}
