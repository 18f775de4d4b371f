//! User names, passwords and tokens in URLs, wherever those stand in a text.

use std::borrow::Cow;

/// `text` without the credentials in its URLs. For HTTP a user name alone counts, since it is often
/// a token. `ssh://git@host` stays, and so does `${NAME}`, which only names a secret.
pub fn without_credentials(text: &str) -> Cow<'_, str> {
    if !text.contains('@') {
        return text.into();
    }
    let mut pieces = text.split("://");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for rest in pieces {
        let scheme = kept[kept.floor_char_boundary(kept.len().saturating_sub(5))..].to_lowercase();
        let is_http = scheme.ends_with("http") || scheme.ends_with("https");
        let secret =
            user_info(rest).filter(|info| (is_http || info.contains(':')) && !info.ends_with('}'));
        kept += "://";
        kept += &rest[secret.map_or(0, |info| info.len() + 1)..];
    }
    kept.into()
}

/// Whether a URL in `text` has a password, or a token in place of a user name.
pub fn holds_password(text: &str) -> bool {
    /// Shorter than the code hosts' tokens, and longer than most user names.
    const MIN_TOKEN_LENGTH: usize = 32;
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let is_token = |info: &str| info.len() >= MIN_TOKEN_LENGTH && info.chars().all(is_in_token);
    let mut infos = text.split("://").skip(1).filter_map(user_info);
    infos.any(|info| info.contains(':') || is_token(info))
}

/// `text` without each `mark` in a URL and the token that follows it, as in conda's `/t/TOKEN`.
/// `${NAME}` stays, since it only names a secret.
pub fn without_tokens_after(mark: &str, text: &str) -> String {
    let is_in_token = |c: char| c.is_alphanumeric() || "-_.%".contains(c);
    let mut kept = String::new();
    for word in text.split_inclusive(char::is_whitespace) {
        let (before, url) = word.split_at(word.find("://").map_or(word.len(), |at| at + 3));
        let mut pieces = url.split(mark);
        kept += before;
        kept.extend(pieces.next());
        for piece in pieces {
            let rest = piece.trim_start_matches(is_in_token);
            if rest.len() == piece.len() {
                kept += mark;
            }
            kept += rest;
        }
    }
    kept
}

/// What stands before the host's `@`, in the part of a URL after `://`.
fn user_info(rest: &str) -> Option<&str> {
    let url = rest.split(char::is_whitespace).next()?;
    let authority = url.split('/').next()?;
    let port = authority
        .rsplit(']')
        .next()?
        .split_once(':')
        .map(|(_, port)| port);
    // People leave a slash in a password unescaped, and what looks like a port is then no number.
    let is_cut_short =
        !authority.contains('@') && port.is_some_and(|port| port.parse::<u16>().is_err());
    let (info, _) = if is_cut_short { url } else { authority }.rsplit_once('@')?;
    Some(info)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let cases = [
            ("https://me:p@ss@a.test/x", "https://a.test/x"),
            ("sparse+HTTPS://token@a.test", "sparse+HTTPS://a.test"),
            (
                "http://me:a/b@a.test,http://u:p@b.test c",
                "http://a.test,http://b.test c",
            ),
            ("postgres://me:secret@db/app", "postgres://db/app"),
        ];
        for (text, expected) in cases {
            assert_eq!(without_credentials(text), expected);
        }
        for text in [
            "ssh://git@a.test/x",
            "https://a.test:4873/@scope/name",
            "https://[::1]/@scope",
            "https://me:${TOKEN}@a.test",
            "me@example.com",
        ] {
            assert_eq!(without_credentials(text), text);
        }
    }

    #[test]
    fn a_password_or_a_token_is_told_from_a_user_name() {
        let token = format!("https://{}@a.test", "DECOY_".repeat(6));
        for text in ["postgres://me:DECOY@db/app", "http://me:a/b@a.test", &token] {
            assert!(holds_password(text), "{text}");
        }
        for text in ["https://me@a.test/x", "ssh://git@a.test:22/a:b@c"] {
            assert!(!holds_password(text), "{text}");
        }
    }

    #[test]
    fn a_token_in_a_path_goes_with_its_mark() {
        for (text, expected) in [
            ("https://a.test/t/ab-12/team", "https://a.test/team"),
            (
                "[https://a/t/x, 'https://b/t/y']",
                "[https://a, 'https://b']",
            ),
            ("https://a.test/t/${TOKEN}/b", "https://a.test/t/${TOKEN}/b"),
            ("https://t/team /home/t/envs", "https://t/team /home/t/envs"),
        ] {
            assert_eq!(without_tokens_after("/t/", text), expected);
        }
    }
}
