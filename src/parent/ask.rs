//! One command in a second sandbox, with grants that the user has agreed to. A Seatbelt profile
//! cannot change, so the first sandbox never gains anything.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::ParentState;
use super::history::Asked;
use super::inbox::{Answer, Question};
use super::protocol::{self, Grants, Reply};
use crate::enforced::Enforced;
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{AbsPath, Access, Entry, Origin, Policy, Resolved, is_path};
use crate::sandbox::session::{self, Job, Session};
use crate::sandbox::{self, Control, Exit, Io};

const WAIT_LIMIT: Duration = Duration::from_secs(600);
/// The user must be able to read all of a request on one screen.
const MAX_COMMAND_CHARS: usize = 2000;
const MAX_LINES: usize = 40;

/// `text` as one word, in ASCII, so that no two texts look alike.
pub fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./~:=@+,".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!(
            "\"{}\"",
            text.escape_default().to_string().replace("\\'", "'")
        ),
    }
}

impl ParentState {
    pub fn ask(
        &self,
        socket: &Arc<UnixStream>,
        grants: Grants,
        command: Vec<String>,
        cwd: String,
        streams: Vec<OwnedFd>,
    ) -> Result<Reply> {
        let streams = <[OwnedFd; 3]>::try_from(streams)
            .ok()
            .context("the request lacks its three streams")?;
        // A variable would be expanded with the parent's environment, which has the user's secrets.
        let lifted = grants.unprotect.iter().filter(|name| is_path(name));
        let paths = [&grants.read, &grants.write, &grants.sockets]
            .into_iter()
            .flatten()
            .chain(lifted);
        ensure!(
            paths.into_iter().all(|path| path.starts_with(['/', '~'])),
            "each path must be absolute"
        );
        let base = self.current_policy();
        let policy = with_grants(base.clone(), grants);
        let cwd = AbsPath::real(cwd.as_ref()).context("the working directory does not exist")?;
        let program = command.first().context("the request has no command")?;
        // A relative path means the asker's directory, and not this process's.
        let program = if program.contains('/') {
            cwd.as_path().join(program).display().to_string()
        } else {
            program.clone()
        };
        let shown = session::preview(&policy, &self.target, Some(&program.clone().into()))?;
        let before = session::preview(&base, &self.target, None)?;
        let question = Question {
            command: Vec::from_iter(command.iter().map(|word| quoted(word))).join(" "),
            folder: quoted(cwd.as_str()),
            opens: opened(before.policy(), shown.policy()),
            ..Question::default()
        };
        ensure!(
            !question.opens.is_empty(),
            "these flags open nothing that this sandbox lacks; `sbgen why` may tell what is needed"
        );
        ensure!(
            question.command.len() + question.folder.len() <= MAX_COMMAND_CHARS
                && question.opens.len() <= MAX_LINES,
            "this request is too long for the user to read on one screen; ask for at most {MAX_LINES} grants, with a command of at most {MAX_COMMAND_CHARS} characters"
        );
        self.approve(socket, question, &program)?;

        let (started, _status) = mpsc::channel();
        let job = Job {
            cwd: Some(cwd.as_path().to_owned()),
            requires_cwd: true,
            io: Io::Capture,
            strict: self.strict,
            control: Some(Control {
                streams: streams.map(Some),
                kill: Some(socket.clone()),
                started,
            }),
            ..Job::new([&program].into_iter().chain(&command[1..]))
        };
        let session = Session::prepare(&policy, &self.target, job)?;
        ensure!(
            is_as_shown(session.enforced(), &shown),
            "a path leads elsewhere than when the user agreed; ask again"
        );
        let run = session.launch(sandbox::host_backend().as_ref())?;
        let failures = run.failures.iter().map(ToString::to_string);
        let warnings = run
            .changes
            .iter()
            .map(ToString::to_string)
            .chain(failures)
            .collect();
        Ok(match run.outcome.exit {
            Exit::Code(status) => Reply::Ended {
                status,
                signal: None,
                warnings,
            },
            Exit::Signal(signal) => Reply::Ended {
                status: 0,
                signal: Some(signal),
                warnings,
            },
            Exit::TimedOut => Reply::Refused("the command ran out of time".to_owned()),
        })
    }

