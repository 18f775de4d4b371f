//! `check` and `run` agree on random policies. `SBGEN_TEST_SEED` picks other policies.

use std::{env, fs};

use fastrand::Rng;
use libtest_mimic::Trial;

use crate::harness::{self, trials};
use crate::network::{HTTP_ANSWER, serve};
use crate::support::{Answer, Scratch};

const POLICIES: u64 = 40;
const ACCESSES: usize = 24;
const ROOTS: [&str; 2] = ["project", "data"];
const DIRECTORIES: [&str; 3] = ["a", "ab", "b"];
const FILES: [&str; 3] = ["f", "a.env", "ü"];
const GLOBS: [&str; 8] = [
    "*", "a*", "*.env", "**/*.env", "**/f", "*/f", "**/b", "a*/ü",
];
const HOSTS: [&str; 2] = ["127.0.0.1", "localhost"];

/// Tries each access that its arguments name, and prints `allow` or `deny` for it.
const SCRIPT: &str = r#"
while [ $# -gt 0 ]; do
    case $1 in
        file-read-data) if [ "${2%/}" = "$2" ]; then (: < "$2"); else ls "$2"; fi ;;
        file-write-*) (: >> "$2") ;;
        network-outbound) curl -fsS --noproxy '' "http://${2#tcp:}/" ;;
    esac > /dev/null 2>&1 && echo allow || echo deny
    shift 2
done"#;

pub fn trials() -> Vec<Trial> {
    trials!("agreement": check_and_run_agree_on_random_policies ["curl"])
}

struct Access {
    operation: &'static str,
    target: String,
    /// Landlock has no patterns, so it can refuse to list a directory or make a file where the
    /// profile allows that.
    may_be_narrower: bool,
}

fn check_and_run_agree_on_random_policies() {
    let first = env::var("SBGEN_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let ports = [serve(HTTP_ANSWER).0, serve(HTTP_ANSWER).0];
    let (mut allowed, mut denied) = (0, 0);
    for seed in first..first + POLICIES {
        let mut random = Random {
            rng: Rng::with_seed(seed),
            ports,
        };
        let (scratch, policy) = (tree(), random.policy());
        let file = scratch.write(scratch.home.join("policy.toml"), &policy);
        let sbgen = |verb: &str, rest: &[&str]| {
            let args = [&[verb, "--policy", file.to_str().unwrap()], rest].concat();
            Answer::of(&mut harness::sbgen(&scratch, &args))
        };
        let home = scratch.home.to_str().unwrap();
        let accesses = Vec::from_iter((0..ACCESSES).map(|number| random.access(home, number)));
        let pairs = Vec::from_iter(accesses.iter().map(|one| [one.operation, &one.target]));
        let checked = Vec::from_iter(pairs.iter().map(|pair| sbgen("check", pair)));
        let command = [&["--", "sh", "-c", SCRIPT, "sh"], pairs.as_flattened()].concat();
        let ran = sbgen("run", &command);
        assert_eq!(ran.stdout.lines().count(), ACCESSES, "{policy}\n{ran:?}");

        for ((access, checked), ran) in accesses.iter().zip(checked).zip(ran.stdout.lines()) {
            let is_narrower = access.may_be_narrower && policy.contains("glob") && ran == "deny";
            assert!(
                checked.stdout.starts_with(ran) || is_narrower,
                "seed {seed}: run says {ran}, and check {}{}\n{policy}",
                checked.stdout,
                checked.stderr
            );
            *(if ran == "allow" {
                &mut allowed
            } else {
                &mut denied
            }) += 1;
        }
    }
    assert!(
        allowed > denied / 4 && denied > allowed / 4,
        "{allowed} allowed, {denied} denied"
    );
}

/// Each of the files in each directory, down to two levels below the roots.
fn tree() -> Scratch {
    let scratch = Scratch::new();
    for root in ROOTS {
        for (first, second) in DIRECTORIES.iter().flat_map(|a| DIRECTORIES.map(|b| (a, b))) {
            let deepest = scratch.home.join(root).join(first).join(second);
            fs::create_dir_all(&deepest).unwrap();
            for directory in deepest.ancestors().take(3) {
                FILES
                    .iter()
                    .for_each(|name| fs::write(directory.join(name), "").unwrap());
            }
        }
    }
    scratch
}

struct Random {
    rng: Rng,
    ports: [u16; 2],
}

impl Random {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn list(&mut self, most: usize, item: fn(&mut Random) -> String) -> String {
        Vec::from_iter((0..self.rng.usize(..=most)).map(|_| item(self))).join(", ")
    }

    fn directory(&mut self) -> String {
        let mut path = self.pick(&ROOTS).to_owned();
        for _ in 0..self.rng.usize(..3) {
            path = format!("{path}/{}", self.pick(&DIRECTORIES));
        }
        path
    }

    fn file(&mut self) -> String {
        format!("{}/{}", self.directory(), self.pick(&FILES))
    }

    fn endpoint(&mut self) -> String {
        format!("{}:{}", self.pick(&HOSTS), self.pick(&self.ports.clone()))
    }

    fn entry(&mut self) -> String {
        match self.rng.u8(..5) {
            0 => format!("'~/{}'", self.file()),
            1 | 2 => format!("'~/{}'", self.directory()),
            _ => format!(
                "{{ path = '~/{}', glob = '{}' }}",
                self.directory(),
                self.pick(&GLOBS)
            ),
        }
    }

    fn policy(&mut self) -> String {
        let keys = [("read", 4), ("write", 3), ("deny", 2), ("deny_write", 2)];
        let lists =
            keys.map(|(key, most)| format!("{key} = [{}]\n", self.list(most, Random::entry)));
        let quoted = |random: &mut Random| format!("'{}'", random.endpoint());
        let (allowed, denied) = (self.list(4, quoted), self.list(1, quoted));
        format!(
            "{}[network]\ndomains = [{allowed}]\ndeny_domains = [{denied}]\n",
            lists.concat()
        )
    }

    fn access(&mut self, home: &str, number: usize) -> Access {
        let (operation, target, may_be_narrower) = match self.rng.u8(..8) {
            0 => (
                "network-outbound",
                format!("tcp:{}", self.endpoint()),
                false,
            ),
            1 => (
                "file-read-data",
                format!("{home}/{}/", self.directory()),
                true,
            ),
            2 => (
                "file-write-create",
                format!("{home}/{}/{number}.env", self.directory()),
                true,
            ),
            3 | 4 => ("file-write-data", format!("{home}/{}", self.file()), false),
            _ => ("file-read-data", format!("{home}/{}", self.file()), false),
        };
        Access {
            operation,
            target,
            may_be_narrower,
        }
    }
}
