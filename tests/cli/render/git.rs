//! Git directories, laid out by hand as git lays them out, in the profile for a Mac.

use sbgen::Os;

use super::Rendered;
use crate::support::Scratch;

/// Paths in the scratch home, as a Mac would spell them.
fn on_mac(scratch: &Scratch, paths: &[&str]) -> Vec<String> {
    let home = scratch.home.display().to_string();
    let private = if ["/tmp/", "/var/"].iter().any(|link| home.starts_with(link)) {
        "/private"
    } else {
        ""
    };
    paths
        .iter()
        .map(|path| format!("{private}{home}/{path}"))
        .collect()
}

fn rendered(scratch: &Scratch, flags: &[&str]) -> Rendered {
    Rendered::of(scratch.sbgen(&[&["render"], flags].concat()), Os::Macos)
}

fn git_dir(scratch: &Scratch, path: &str, config: &str) {
    for (name, text) in [
        ("HEAD", "ref: refs/heads/main"),
        ("objects/a", ""),
        ("refs/a", ""),
        ("config", config),
    ] {
        scratch.write(scratch.home.join(path).join(name), text);
    }
}

/// A worktree at `top` of the repository `main`.
fn worktree(scratch: &Scratch, main: &str, name: &str, top: &str) {
    let (admin, pointer) = (
        scratch.home.join(main).join(".git/worktrees").join(name),
        scratch.home.join(top).join(".git"),
    );
    scratch.write(admin.join("commondir"), "../..\n");
    scratch.write(admin.join("gitdir"), format!("{}\n", pointer.display()));
    scratch.write(pointer, format!("gitdir: {}\n", admin.display()));
}

#[test]
fn a_linked_worktree_writes_its_repository_but_not_what_runs_later() {
    let scratch = Scratch::new();
    git_dir(&scratch, "main/.git", "");
    worktree(&scratch, "main", "w", "project");
    let profile = rendered(&scratch, &[]);
    profile.allows(
        "file-write-create",
        &on_mac(
            &scratch,
            &[
                "main/.git/objects/ab/c",
                "main/.git/worktrees/w/index.lock",
                "main/.git/packed-refs",
            ],
        ),
    );
    let protected = [
        "project/.git",
        "main/.git/config",
        "main/.git/hooks/a",
        "main/.git/worktrees/w/commondir",
        "main/.git/worktrees/other/config.worktree",
    ];
    profile.denies("file-write-data", &on_mac(&scratch, &protected));
    profile.denies("file-read-data", &on_mac(&scratch, &["main/source.rs"]));
}

#[test]
fn a_submodule_writes_its_own_git_directory_only() {
    let scratch = Scratch::new();
    git_dir(
        &scratch,
        ".git/modules/lib",
        "[core]\n\tworktree = ../../../project\n",
    );
    scratch.write(".git", "gitdir: ../.git/modules/lib\r\n");
    let profile = rendered(&scratch, &[]);
    profile.allows(
        "file-write-create",
        &on_mac(&scratch, &[".git/modules/lib/index.lock"]),
    );
    profile.denies(
        "file-write-create",
        &on_mac(&scratch, &[".git/modules/lib/hooks/a", ".git/index.lock"]),
    );
}

#[test]
fn a_pointer_file_wins_nothing_that_does_not_point_back() {
    for destination in ["Documents", "other/.git", "other/.git/worktrees/w"] {
        let scratch = Scratch::new();
        scratch.write("../Documents/diary", "decoy");
        git_dir(&scratch, "other/.git", "");
        worktree(&scratch, "other", "w", "elsewhere");
        scratch.write(".git", format!("gitdir: ../{destination}\n"));
        let profile = rendered(&scratch, &[]);
        profile.denies(
            "file-read-data",
            &on_mac(&scratch, &[&format!("{destination}/a"), "other/.git/HEAD"]),
        );
        assert!(
            profile.warnings.contains("does not point back"),
            "{destination}"
        );
    }
}