    fn approve(&self, socket: &UnixStream, question: Question, program: &str) -> Result<()> {
        let opens = question.opens.clone();
        let pending = self.inbox.submit(question)?;
        let number = pending.number;
        protocol::answer(socket, &Reply::Waiting(number));
        // The socket becomes readable only if the asker gets a signal or exits.
        let is_silent = || {
            poll(
                &mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)],
                PollTimeout::ZERO,
            )
            .is_ok_and(|ready| ready == 0)
        };
        let answer = pending.wait(Instant::now() + WAIT_LIMIT, is_silent);
        let program = Some(quoted(program.rsplit('/').next().unwrap_or_default()));
        self.entry().add_request(Asked {
            number,
            program,
            opens,
            answer,
        });
        let _ = self.save_entry();
        match answer {
            Answer::Allowed => Ok(()),
            Answer::Refused => bail!("the user refused"),
            Answer::Expired => bail!("the request ended without an answer"),
        }
    }
}

fn with_grants(mut policy: Policy, grants: Grants) -> Policy {
    let flags = &mut policy.flags;
    flags.extends.extend(grants.templates);
    flags.read.extend(grants.read.into_iter().map(Entry::new));
    flags.write.extend(grants.write.into_iter().map(Entry::new));
    flags.unprotect.extend(grants.unprotect);
    flags.env.pass.extend(grants.variables);
    flags.network.domains.extend(grants.domains);
    flags.network.listen.extend(grants.listen);
    flags.network.connect.extend(grants.connect);
    flags.network.sockets.extend(grants.sockets);
    policy
}

/// All that `after` has and `before` has not, a line each.
fn opened(before: &Resolved, after: &Resolved) -> Vec<String> {
    fn new<'a, T: PartialEq + 'a>(
        old: impl IntoIterator<Item = &'a T> + Copy,
        all: impl IntoIterator<Item = &'a T>,
    ) -> impl Iterator<Item = &'a T> {
        all.into_iter()
            .filter(move |one| !old.into_iter().any(|other| other == *one))
    }
    let home = after.target.real_home();
    let is_in_use = |origin: &Origin| matches!(origin, Origin::Template(name) if before.templates.contains(name));
    let templates = new(&before.templates, &after.templates)
        .map(|name| format!("use the template {name}, which `sbgen templates {name}` prints"));
    // A new template's line stands for its grants, unless one opens credentials.
    let grants = new(&before.grants, &after.grants).filter(|grant| {
        let is_listed = matches!(grant.origin, Origin::Template(_)) && !is_in_use(&grant.origin);
        grant.access > Access::Metadata && (grant.names_credential || !is_listed)
    });
    let grants = grants.map(|grant| {
        let (path, writes) = (&grant.region.path, grant.access == Access::Write);
        let secret = match grant.names_credential {
            true => Some("it holds credentials"),
            false => (path.contains(&home)).then_some("that is all of your home directory"),
        };
        let escape = CATALOGUE.write_escape(&path.with_tilde(Some(&home)));
        let dangers = secret.into_iter().chain(escape.filter(|_| writes));
        let dangers = String::from_iter(dangers.map(|danger| format!(" (DANGER: {danger})")));
        let verb = if writes { "write" } else { "read" };
        format!("{verb} {}{dangers}", quoted(&grant.region.to_string()))
    });
    let lifted = new(&after.denies, &before.denies).filter_map(|deny| match deny.origin {
        Origin::Protected(group) => Some((group, deny)),
        _ => None,
    });
    let mut by_group = std::collections::BTreeMap::<_, Vec<_>>::new();
    lifted.for_each(|(group, deny)| by_group.entry(group).or_default().push(deny));
    let lifted = by_group
        .into_iter()
        .map(|(group, denies)| match denies[..] {
            [one] => format!(
                "write in the protected {} (DANGER: {})",
                quoted(&one.region.to_string()),
                one.why
            ),
            _ => format!(
                "write protected paths of the group {group} (DANGER: {})",
                denies[0].why
            ),
        });
    let (old, all) = (&before.network, &after.network);
    let mut lines = Vec::from_iter(templates.chain(grants).chain(lifted));
    lines.extend(new(&old.domains, &all.domains).map(|host| format!("connect to {host}")));
    lines
        .extend(new(&old.connect, &all.connect).map(|port| format!("connect to localhost:{port}")));
    lines.extend(new(&old.listen, &all.listen).map(|port| format!("listen on localhost:{port}")));
    lines.extend(new(&old.sockets, &all.sockets).map(|socket| {
        format!(
            "connect to sockets at {} (DANGER: it gets all that their servers can do)",
            quoted(socket.path.as_str())
        )
    }));
    lines.extend(
        new(&before.pass_env, &after.pass_env)
            .map(|name| format!("get the variable {}", quoted(name))),
    );
    lines.dedup();
    lines
}

