//! The grants, denies and copies that give a tool its settings.

use std::path::Path;

use super::includes::{self, Including};
use super::{Settings, SettingsCopy, Syntax, Withheld};
use crate::policy::git::Config;
use crate::policy::resolve::Resolver;
use crate::policy::{AbsPath, Access, Deny, Entry, Origin, PolicyError, Region, Scope};
use crate::text::{FileError, shell_word};

/// Far more files than anyone's settings include.
const MAX_FILES: usize = 200;

impl Resolver<'_> {
    /// Grants a tool's settings, or a copy of them, and the files that they name.
    pub(in crate::policy) fn provide_settings(
        &mut self,
        settings: &Settings,
        origin: &Origin,
    ) -> Result<(), PolicyError> {
        let mut provider = Provider {
            settings,
            origin,
            texts: Vec::new(),
            needs_copy: false,
            whole: None,
        };
        for entry in &Vec::from_iter(settings.file_entries()) {
            for path in entry.paths(&self.resolved.target)? {
                if settings.includes_others() {
                    provider.follow_includes(self, entry, &AbsPath::from_text(&path));
                } else {
                    provider.add_file(self, entry, &path);
                }
            }
        }
        provider.finish(self)
    }

    /// With `seems_absent`, the file cannot be seen either.
    pub(super) fn hide(&mut self, path: &str, seems_absent: bool) {
        let followed = self.resolved.target.follow(path);
        let region = Region::new(followed.path, Scope::Literal);
        self.resolved.denies.push(Deny {
            hides: true,
            seems_absent,
            links: followed.links,
            ..Deny::new(region, Origin::Credential, "settings with a secret in them")
        });
    }

    pub(super) fn warn_of_withheld(&mut self, path: &str, reason: &Withheld) {
        self.resolved.warnings.push(format!(
            "the settings in {path} do not apply in the sandbox: {reason}. Change that, or pass the file whole with --read {}",
            shell_word(path)
        ));
    }
}

/// Adds the grants, the denies and the copy for one [`Settings`].
struct Provider<'a> {
    settings: &'a Settings,
    origin: &'a Origin,
    /// Of the files that a copy would be made from.
    texts: Vec<(AbsPath, String)>,
    needs_copy: bool,
    /// A file that the user grants by name, to which the copy's folder has a symlink in its place.
    whole: Option<AbsPath>,
}

