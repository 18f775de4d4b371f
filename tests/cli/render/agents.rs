//! Agents' files in the home directory: what they name, and the secrets in them.

use super::setups::{Home, READ, WRITE};

#[test]
fn only_protected_links_in_an_agents_home_are_followed() {
    let home = Home::with(&[
        ("dotfiles/skill/a", ""),
        ("dotfiles/rules/a", ""),
        ("private", ""),
        (".ssh/id", ""),
    ]);
    home.link(".claude/skills/group/skill", "dotfiles/skill");
    home.link(".claude/rules", "dotfiles/rules");
    home.link(".claude/skills/key", ".ssh/id");
    home.link(".claude/projects/planted", "private");
    let profile = home.render(&[], &["--template=claude-code"]);
    profile.allows(READ, &home.paths(&["dotfiles/skill/a", "dotfiles/rules/a"]));
    profile.denies(READ, &home.paths(&["private", ".ssh/id"]));
    profile.denies("file-write-create", &[home.path(".claude/skills/new")]);
}

#[test]
fn an_agents_tokens_stay_closed_under_a_broad_grant_unless_it_is_in_use() {
    let secret = [
        (".claude.json", r#"{"primaryApiKey": "decoy"}"#),
        (
            ".codex/config.toml",
            "mcp_servers.a.env.GITHUB_TOKEN = 'decoy'",
        ),
        (
            "moved/config.toml",
            "mcp_servers.a.http_headers.Authorization = 'decoy'",
        ),
        (
            ".cursor/mcp.json",
            r#"{"mcpServers": {"a": {"args": ["postgres://me:decoy@a.test"]}}}"#,
        ),
        (
            "dotfiles/opencode",
            "\u{feff}// Mine\r\n{\"mcp\": {\"a\": {\"headers\": {\"X-API-Key\": \"decoy\",}}}}",
        ),
        (".claude/backups/.claude.json.backup.1", "{}"),
    ];
    let clean = [
        (
            ".claude/settings.json",
            r#"{"apiKeyHelper": "pass show it", "env": {"MAX_THINKING_TOKENS": "9"}}"#,
        ),
        (
            ".gemini/settings.json",
            r#"{"mcpServers": {"a": {"env": {"A_TOKEN": "${A_TOKEN}"}}}} // Mine"#,
        ),
    ];
    let home = Home::with(&[&secret[..], &clean].concat());
    home.link(".config/opencode/opencode.jsonc", "dotfiles/opencode");
    let secret = home.paths(&secret.map(|(name, _)| name));

    let profile = home.render(&[("CODEX_HOME", "~/moved")], &["--read=~"]);
    profile.denies(READ, &secret);
    profile.allows(READ, &home.paths(&clean.map(|(name, _)| name)));
    assert_eq!(profile.warnings.matches("holds a secret").count(), 5);
    assert!(!profile.warnings.contains("decoy"));

    for flag in [
        "--template=codex",
        "--write=~/.codex",
        "--read=~/.codex/config.toml",
    ] {
        let profile = home.render(&[], &["--read=~", flag]);
        profile.allows(READ, &secret[1..2]);
        profile.denies(READ, &secret[..1]);
    }
    // With no launch there is no private home, so it keeps its backups in the real one.
    let claude = home.render(&[], &["--template=claude-code"]);
    claude.allows(WRITE, &[&secret[0], &secret[5]]);
}

#[test]
fn a_token_in_a_servers_arguments_or_url_closes_the_file_too() {
    let servers = [
        (true, r#""args": ["-y", "server", "--api-key", "decoy"]"#),
        (true, r#""args": ["--access-token=decoy"]"#),
        (true, r#""args": ["run", "-e", "A_TOKEN=decoy", "image"]"#),
        (true, r#""args": ["-H", "Authorization: Bearer decoy"]"#),
        (true, r#""command": "server --token 'decoy'""#),
        (true, r#""url": "https://a.test/?a=b&myApiKey=decoy""#),
        (false, r#""args": ["--api-key", "${A_KEY}", "--token"]"#),
        (false, r#""args": ["-H", "Authorization: Bearer ${A}"]"#),
        (false, r#""args": ["--token", "{env:A_TOKEN}"]"#),
        (false, r#""args": ["run", "-e", "A_TOKEN", "image"]"#),
        (false, r#""command": "echo the token is missing""#),
        (false, r#""description": "pass --token here""#),
    ];
    for (is_secret, server) in servers {
        let settings = format!(r#"{{"mcpServers": {{"a": {{{server}}}}}}}"#);
        let home = Home::with(&[(".claude.json", &settings)]);
        let profile = home.render(&[], &["--read=~"]);
        assert_eq!(profile.warnings.contains("a secret"), is_secret, "{server}");
        assert!(!profile.warnings.contains("decoy"));
        match is_secret {
            true => profile.denies(READ, &[home.path(".claude.json")]),
            false => profile.allows(READ, &[home.path(".claude.json")]),
        }
    }
}

#[test]
fn logins_for_mcp_servers_stay_closed_under_a_broad_grant() {
    let logins = [
        ".codex/.credentials.json",
        ".copilot/mcp-oauth-config/a.tokens.json",
        ".factory/mcp-oauth.v2.file",
        ".gemini/mcp-oauth-tokens.json",
        ".local/share/kilo/mcp-auth.json",
        ".local/share/opencode/mcp-auth.json",
        ".pi/agent/mcp-auth.json",
        ".qwen/mcp-oauth-tokens.json",
    ];
    let home = Home::with(&logins.map(|name| (name, "{}")));
    let logins = home.paths(&logins);
    home.render(&[], &["--read=~"]).denies(READ, &logins);
    home.render(&[], &["--template=pi"])
        .allows(WRITE, &logins[6..7]);
}

#[test]
fn imports_are_followed_to_any_depth_and_open_only_markdown() {
    let home = Home::with(&[
        (
            "dotfiles/CLAUDE.md",
            "\u{feff}@a.md\r\nSee @~/notes/b.md @~/.ssh/keys.md @~/diary @~/folder.md @~/link.md",
        ),
        (
            "dotfiles/a.md",
            r"@CLAUDE.md @../my\ notes/c.md me@~/notes/d.md",
        ),
        ("notes/b.md", "@~/project/rules.md"),
        ("my notes/c.md", ""),
        ("project/rules.md", "@~/notes/d.md"),
        ("notes/d.md", ""),
        (".ssh/keys.md", ""),
        ("diary", ""),
        ("folder.md/a", ""),
    ]);
    home.link(".claude/CLAUDE.md", "dotfiles/CLAUDE.md");
    home.link("link.md", "diary");
    let profile = home.render(&[], &["--template=claude-code"]);
    profile.allows(
        READ,
        &home.paths(&["dotfiles/a.md", "notes/b.md", "my notes/c.md"]),
    );
    profile.denies(
        READ,
        &home.paths(&["notes/d.md", ".ssh/keys.md", "diary", "folder.md/a"]),
    );
    profile.denies(WRITE, &[home.path("notes/b.md")]);
}

#[test]
fn a_path_in_the_settings_opens_neither_a_store_nor_the_home_nor_a_planted_link() {
    let settings = r#"{"skills": ["~/skills", "~/.ssh", "~", "~/project/planted", "/", 7]}"#;
    let home = Home::with(&[
        (".pi/agent/settings.json", settings),
        ("skills/a/SKILL.md", ""),
        (".ssh/id", ""),
        ("private/diary", ""),
    ]);
    home.link("project/planted", "private");
    let skill = [home.path("skills/a/SKILL.md")];
    let profile = home.render(&[], &["--template=pi"]);
    profile.allows(READ, &skill);
    profile.denies(WRITE, &skill);
    profile.denies(READ, &home.paths(&[".ssh/id", "private/diary"]));

    let flags = ["--template=pi", "--unprotect=agents", "--write=~/.pi"];
    home.render(&[], &flags).denies(READ, &skill);
}