/// The first sandbox goes on running, and can replace a directory with a symlink meanwhile.
fn is_as_shown(launched: &Enforced, shown: &Enforced) -> bool {
    let (launched, shown) = (launched.policy(), shown.policy());
    let mut grants = launched
        .grants
        .iter()
        .filter(|grant| grant.origin != Origin::Launch && grant.access > Access::Metadata);
    grants.all(|grant| {
        shown.grants.iter().any(|one| match one.by_entry {
            // Its directory may have got another entry since.
            true => {
                (&one.origin, &one.entry) == (&grant.origin, &grant.entry)
                    && grant.access == Access::Read
                    && one.region.holds(&grant.region.path)
            }
            false => one.region == grant.region && one.access >= grant.access,
        })
    }) && launched.network.sockets.starts_with(&shown.network.sockets)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::path::Path;

    use super::*;
    use crate::Os;
    use crate::policy::Target;

    /// Whether an approval of `--read link` still holds after `change` was made in the home directory.
    fn approval_holds_after(change: impl Fn(&Path)) -> bool {
        let home = tempfile::tempdir().unwrap();
        let (home, workspace) = (home.path(), home.path().join("app"));
        for directory in [".pi/agent/prompts/own", "app", "notes"] {
            fs::create_dir_all(home.join(directory)).unwrap();
        }
        symlink(home.join("notes"), workspace.join("link")).unwrap();
        let target = Target::with_env(Os::HOST, home, &workspace, Default::default()).unwrap();
        let mut policy = Policy::from_templates(&["pi".to_owned()]);
        let link = workspace.join("link").display().to_string();
        policy.flags.read.push(Entry::new(link));
        let shown = Enforced::new(&policy, &target).unwrap();

        change(home);

        is_as_shown(&Enforced::new(&policy, &target).unwrap(), &shown)
    }

    #[test]
    fn a_new_file_in_an_agents_home_does_not_undo_an_approval() {
        assert!(approval_holds_after(|home| {
            fs::write(home.join(".pi/agent/new"), "").unwrap();
        }));
    }

    #[test]
    fn a_link_that_now_leads_into_an_agents_home_undoes_an_approval() {
        assert!(!approval_holds_after(|home| {
            let link = home.join("app/link");
            fs::remove_file(&link).unwrap();
            symlink(home.join(".pi/agent/prompts/own"), link).unwrap();
        }));
    }

    #[test]
    fn no_two_texts_look_alike() {
        let shown = [
            "a b", "a\nb", "a\\nb", "\u{430}", "\x1b[2K", "it's \"", "", "/a-b",
        ]
        .map(quoted);
        assert_eq!(
            shown,
            [
                r#""a b""#,
                r#""a\nb""#,
                r#""a\\nb""#,
                r#""\u{430}""#,
                r#""\u{1b}[2K""#,
                r#""it's \"""#,
                r#""""#,
                "/a-b"
            ]
        );
    }
}