impl Provider<'_> {
    fn add_file(&mut self, resolver: &mut Resolver, entry: &Entry, path: &str) {
        let file = resolver.resolved.target.follow(path).path;
        if entry.parents && !self.needs_copy {
            // The tool finds it here by itself, and would add up the lists in a copy.
            self.texts.retain(|(copied, _)| *copied != file);
        }
        if resolver.settings_files.contains(&file) || entry.parents && resolver.is_credential(&file)
        {
            // Another tool's settings may have hidden it.
            let denies = resolver.resolved.denies.iter_mut();
            for deny in denies.filter(|deny| deny.hides && deny.region.path == file) {
                deny.seems_absent |= self.settings.stops_if_unreadable && file.as_path().exists();
            }
            if !entry.parents {
                self.share(resolver, path, file);
            }
            return;
        }
        resolver.settings_files.insert(file.clone());
        let copy = self.settings.copy.as_ref().filter(|_| !entry.parents);
        let always = copy.is_some_and(|to| to.always);
        if !resolver.resolved.target.is_host() || !file.as_path().is_file() {
            if !always {
                resolver.grant_path(entry, path, Access::Read, self.origin);
            }
            return;
        } else if resolver.given().denies(&file) {
            return;
        }
        let is_named = resolver.given().names(&file);
        // The tool may be pointed away from it for other reasons than its secrets.
        if is_named && copy.is_some_and(|to| !to.links.is_empty()) {
            self.whole = Some(file.clone());
            self.needs_copy |= always;
        }
        let (text, mut found) = match self.settings.inspect(&file) {
            Ok(inspected) => inspected,
            // The tool cannot read it outside either.
            Err(Withheld::File(FileError::Read { .. })) => return,
            Err(_) if is_named => return,
            Err(reason) => return self.withhold(resolver, path, &reason),
        };
        if !entry.parents {
            self.use_values(resolver, path, &found.values);
            self.grant_included(resolver, path, &found.values);
            // A run that can replace the file with a symlink must not have another file copied in.
            if resolver.can_choose_grants(path) {
                self.texts.push((file.clone(), text));
            }
        }
        match found.secret_keys.pop() {
            _ if is_named => {}
            None if !always => resolver.grant_path(entry, path, Access::Read, self.origin),
            Some(key) if copy.is_none() || !resolver.can_choose_grants(path) => {
                self.withhold(resolver, path, &Withheld::Secret(key));
            }
            _ if !resolver.can_choose_grants(path) => {}
            _ => {
                resolver.hide(path, self.settings.stops_if_unreadable);
                self.needs_copy = true;
            }
        }
    }

    /// Adds a file that other settings have dealt with to the copy, if one is made.
    fn share(&mut self, resolver: &mut Resolver, path: &str, file: AbsPath) {
        let is_wanted = self.settings.copy.is_some()
            && resolver.resolved.target.is_host()
            && file.as_path().is_file()
            && self.texts.iter().all(|(copied, _)| *copied != file);
        if is_wanted
            && !resolver.given().denies(&file)
            && resolver.can_choose_grants(path)
            && let Ok((text, _)) = self.settings.inspect(&file)
        {
            self.texts.push((file, text));
        }
    }

    /// Grants the files that `first` includes at any depth, except those with secrets. None is copied.
    fn grant_included(&self, resolver: &mut Resolver, first: &str, values: &[(String, String)]) {
        let included = |resolver: &mut Resolver, file: &str, values: &[(String, String)]| {
            let names = values
                .iter()
                .filter(|(key, _)| self.settings.includes.contains(key));
            let names = names.filter(|_| resolver.can_choose_grants(file));
            let directory = AbsPath::from_text(file).join("..");
            Vec::from_iter(names.map(|(key, name)| (key.clone(), directory.join(name))))
        };
        let mut pending = included(resolver, first, values);
        while let Some((key, path)) = pending.pop() {
            let (file, path) = (
                resolver.resolved.target.follow(path.as_str()).path,
                path.as_str(),
            );
            if !file.as_path().is_file()
                || resolver.given().names(&file)
                || !resolver.settings_files.insert(file.clone())
            {
                continue;
            }
            let inspected = self.settings.inspect(&file).and_then(|(_, mut found)| {
                let secret = found.secret_keys.pop();
                secret.map_or(Ok(found.values), |key| Err(Withheld::Secret(key)))
            });
            match inspected {
                Ok(values) => {
                    let entry = self.settings.path_entry(&key);
                    resolver.grant_path(&entry, path, Access::Read, self.origin);
                    self.use_values(resolver, path, &values);
                    pending.extend(included(resolver, path, &values));
                }
                Err(reason) => self.withhold(resolver, path, &reason),
            }
        }
    }

    fn withhold(&self, resolver: &mut Resolver, path: &str, reason: &Withheld) {
        resolver.hide(path, self.settings.stops_if_unreadable);
        resolver.warn_of_withheld(path, reason);
    }

    /// Grants `first`, and each file that it includes at any depth.
    fn follow_includes(&self, resolver: &mut Resolver, entry: &Entry, first: &AbsPath) {
        let target = resolver.resolved.target.clone();
        let (mut pending, mut budget) = (vec![first.clone()], 0..=MAX_FILES);
        while let Some(file) = pending.pop() {
            let real = target.follow(file.as_str()).path;
            // An include that names a directory fails in the tool, and must not open one here.
            if real.as_path().is_dir() || !resolver.settings_files.insert(file.clone()) {
                continue;
            } else if budget.next().is_none() {
                return resolver.resolved.warnings.push(format!(
                    "{first} includes more than {MAX_FILES} files, and the rest are not granted; add their directory with --read"
                ));
            }
            resolver.grant_path(entry, file.as_str(), Access::Read, self.origin);
            if !target.is_host() || !real.as_path().is_file() {
                continue;
            } else if self.settings.checks_owner {
                resolver.resolved.owner_checked.push(real);
            }
            let found = match self.settings.syntax {
                Syntax::Ssh => {
                    includes::of_ssh(&file, &first.join(".."), &target).unwrap_or_else(|error| {
                        let warning =
                            format!("{error}; the files that it includes are not granted");
                        resolver.resolved.warnings.push(warning);
                        Including::default()
                    })
                }
                _ => includes::of_git(Config::read(&file), &file, &target),
            };
            self.use_values(resolver, file.as_str(), &found.values);
            if resolver.can_choose_grants(file.as_str()) {
                for directory in &found.directories {
                    resolver.grant_path(entry, directory.as_str(), Access::Read, self.origin);
                }
                pending.extend(found.includes);
            }
        }
    }

    /// Grants the paths and programs that `file` names, and notes the variables that it stands in for.
    fn use_values(&self, resolver: &mut Resolver, file: &str, values: &[(String, String)]) {
        for (key, value) in values {
            let mut programs = self.settings.programs.iter();
            if programs.any(|pattern| pattern.matches_name(key)) && resolver.can_choose_grants(file)
            {
                let programs = resolver.resolved.target.programs_of(value);
                resolver.resolved.other_programs.extend(programs);
            }
            let variables = self.settings.variables.iter();
            let variables = Vec::from_iter(variables.filter(|(_, own)| *own == key));
            let names = variables.iter().map(|(name, _)| name.to_string());
            resolver.variables_in_settings.extend(names);
            let names_path = self.settings.paths.contains(key);
            if (!names_path && variables.is_empty()) || !resolver.can_choose_grants(file) {
                continue;
            }
            // A relative path starts at the project, which is granted already.
            let expanded = resolver.resolved.target.expand(value).ok();
            let Some(path) = expanded.filter(|path| path.starts_with('/')) else {
                continue;
            };
            for (variable, _) in variables {
                resolver.define(variable, &path);
            }
            if names_path && Path::new(&path).exists() {
                let entry = self.settings.path_entry(key);
                resolver.grant_path(&entry, &path, Access::Read, self.origin);
            }
        }
    }

    fn finish(self, resolver: &mut Resolver) -> Result<(), PolicyError> {
        let Some(mut to) = self.settings.copy.clone() else {
            return Ok(());
        };
        to.directory = to
            .directory
            .and_then(|written| resolver.place(&written).ok());
        if let Some(directory) = &to.directory {
            resolver.stored_path(directory, directory);
            let entry = Entry::new(directory).because("your settings, without their secrets");
            resolver.grant_path(&entry, directory, Access::Read, self.origin);
        } else if !self.needs_copy && (to.append.is_none() || !resolver.resolved.target.is_host()) {
            return Ok(());
        }
        for destination in to.links.values_mut() {
            *destination = resolver.place(destination)?;
        }
        (to.links).extend(to.file.clone().zip(self.whole.map(|file| file.to_string())));
        for (name, places) in &to.sockets {
            let mut places = places
                .iter()
                .filter_map(|written| resolver.place(written).ok());
            if let Some(socket) = places.find(|socket| Path::new(socket).exists()) {
                resolver.stored_path(&socket, &socket);
                let followed = resolver.resolved.target.follow(&socket);
                resolver.resolved.network.sockets.push(followed);
                to.links.insert(name.clone(), socket);
            }
        }
        let texts = Vec::from_iter(self.texts.iter().map(|(_, text)| text.as_str()));
        let redacted = self.settings.redact(&texts, &resolver.given().passed);
        let text = redacted.expect("each file was read alone").text
            + to.append.as_deref().unwrap_or_default();
        resolver.resolved.settings_copies.push(SettingsCopy {
            from: self.texts.into_iter().map(|(file, _)| file).collect(),
            to,
            text,
        });
        Ok(())
    }
}
