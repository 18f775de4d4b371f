//! Fetching the secrets of a launch, and giving its command placeholders.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use super::SOCKET;
use super::host::{PrivateDir, unwritable_search_path};
use crate::policy::secret::{Secret, SocketSettings, Source, git_prefixes};
use crate::policy::{
    AbsPath, Access, Deny, EnvValue, Environment, Origin, Region, Resolved, children,
};
use crate::sandbox::proxy::{ActiveRoute, Proxy, mount};
use crate::sandbox::{LaunchError, PRIVATE_PREFIX};
use crate::text::{read_file, read_regular_file};

/// Claude Code asks about each key whose last 20 characters it has not seen.
const PLACEHOLDER_END: &str = "_sbgen_placeholder_only";
/// A shorter value would be found in unrelated text.
const MIN_SEARCHED: usize = 8;
const MAX_SEARCHED_BYTES: u64 = 1 << 20;
/// Written at the top of a workspace, by convention.
const DOTENV: &str = ".env";

/// The output of each source command. One may prompt the user, so it runs once in this process
/// however many launches `why`, `learn` and `ask` make.
static OUTPUTS: Mutex<BTreeMap<Vec<String>, String>> = Mutex::new(BTreeMap::new());

/// No `Debug`, so that no value can be printed.
#[derive(Default)]
pub struct Secrets {
    /// Each real value and its placeholder, in the order of the policy's secrets.
    values: Vec<(String, String)>,
    /// Each route's base URL and its upstream's path, by its variable.
    base_urls: BTreeMap<String, (String, String)>,
    /// Holds the socket, and the settings that name it.
    pub directory: Option<PrivateDir>,
}

impl Secrets {
    pub fn fetch(resolved: &Resolved) -> Result<Secrets, LaunchError> {
        let mut secrets = Secrets::default();
        for secret in &resolved.secrets {
            let action = format!("get the secret {}", secret.name);
            let value = fetch(secret, resolved).map_err(LaunchError::setup(&action))?;
            let mut random = [0; 32];
            getrandom::fill(&mut random)
                .map_err(|error| io::Error::other(error.to_string()))
                .map_err(LaunchError::setup(&action))?;
            let placeholder = format!(
                "{}{}{PLACEHOLDER_END}",
                secret.routes[0].0.prefix,
                &crate::state::digest(&random)[..40]
            );
            secrets.values.push((value, placeholder));
        }
        Ok(secrets)
    }

    pub fn routes(&self, resolved: &Resolved) -> Result<Vec<ActiveRoute>, LaunchError> {
        let mut routes = Vec::new();
        for (secret, (value, placeholder)) in resolved.secrets.iter().zip(&self.values) {
            let unfit = || {
                LaunchError::setup(&format!("use the secret {}", secret.name))(io::Error::other(
                    "its value is not one line of text",
                ))
            };
            for route in &secret.routes {
                routes.push(ActiveRoute::new(secret, route, placeholder, value).ok_or_else(unfit)?);
            }
        }
        Ok(routes)
    }

    /// The values that are long enough to look for, each with its placeholder.
    pub fn searched(&self) -> Vec<(String, String)> {
        self.values
            .iter()
            .filter(|(value, _)| value.len() >= MIN_SEARCHED)
            .cloned()
            .collect()
    }