#[test]
fn each_of_many_worktrees_adds_only_a_few_lines() {
    let scratch = Scratch::new();
    git_dir(&scratch, "project/.git", "");
    let mut halfway = 0;
    for number in 0..200 {
        if number == 100 {
            halfway = rendered(&scratch, &[]).text.lines().count();
        }
        worktree(
            &scratch,
            "project",
            &format!("w{number}"),
            &format!("project/trees/w{number}"),
        );
    }
    let profile = rendered(&scratch, &[]);
    assert!(profile.text.lines().count() <= halfway + 100 * 8);
    let at_a_top = [
        "project/trees/w0/.envrc",
        "project/trees/w99/.claude/hooks/a",
    ];
    profile.denies("file-write-data", &on_mac(&scratch, &at_a_top));
    let ordinary = ["project/trees/w99/a/.envrc", "project/trees/new/.envrc"];
    profile.allows("file-write-data", &on_mac(&scratch, &ordinary));
    let pointers = on_mac(
        &scratch,
        &[
            "project/trees/w7/.git",
            "project/.git/worktrees/w7/commondir",
        ],
    );
    profile.denies("file-write-data", &pointers);
    rendered(&scratch, &["--template", "git-worktrees"]).allows("file-write-data", &pointers);
}

#[test]
fn every_real_git_directory_is_protected() {
    let scratch = Scratch::new();
    git_dir(
        &scratch,
        "project/.git",
        "[core]\nhooksPath = tools/hooks\n[include]\npath = ../team.gitconfig\n",
    );
    for path in [
        "project/.git/modules/libs/a",
        "project/vendor/b/.git",
        "sibling/.git",
        "remote.git",
    ] {
        git_dir(&scratch, path, "");
    }
    let profile = rendered(
        &scratch,
        &["--write", "../sibling", "--write", "../remote.git"],
    );
    let protected = [
        "project/tools/hooks/a",
        "project/team.gitconfig",
        "project/.git/modules/libs/a/config",
        "project/vendor/b/.git/config",
        "sibling/.git/config",
        "sibling/.mcp.json",
        "remote.git/hooks/update",
    ];
    profile.denies("file-write-data", &on_mac(&scratch, &protected));
    let ordinary = [
        "project/.git/modules/libs/a/refs/heads/hooks",
        "sibling/.git/index",
        "remote.git/HEAD",
    ];
    profile.allows("file-write-data", &on_mac(&scratch, &ordinary));
}

#[test]
fn a_template_can_let_worktrees_be_added_in_one_place() {
    let scratch = Scratch::new();
    git_dir(&scratch, "project/.git", "");
    worktree(&scratch, "project", "old", "project/.claude/worktrees/old");
    let profile = rendered(&scratch, &["--template", "claude-code"]);
    let pointers = |name: &str| {
        let checkout = format!("project/.claude/worktrees/{name}/.git");
        on_mac(
            &scratch,
            &[
                &checkout,
                &format!("project/.git/worktrees/{name}/commondir"),
            ],
        )
    };
    profile.allows("file-write-create", &pointers("new"));
    profile.denies("file-write-data", &pointers("old"));
    scratch.write("p.toml", "format = 2\nworktrees = ['../trees']");
    let refused = scratch.sbgen(&["render", "--policy", "p.toml"]);
    refused.assert_error(2, &["below the workspace"]);
}

#[test]
fn what_cannot_be_read_or_named_is_announced() {
    let scratch = Scratch::new();
    git_dir(&scratch, "project/.git", "[core]\nhooksPath = .\n");
    git_dir(&scratch, "project/a/.git", "[core");
    git_dir(
        &scratch,
        "project/b/.git",
        "[core]\nhooksPath = ~no-such-user/hooks\n",
    );
    git_dir(
        &scratch,
        &format!("project/{}.git", ("d".repeat(220) + "/").repeat(4)),
        "",
    );
    let warnings = rendered(&scratch, &[]).warnings;
    for words in [
        "holds a whole project",
        "a/.git/config\" is unreadable or malformed",
        "b/.git/config\" is unreadable or malformed, or names an unknown user",
        "too long",
    ] {
        assert!(warnings.contains(words), "{warnings}");
    }
}
