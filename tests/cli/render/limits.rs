//! Input at and past the limits on a policy's size.

use super::Rendered;
use crate::support::Scratch;

#[test]
fn the_limit_on_size_counts_the_files_that_a_policy_extends() {
    let scratch = Scratch::new();
    let comment = format!("# {}\n", "x".repeat(2 << 20));
    scratch.write("base.toml", &comment);
    scratch.write("p.toml", format!("extends = ['base.toml']\n{comment}"));
    Rendered::for_mac_in(&scratch, &["--policy", "base.toml"]);
    let answer = scratch.sbgen(&["render", "--policy", "p.toml"]);
    answer.assert_error(2, &["at most 4 MiB", "name directories"]);
}

#[test]
fn a_profile_too_large_to_load_is_refused() {
    let scratch = Scratch::new();
    // Each directory above a grant has a line of its own.
    let paths = (0..100).map(|number| format!("/{number}{}", "/abcd".repeat(190)));
    scratch.write("p.toml", format!("read = {:?}", Vec::from_iter(paths)));
    let answer = scratch.sbgen(&["check", "--policy", "p.toml", "file-read-data", "/a"]);
    answer.assert_error(2, &["8 MiB", "name directories"]);
}

#[test]
#[cfg(all(target_os = "linux", not(sbgen_host_is_macos)))]
fn a_glob_at_any_depth_from_the_root_is_not_searched_for() {
    let scratch = Scratch::new();
    let file = scratch.write(scratch.home.join("data/a/b/c.pem"), "");
    let by_name = format!("(subpath {file:?})");
    let render = |glob: &str| {
        scratch.write(
            "p.toml",
            format!("read = [{{ path = '/', glob = '{glob}' }}]"),
        );
        Rendered::for_host(&scratch, &["--policy", "p.toml"])
    };
    let anywhere = render("**/c.pem");
    assert!(
        anywhere
            .warnings
            .contains(": /**/c.pem grants nothing on Linux")
    );
    assert!(!anywhere.text.contains(&by_name));
    for below in ["d*/**/*.pem", "*/a/*/c.pem"] {
        let narrow = render(&format!("{}/{below}", &scratch.home.to_str().unwrap()[1..]));
        assert!(narrow.text.contains(&by_name), "{below}");
        assert_eq!(narrow.warnings, "");
    }
}

#[test]
fn a_match_in_two_writable_grants_counts_once() {
    let scratch = Scratch::new();
    for number in 0..150 {
        scratch.write(format!("{number}/.env"), "");
    }
    scratch.write("p.toml", "deny = [{ path = '.', glob = '*/.env' }]");
    let profile = Rendered::for_host(&scratch, &["--policy", "p.toml", "--write", "~"]);
    assert_eq!(profile.warnings, "");
}

#[test]
fn includes_past_the_limit_are_reported() {
    let scratch = Scratch::new();
    let includes = (0..250).map(|number| format!("Include part{number}\n"));
    scratch.write("../.ssh/config", String::from_iter(includes));
    scratch.write(
        "p.toml",
        "settings = [{ files = ['~/.ssh/config'], syntax = 'ssh', why = 'w' }]",
    );
    let profile = Rendered::for_host(&scratch, &["--policy", "p.toml"]);
    assert!(profile.warnings.contains("more than 200 files"));
}