    /// Takes the secrets out of `env`, and points the clients at their routes.
    pub fn point_clients(
        &mut self,
        resolved: &Resolved,
        proxy: &Proxy,
        env: &mut Environment,
    ) -> io::Result<()> {
        let own = format!("http://127.0.0.1:{}", proxy.port());
        for (value, placeholder) in self.searched() {
            for text in env
                .values_mut()
                .filter(|text| text.to_string_lossy().contains(&value))
            {
                *text = text.to_string_lossy().replace(&value, &placeholder).into();
            }
        }
        for secret in &resolved.secrets {
            if let Source::Variable(source) = &secret.source {
                env.remove(OsStr::new(source));
            }
        }
        for (secret, (_, placeholder)) in resolved.secrets.iter().zip(self.values.clone()) {
            for (route, upstream) in &secret.routes {
                for name in [&secret.name].into_iter().chain(&route.aliases) {
                    env.insert(name.into(), placeholder.as_str().into());
                }
                for (name, value) in &route.set {
                    env.entry(name.into()).or_insert(value.into());
                }
                if let Some(variable) = &route.base_url {
                    let url = format!("{own}{}", mount(variable));
                    env.insert(variable.into(), url.as_str().into());
                    self.base_urls
                        .insert(variable.clone(), (url, upstream.path().to_owned()));
                } else if let Some(settings) = &route.socket {
                    self.point_at_socket(settings, resolved, proxy, env)?;
                } else {
                    point_git(
                        secret,
                        &route.host(),
                        &format!("{}: Bearer {placeholder}", route.header),
                        &own,
                        env,
                    );
                }
            }
        }
        Ok(())
    }

    /// `name` is a route's variable. A path after it is added, unless the upstream ends with that.
    pub fn base_url(&self, name: &str) -> Option<String> {
        let (variable, path) = name.split_at(name.find('/').unwrap_or(name.len()));
        let (url, upstream) = self.base_urls.get(variable)?;
        Some(match upstream.trim_end_matches('/').ends_with(path) {
            true => url.clone(),
            false => format!("{url}{path}"),
        })
    }

    pub fn socket(&self) -> Option<AbsPath> {
        Some(self.directory.as_ref()?.path.join(SOCKET))
    }

    fn point_at_socket(
        &mut self,
        settings: &SocketSettings,
        resolved: &Resolved,
        proxy: &Proxy,
        env: &mut Environment,
    ) -> io::Result<()> {
        if self.directory.is_none() {
            let directory = PrivateDir::new(PRIVATE_PREFIX).map_err(io::Error::other)?;
            proxy.serve_socket(directory.path.join(SOCKET).as_path())?;
            self.directory = Some(directory);
        }
        let socket = self.socket().expect("it was just made");
        let named = AbsPath::from_text(&resolved.target.place(&settings.from).unwrap_or_default());
        let from = resolved.target.follow(named.as_str()).path;
        // Only what the command may read anyway.
        let is_open = resolved.granted(Access::Read).holds(&from)
            && !resolved
                .denies
                .iter()
                .any(|deny| deny.hides && deny.region.holds(&from));
        let own = is_open
            .then(|| read_regular_file(from.as_path()))
            .flatten()
            .unwrap_or_default();
        let text = settings
            .prepend
            .replace("{socket}", &serde_json::json!(socket.as_str()).to_string())
            + &with_placeholders(&own, &self.searched());
        let directory = socket
            .join("..")
            .join(&crate::state::digest(settings.variable.as_bytes())[..8]);
        crate::state::replace(&directory.join(named.name()), text.as_bytes())?;
        env.insert(settings.variable.as_str().into(), directory.as_str().into());
        Ok(())
    }

    /// A deny for each granted settings file, and each `.env` file, that holds a secret.
    pub fn denies_of_copies(&self, resolved: &Resolved) -> Vec<Deny> {
        let searched = self.searched();
        if searched.is_empty() {
            return Vec::new();
        }
        let granted = resolved
            .grants
            .iter()
            .filter(|grant| grant.access > Access::Metadata && grant.origin != Origin::Baseline);
        let in_homes = resolved
            .homes
            .iter()
            .flat_map(|home| children(&home.outside))
            .map(|(path, _)| path);
        let dotenv = children(&resolved.target.real_workspace())
            .into_iter()
            .filter(|(path, _)| path.name().starts_with(DOTENV));
        let named = granted
            .map(|grant| grant.region.path.clone())
            .chain(in_homes)
            .chain(dotenv.map(|(path, _)| path));
        let files = std::collections::BTreeSet::from_iter(
            named.filter_map(|path| AbsPath::real(path.as_path())),
        );
        let holds_secret = |file: &AbsPath| {
            let is_small = file
                .as_path()
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() <= MAX_SEARCHED_BYTES);
            let bytes = is_small
                .then(|| std::fs::read(file).ok())
                .flatten()
                .unwrap_or_default();
            searched
                .iter()
                .any(|(value, _)| memchr::memmem::find(&bytes, value.as_bytes()).is_some())
        };
        let is_closed = |file: &AbsPath| {
            resolved.denies.iter().any(|deny| {
                deny.hides && deny.origin != Origin::Credential && deny.region.holds(file)
            })
        };
        let deny = |file| Deny {
            hides: true,
            ..Deny::new(
                Region::subpath(file),
                Origin::Launch,
                "a copy of a secret that stays outside",
            )
        };
        files
            .into_iter()
            .filter(|file| holds_secret(file) && !is_closed(file))
            .map(deny)
            .collect()
    }
}

