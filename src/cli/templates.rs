//! `sbgen templates`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::output::{self, Format};
use crate::policy::builtin::{TEMPLATES, Template};
use crate::text::{Block, Table};

/// List the built-in templates, or print one
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  sbgen templates git > my-policy.toml")]
pub struct Args {
    /// The template to print, as the TOML that it is written in
    name: Option<String>,
    /// How to print the list
    #[arg(long, default_value = "table", conflicts_with = "name")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(name) = &self.name {
            output::print(Template::named(name)?.text)?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut table = Table::new(["template", "grants"]);
        let mut list = Vec::new();
        for template in TEMPLATES {
            let document = template.document();
            let description = document.description.unwrap_or_default();
            table.row([template.name, &description]);
            list.push(json!({ "name": template.name, "description": description, "extends": document.extends }));
        }
        let json = json!({ "templates": list });
        output::report(self.format, &json, || vec![Block::Table(table)])?;
        Ok(ExitCode::SUCCESS)
    }
}
