//! Error texts whose cause is known, from `signatures.toml`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, de};

use super::{Diagnosis, WhyVerdict};

static SIGNATURES: LazyLock<Vec<Signature>> = LazyLock::new(|| {
    let file: Result<File, _> = toml::from_str(include_str!("signatures.toml"));
    file.expect("signatures.toml is valid").signature
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    signature: Vec<Signature>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signature {
    name: String,
    #[serde(deserialize_with = "pattern")]
    pattern: Regex,
    #[serde(default)]
    weak: bool,
    #[serde(default)]
    unrecorded: bool,
    verdict: WhyVerdict,
    cause: String,
    fix: String,
    template: Option<String>,
    claude_code: Option<String>,
    source: Option<String>,
}

fn pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    // ASCII classes and word boundaries compile several times faster, and the texts are English.
    let text = String::deserialize(deserializer)?.replace(r"\b", r"(?-u:\b)");
    let built = RegexBuilder::new(&text)
        .case_insensitive(true)
        .multi_line(true)
        .build();
    built.map_err(de::Error::custom)
}

/// A signature found in a text.
#[derive(Debug)]
pub struct SignatureMatch<'t> {
    /// The whole lines that it explains.
    pub lines: Range<usize>,
    pub path: Option<&'t str>,
    pub socket: Option<&'t str>,
    pub diagnosis: Diagnosis,
}

/// Each signature that is in `text`, but no two for one line.
pub fn find(text: &str) -> Vec<SignatureMatch<'_>> {
    let mut found: Vec<SignatureMatch> = Vec::new();
    for signature in SIGNATURES.iter() {
        let unexplained = |captures: &Captures| {
            let start = captures.get_match().start();
            !found.iter().any(|earlier| earlier.lines.contains(&start))
        };
        if let Some(captures) = signature.pattern.captures_iter(text).find(unexplained) {
            let lines = whole_lines(text, captures.get_match().range());
            found.push(SignatureMatch {
                path: captures.name("path").map(|path| path.as_str()),
                socket: (captures.name("socket").or(captures.name("go_socket")))
                    .map(|path| path.as_str()),
                diagnosis: signature.diagnosis(&captures, &text[lines.clone()]),
                lines,
            });
        }
    }
    found
}

fn whole_lines(text: &str, part: Range<usize>) -> Range<usize> {
    let start = text[..part.start].rfind('\n').map_or(0, |at| at + 1);
    start
        ..text[part.end..]
            .find('\n')
            .map_or(text.len(), |at| part.end + at)
}

impl Signature {
    fn diagnosis(&self, captures: &Captures, quote: &str) -> Diagnosis {
        let fill = |template: &String| {
            let mut text = String::new();
            captures.expand(template, &mut text);
            text.trim_end().to_owned()
        };
        Diagnosis {
            claude_code: self.claude_code.as_ref().map(fill),
            signature: Some(self.name.clone()),
            source: self.source.clone(),
            quote: quote.to_owned(),
            weak: self.weak,
            unrecorded: self.unrecorded,
            template: self.template.clone(),
            ..Diagnosis::new(self.verdict, fill(&self.cause), fill(&self.fix))
        }
    }
}

#[cfg(test)]
pub fn names() -> impl Iterator<Item = &'static str> {
    SIGNATURES.iter().map(|signature| signature.name.as_str())
}
