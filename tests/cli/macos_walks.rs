//! What tools do on a Mac, step by step, asked of the rendered profile through the evaluator.
//!
//! The steps are a model, drawn from Apple's sources and others' profiles and logs. They catch a
//! rule that is missing or outranked. Only `sbgen measure` on a Mac shows that they are complete.

use sbgen::Os;
use sbgen::internals::denial::Log;
use sbgen::internals::policy::{self, Policy};
use sbgen::internals::sandbox::session::{self, Job};
use sbgen::internals::sbpl::{Action, Profile, Target, Verdict, VnodeType};
use serde::Deserialize;

use crate::launches::Recorder;
use crate::support::Scratch;

const HOME: &str = "/Users/ann";
const WORKSPACE: &str = "/Users/ann/src/app";
const USER_FOLDER: &str = "/var/folders/k3/x9_0d5q10dn4b7w2r1c8vs6h0000gn";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Model {
    /// Each symlink, and where it leads.
    links: Vec<(String, String)>,
    walk: Vec<Walk>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Walk {
    name: String,
    /// The template that it is written in, and any that the walk adds.
    #[serde(default)]
    templates: Vec<String>,
    #[serde(default)]
    needs: Vec<String>,
    #[serde(default)]
    tries: Vec<String>,
    #[serde(default)]
    refused: Vec<String>,
}

impl Model {
    fn load() -> Model {
        #[derive(Deserialize)]
        struct Walks {
            #[serde(default)]
            walk: Vec<Walk>,
        }

        let mut model: Model = toml::from_str(include_str!("macos_walks/walks.toml")).unwrap();
        for template in policy::builtin::TEMPLATES {
            for mut walk in toml::from_str::<Walks>(template.text).unwrap().walk {
                walk.templates.push(template.name.to_owned());
                model.walk.push(walk);
            }
        }
        model
    }

    /// The checks that the kernel makes for `step`, as operations and their targets.
    fn checks(&self, step: &str) -> Vec<(String, String)> {
        let (verb, target) = step.split_once(' ').unwrap_or((step, ""));
        let operations: &[&str] = match verb {
            "stat" | "realpath" => &["file-read-metadata"],
            "read" => &["file-read-metadata", "file-read-data"],
            "write" => &["file-write-data"],
            "create" => &[
                "file-write-create",
                "file-write-data",
                "file-read-data",
                "file-write-unlink",
            ],
            "exec" => &["file-read-metadata", "file-read-data", "process-exec*"],
            _ => return vec![(verb.to_owned(), target.to_owned())],
        };
        let target = target.replace('~', HOME).replace("USER", USER_FOLDER);
        let mut looked_at = Vec::new();
        let path = self.resolve(&target, verb == "realpath", &mut looked_at);
        let on_the_way = looked_at
            .into_iter()
            .map(|path| ("file-read-metadata".to_owned(), path));
        on_the_way
            .chain(operations.iter().map(|op| (op.to_string(), path.clone())))
            .collect()
    }

    /// The kernel checks each symlink that it crosses. `realpath` looks at every directory too.
    fn resolve(&self, path: &str, every_step: bool, looked_at: &mut Vec<String>) -> String {
        let start = if path.starts_with('/') { "" } else { WORKSPACE };
        let mut resolved = start.to_owned();
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            resolved = format!("{resolved}/{name}");
            let link = self.links.iter().find(|(link, _)| *link == resolved);
            if every_step || link.is_some() {
                looked_at.push(resolved.clone());
            }
            if let Some((_, destination)) = link {
                resolved = self.resolve(destination, every_step, looked_at);
            }
        }
        if resolved.is_empty() {
            "/".to_owned()
        } else {
            resolved
        }
    }

    /// Each way in which `profile` does not let `walk` go as it should.
    fn mishaps(&self, walk: &Walk, profile: &Profile) -> Vec<String> {
        let mut mishaps = Vec::new();
        for (steps, may_be_noise) in [(&walk.needs, false), (&walk.tries, true)] {
            for (operation, target) in steps.iter().flat_map(|step| self.checks(step)) {
                let excused = may_be_noise && is_noise(&operation, &target);
                if !excused && verdict(profile, &operation, &target) != Verdict::Allow {
                    mishaps.push(format!("{}: refused {operation} {target}", walk.name));
                }
            }
        }
        for step in &walk.refused {
            let (operation, target) = self.checks(step).pop().unwrap();
            if verdict(profile, &operation, &target) != Verdict::Deny {
                mishaps.push(format!("{}: not refused: {step}", walk.name));
            }
        }
        mishaps
    }
}

