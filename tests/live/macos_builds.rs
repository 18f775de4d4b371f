//! What real macOS programs name, against what their templates allow. `.ci/macos-builds` fetches them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use libtest_mimic::Trial;
use object::Endianness;
use object::read::macho::MachOFile64;
use object::read::{Object, ObjectSection};
use regex::bytes::Regex;
use sbgen::internals::Libraries;
use sbgen::internals::sbpl::{Profile, Target, Verdict, VnodeType};

use crate::harness::trial;
use crate::support::Scratch;

/// Names a folder of programs, each under its template's name.
const FOLDER: &str = "SBGEN_TEST_MACOS_BUILDS";

pub fn trials() -> Vec<Trial> {
    let name = "macos_builds::what_they_name_is_allowed_or_closed_with_a_reason";
    vec![trial(name, &[], check).with_ignored_flag(env::var_os(FOLDER).is_none())]
}

fn check() {
    let reasons: BTreeMap<String, String> =
        toml::from_str(include_str!("macos_builds.toml")).unwrap();
    let mut denied = BTreeMap::<String, Vec<String>>::new();
    for file in fs::read_dir(env::var_os(FOLDER).unwrap()).unwrap() {
        let file = file.unwrap();
        let template = file.file_name().into_string().unwrap();
        let render = [
            "render",
            "--home=/Users/me",
            "--workspace=/Users/me/app",
            "--template",
            &template,
        ];
        let profile = Profile::parse(&Scratch::new().sbgen(&render).stdout).unwrap();
        let libraries = Libraries::of(&file.path()).unwrap().needed;
        let sysctls = sysctls(&file.path());
        assert!(!libraries.is_empty() && !sysctls.is_empty(), "{template}");
        let reads = libraries.into_iter().map(|path| ("file-read-data", path));
        for (operation, name) in reads.chain(sysctls.into_iter().map(|name| ("sysctl-read", name)))
        {
            let operation = operation.parse().unwrap();
            let target = Target::parse(operation, &name)
                .unwrap()
                .with_vnode_type(VnodeType::RegularFile);
            if profile.decide(operation, &target).verdict != Verdict::Allow {
                denied
                    .entry(name.clone())
                    .or_default()
                    .push(template.clone());
            }
        }
    }
    assert!(
        denied.keys().eq(reasons.keys()),
        "macos_builds.toml must list exactly these: {denied:?}"
    );
}

/// The C strings among a program's constants that look like a sysctl's name. Shorter ones that start
/// with `vm.` are the names of source files and scripts.
fn sysctls(file: &Path) -> BTreeSet<String> {
    let name =
        Regex::new(r"(?-u)((?:kern|hw|machdep|sysctl)\.[a-z][\w.]*|vm\.[a-z_]{7,})\x00").unwrap();
    let bytes = fs::read(file).unwrap();
    let program = MachOFile64::<Endianness>::parse(&*bytes).unwrap();
    let constants = program
        .sections()
        .filter(|section| matches!(section.name(), Ok("__cstring" | "__const")));
    let found = constants.flat_map(|section| name.captures_iter(section.data().unwrap()));
    found
        .map(|one| String::from_utf8_lossy(&one[1]).into_owned())
        .collect()
}