/// `secrets` are as [`Secrets::searched`] gives them.
pub fn with_placeholders(text: &str, secrets: &[(String, String)]) -> String {
    (secrets.iter()).fold(text.to_owned(), |text, (value, placeholder)| {
        text.replace(value, placeholder)
    })
}

/// No error holds any part of the value.
fn fetch(secret: &Secret, resolved: &Resolved) -> io::Result<String> {
    let name = &secret.name;
    let text = match &secret.source {
        Source::Variable(variable) => match (
            resolved.set_env.get(variable),
            resolved.target.variable(variable),
        ) {
            (Some(EnvValue::Exact(_)), _) => {
                return Err(io::Error::other(format!(
                    "a value in --env shows in the list of processes; export {variable} instead"
                )));
            }
            (_, Some(value)) => value.to_owned(),
            _ => {
                return Err(io::Error::other(format!(
                    "{variable} is not set; export it, or name a source as in --secret {name}=file:PATH"
                )));
            }
        },
        Source::File(path) => read_file(path.as_ref()).map_err(io::Error::other)?,
        Source::Command(words) => {
            let mut outputs = OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner);
            if !outputs.contains_key(words) {
                outputs.insert(words.clone(), run(words, resolved)?);
            }
            outputs[words].clone()
        }
    };
    match text.trim() {
        "" => Err(io::Error::other("its source gave nothing")),
        value if value.contains(char::is_control) => {
            Err(io::Error::other("its source gave more than one line"))
        }
        value => Ok(value.to_owned()),
    }
}

/// In the home directory, and with no folder on `PATH` that the sandbox can write, so that nothing
/// of the workspace's runs.
fn run(words: &[String], resolved: &Resolved) -> io::Result<String> {
    let target = &resolved.target;
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(&target.home)
        .env_clear()
        .envs(&target.env)
        .env("PATH", unwritable_search_path(resolved));
    let output = command
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()?;
    match output.status.success() {
        true => String::from_utf8(output.stdout)
            .map_err(|_| io::Error::other("its command printed no text")),
        false => Err(io::Error::other(format!(
            "{} ended with {}",
            words[0], output.status
        ))),
    }
}

/// git speaks plain HTTP to the proxy, under the host's own name, so that gh still knows the remote.
fn point_git(secret: &Secret, host: &str, header: &str, proxy: &str, env: &mut Environment) {
    let plain = format!("http://{host}/");
    let mut settings = vec![
        (format!("http.{plain}.extraHeader"), header.to_owned()),
        (format!("http.{plain}.proxy"), proxy.to_owned()),
    ];
    for repository in &secret.repositories {
        let key = format!("url.{plain}{repository}.insteadOf");
        settings.extend(git_prefixes(host).map(|prefix| (key.clone(), prefix + repository)));
    }
    let all = env.entry("GIT_CONFIG_PARAMETERS".into()).or_default();
    for (key, value) in settings {
        all.push(OsString::from(format!(
            "{}'{key}={value}'",
            if all.is_empty() { "" } else { " " }
        )));
    }
}