fn verdict(profile: &Profile, operation: &str, target: &str) -> Verdict {
    let operation = operation.parse().unwrap();
    let target = Target::parse(operation, target).unwrap();
    // Only rules about `.git` and about symlinks ask for the type, and no step is either.
    profile
        .decide(operation, &target.with_vnode_type(VnodeType::Directory))
        .verdict
}

fn is_noise(operation: &str, target: &str) -> bool {
    let line = format!("Sandbox: tool(1) deny(1) {operation} {target}");
    Log::new(line.as_bytes())
        .next()
        .unwrap()
        .unwrap()
        .noise()
        .is_some()
}

fn rendered(templates: &[String]) -> Profile {
    let mut args = vec!["render", "--home", HOME, "--workspace", WORKSPACE];
    args.extend(templates.iter().flat_map(|name| ["--template", name]));
    let answer = Scratch::new().sbgen(&args);
    Profile::parse(&answer.stdout).unwrap_or_else(|error| panic!("{error}: {answer:?}"))
}

#[test]
fn each_tool_gets_what_it_needs_and_no_more() {
    let model = Model::load();
    let mishaps = |walk: &Walk| model.mishaps(walk, &rendered(&walk.templates));
    let mishaps: Vec<_> = model.walk.iter().flat_map(mishaps).collect();
    assert!(mishaps.is_empty(), "{}", mishaps.join("\n"));
}

#[test]
fn no_template_undoes_the_baseline() {
    let model = Model::load();
    for template in policy::builtin::TEMPLATES {
        let profile = rendered(&[template.name.to_owned()]);
        let opened: &[&str] = match template.name {
            "clipboard" => &["ways out: not refused: mach-lookup com.apple.pasteboard.1"],
            _ => &[],
        };
        let walks = model.walk.iter().filter(|walk| walk.templates.is_empty());
        let mishaps = Vec::from_iter(walks.flat_map(|walk| model.mishaps(walk, &profile)));
        assert_eq!(mishaps, opened, "{}", template.name);
    }
}

#[test]
fn only_a_terminal_made_inside_can_be_opened() {
    let profile = rendered(&[]);
    for operation in ["file-read-data", "file-write-data"] {
        let decision = profile.decide(operation.parse().unwrap(), &Target::path("/dev/ttys004"));
        assert_eq!(decision.verdict, Verdict::Unknown);
        assert!(decision.depends_on().unwrap().contains("extension"));
    }
}

#[test]
fn a_launch_has_temporary_files_and_sockets_and_tags_every_deny() {
    let scratch = Scratch::new();
    let target = policy::Target::new(Os::Macos, &scratch.home, &scratch.workspace).unwrap();
    let recorder = Recorder::default();
    let job = Job {
        needs_private_dir: true,
        ..Job::new(["/bin/sh"])
    };
    session::run(&recorder, &Policy::default(), &target, job).unwrap_err();
    let launch = recorder.0.into_inner().unwrap().unwrap();
    let profile = Profile::parse(&launch.profile).unwrap();
    let variable = |name: &str| launch.env[std::ffi::OsStr::new(name)].to_str().unwrap();

    let socket = format!("{}/tsx-501/12345.pipe", variable("TMPDIR"));
    assert!(socket.len() < 104, "{socket}");
    for operation in [
        "file-write-create",
        "network-bind",
        "network-inbound",
        "network-outbound",
    ] {
        assert_eq!(
            verdict(&profile, operation, &socket),
            Verdict::Allow,
            "{operation}"
        );
    }
    for name in ["TMPPREFIX", "xcrun_db"] {
        let file = format!("{}-Ab3dEf", variable(name));
        assert_eq!(
            verdict(&profile, "file-write-create", &file),
            Verdict::Allow,
            "{name}"
        );
    }
    let saved_profile = format!(
        "{}/profile.sb",
        launch.private_dir.as_ref().unwrap().display()
    );
    assert_eq!(
        verdict(&profile, "file-write-data", &saved_profile),
        Verdict::Deny
    );

    let denies = profile
        .rules()
        .iter()
        .filter(|rule| rule.action() == Action::Deny);
    for rule in denies {
        assert_eq!(rule.message(), Some(&*launch.tag), "{rule}");
    }
}
