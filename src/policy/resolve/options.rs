//! What a section says besides paths: rules, variables, the network and switches.

use super::Resolver;
use crate::policy::catalogue::CATALOGUE;
use crate::policy::merge::append_lists;
use crate::policy::{Document, EnvValue, Origin, PolicyError, Resolved, is_path};
use crate::state;

impl Resolver<'_> {
    pub(super) fn apply_options(
        &mut self,
        section: &Document,
        origin: &Origin,
    ) -> Result<(), PolicyError> {
        let resolved = &mut self.resolved;
        let invalid = |problem| PolicyError::Invalid {
            file: origin.to_string(),
            problem,
        };
        for rule in &section.rule {
            if let Some(problem) = rule.problem() {
                return Err(invalid(format!("the rule for {:?}: {problem}", rule.why)));
            }
            if origin.is_user() && !rule.deny.is_empty() {
                let problem = "a rule can only allow; what no rule allows is denied already";
                return Err(invalid(format!("the rule for {:?}: {problem}", rule.why)));
            }
            resolved.rules.push((origin.clone(), rule.clone()));
        }
        let conditional = section.conditional.iter().flat_map(|one| one.set.keys());
        let copies = section
            .settings
            .iter()
            .filter_map(|one| Some(&one.copy.as_ref()?.variable));
        let names = section.env.pass.iter().chain(section.env.set.keys());
        let homes = (section.home.iter())
            .flat_map(|home| home.variables.iter().chain(&home.parent_variables));
        let mut names = names
            .chain(conditional)
            .chain(copies)
            .chain(homes)
            .chain(section.env.options.keys())
            .chain(section.caches.keys());
        if let Some(name) = names.find(|name| name.is_empty() || name.contains(['=', '\0', '*'])) {
            return Err(invalid(format!(
                "{name:?} is not the name of an environment variable"
            )));
        }
        for name in section.unprotect.iter().filter(|name| !is_path(name)) {
            self.protection
                .unprotected
                .insert(&CATALOGUE.group(name)?.name);
        }
        // The catalogue has these lists of every template already, whether it is in use or not.
        if origin.is_user() {
            self.protection.add(section);
            resolved.watched.extend_from_slice(&section.watched);
        }
        self.protection
            .worktrees
            .extend_from_slice(&section.worktrees);
        if section.repository {
            self.repository_user.get_or_insert_with(|| origin.clone());
        }
        self.conditionals.extend_from_slice(&section.conditional);
        resolved
            .redact_env
            .extend(section.env.redact.iter().cloned());
        append_lists(&mut resolved.arguments, &section.arguments);
        append_lists(&mut resolved.env_options, &section.env.options);
        resolved.opens_urls |= section.open_urls;
        self.own_loopback |= section.own_loopback;
        // A variable that is not set names no program, like a name that is not on PATH.
        let expand = |name: &String| resolved.target.expand(name).ok();
        (self.programs).extend(section.programs.iter().filter_map(expand));
        for name in &section.other_programs {
            let programs = match name.starts_with("${") {
                true => resolved
                    .target
                    .programs_of(&expand(name).unwrap_or_default()),
                false => Vec::from_iter(expand(name)),
            };
            resolved.other_programs.extend(programs);
        }
        resolved.ancestors = section.ancestors.unwrap_or(resolved.ancestors);
        self.network.merge(section.network.clone());
        resolved.pass_env.extend(section.env.pass.iter().cloned());
        let values = section
            .env
            .set
            .iter()
            .map(|(name, value)| (name.clone(), EnvValue::Expandable(value.clone())));
        resolved.set_env.extend(values);
        Ok(())
    }

    /// Undoes what the templates set a variable to, since the user passes their own value.
    pub(super) fn keep_variable(&mut self, name: &str) {
        self.resolved.set_env.remove(name);
        for conditional in &mut self.conditionals {
            conditional.set.remove(name);
        }
    }

    /// Gives a variable the value that a tool's settings have for it, unless the user has set it.
    pub fn define(&mut self, variable: &str, value: &str) {
        if self.cache_variables.contains(variable) {
            return;
        }
        let Resolved {
            target,
            settings_env,
            ..
        } = &mut self.resolved;
        if target.variable(variable).is_none() || settings_env.contains_key(variable) {
            target.env.insert(variable.into(), value.into());
            settings_env.insert(variable.to_owned(), value.to_owned());
        }
    }

    /// A variable that the user gives with `--env` stays as it is.
    pub(super) fn use_private_cache(&mut self, variable: &str, name: &str) {
        if self
            .given()
            .passed
            .iter()
            .any(|passed| passed.eq_ignore_ascii_case(variable))
        {
            return;
        }
        let Resolved {
            target,
            settings_env,
            set_env,
            ..
        } = &mut self.resolved;
        let path = state::caches(target).join(name).to_string();
        target.env.insert(variable.into(), path.as_str().into());
        settings_env.insert(variable.to_owned(), path.clone());
        set_env.insert(variable.to_owned(), EnvValue::Exact(path));
        self.cache_variables.insert(variable.to_owned());
    }
}
