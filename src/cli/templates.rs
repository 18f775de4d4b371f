//! `sbgen templates`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{self, Format};
use super::policy_flags::PolicyFlags;
use crate::auto::Auto;
use crate::auto::detect::Choice;
use crate::auto::project::Trust;
use crate::os::Os;
use crate::policy::builtin::{TEMPLATES, Template};
use crate::text::{Block, Table};

/// List the built-in templates, or print one
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  sbgen templates git > my-policy.toml\n  sbgen templates --auto claude"
)]
pub struct Args {
    /// The template to print, as the TOML that it is written in. With --auto, a command
    name: Option<String>,
    /// Say what --auto chooses here, and why
    #[arg(short, long)]
    auto: bool,
    /// How to print the list
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if self.auto {
            return self.explain_choices();
        }
        if let Some(name) = &self.name {
            ensure!(
                self.format == Format::Table,
                "a template is printed as TOML; leave out --format"
            );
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

    fn explain_choices(&self) -> Result<ExitCode> {
        let target = PolicyFlags::auto(None).target(Os::HOST)?;
        let auto = Auto::find(&target, &Vec::from_iter(self.name.iter().map(Into::into)))?;
        let mut table = Table::new(["added", "why"]);
        table.row([target.workspace.as_str(), "the workspace"]);
        let mut templates = Vec::new();
        for Choice {
            template,
            reason,
            refusal,
        } in &auto.choices
        {
            table.row(match refusal {
                None => [template.to_string(), reason.to_string()],
                Some(refusal) => [
                    format!("not {template}"),
                    format!("{reason}, but {refusal}"),
                ],
            });
            templates.push(json!({ "name": template, "used": refusal.is_none(), "why": reason.to_string(), "unused_because": refusal }));
        }
        let user = auto.user.last().map(|file| &file.path);
        user.iter()
            .for_each(|path| table.row([path, "your policy"]));
        let project = auto.project.as_ref().map(|project| {
            table.row([
                project.path().as_str(),
                match project.trust {
                    Trust::Trusted => "the project's policy, trusted",
                    _ => "the project's policy: only its denies, until `sbgen trust`",
                },
            ]);
            json!({ "path": project.path().as_str(), "trust": project.trust })
        });
        let json = json!({ "workspace": target.workspace.as_str(), "templates": templates, "user_policy": user, "project_policy": project });
        output::report(self.format, &json, || vec![Block::Table(table)])?;
        Ok(ExitCode::SUCCESS)
    }
}
