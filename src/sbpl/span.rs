//! Spans of a profile's source.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::token;
use crate::text::{Source, without_byte_order_mark};

/// The text of a profile or of one of its imports.
pub(super) struct SourceFile {
    pub name: String,
    pub text: String,
    line_starts: OnceLock<Vec<usize>>,
}

impl SourceFile {
    pub fn new(name: &str, text: &str) -> Arc<SourceFile> {
        Arc::new(SourceFile {
            name: name.to_owned(),
            text: without_byte_order_mark(text).to_owned(),
            line_starts: OnceLock::new(),
        })
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let breaks = memchr::memchr_iter(b'\n', self.text.as_bytes());
            std::iter::once(0).chain(breaks.map(|at| at + 1)).collect()
        })
    }
}

impl fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A range of bytes in a file. Displays as `FILE:LINE:COLUMN`.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
}

impl Span {
    /// Longer lines are not quoted in errors.
    const LONGEST_QUOTED_LINE: usize = 2000;

    pub fn line(&self) -> usize {
        let starts = self.file.line_starts();
        starts.partition_point(|&start| start <= self.bytes.start)
    }

    pub fn column(&self) -> usize {
        self.file.text[self.line_start()..self.bytes.start]
            .chars()
            .count()
            + 1
    }

    fn line_start(&self) -> usize {
        self.file.line_starts()[self.line() - 1]
    }

    pub fn contains(&self, other: &Span) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.bytes.contains(&other.bytes.start)
    }

    /// The source on one line, without comments.
    pub fn text(&self) -> String {
        token::one_line(&self.file.text[self.bytes.clone()])
    }

    /// The comment lines directly above, if nothing precedes this span on its line.
    pub fn comment(&self) -> Vec<&str> {
        let (above, line) = self.file.text[..self.bytes.start].split_at(self.line_start());
        if !line.trim().is_empty() {
            return Vec::new();
        }
        let comments = above.lines().rev().map(str::trim);
        let mut comments: Vec<_> = comments
            .take_while(|line| line.starts_with(';'))
            .map(|line| line.trim_start_matches(';').trim())
            .filter(|line| !line.is_empty())
            .collect();
        comments.reverse();
        comments
    }

    /// `message`, then this span with its first line underlined.
    pub fn excerpt(&self, message: &str) -> String {
        let (text, start) = (&self.file.text, self.line_start());
        let line = text[start..].lines().next().unwrap_or_default();
        if line.len() > Self::LONGEST_QUOTED_LINE {
            return format!("{message}\n  at {self}");
        }
        let end = self.bytes.end.min(start + line.len());
        let name = &self.file.name;
        Source { name, text }.excerpt(self.bytes.start..end.max(self.bytes.start), message)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.name, self.line(), self.column())
    }
}
