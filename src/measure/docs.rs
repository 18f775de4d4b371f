//! `--update-docs`: the part of a Markdown file between two marker lines.

use std::ops::Range;
use std::path::Path;

use super::Error;
use crate::os::Os;
use crate::text;

/// A table's place in a file.
pub struct Section<'a> {
    path: &'a Path,
    begin: String,
    end: String,
}

impl Section<'_> {
    /// This system's section of that name. It must be there, so that no run is made in vain.
    /// `path` is absolute and has no symlinks.
    pub fn find<'a>(path: &'a Path, name: &str) -> Result<Section<'a>, Error> {
        let marker = |edge| format!("<!-- {edge} {name} {} -->", Os::HOST);
        let section = Section {
            path,
            begin: marker("begin"),
            end: marker("end"),
        };
        section.locate(&text::read_file(path)?)?;
        Ok(section)
    }

    /// Leaves the rest of the file as it is now.
    pub fn replace(&self, markdown: &str) -> Result<(), Error> {
        let mut document = text::read_file(self.path)?;
        let newline = if document.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        let content = format!("\n\n{markdown}\n").replace('\n', newline);
        document.replace_range(self.locate(&document)?, &content);
        Ok(text::write_file(self.path, &document)?)
    }

    /// From the end of the first marker's line to the start of the second's.
    fn locate(&self, document: &str) -> Result<Range<usize>, Error> {
        let (mut offset, mut start) = (0, None);
        for line in document.split_inclusive('\n') {
            match start {
                _ if line.trim() == self.begin => start = Some(offset + line.trim_end().len()),
                Some(start) if line.trim() == self.end => return Ok(start..offset),
                _ => {}
            }
            offset += line.len();
        }
        Err(Error::NoMarkers {
            path: self.path.to_owned(),
            begin: self.begin.clone(),
            end: self.end.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_the_text_between_the_marker_lines_changes() {
        let temporary = tempfile::NamedTempFile::new().unwrap();
        let file = temporary.path().canonicalize().unwrap();
        let page = |table: &str, newline| {
            let (begin, end) = (
                format!("<!-- begin t {} -->", Os::HOST),
                format!("<!-- end t {} -->", Os::HOST),
            );
            format!("After `{begin}`:\n{begin}\n{table}{end}\nthe end").replace('\n', newline)
        };
        for newline in ["\n", "\r\n"] {
            fs::write(&file, page("old\n", newline)).unwrap();
            for _ in 0..2 {
                Section::find(&file, "t")
                    .unwrap()
                    .replace("a\nb\n")
                    .unwrap();
                assert_eq!(
                    fs::read_to_string(&file).unwrap(),
                    page("\na\nb\n\n", newline)
                );
            }
        }
    }
}
