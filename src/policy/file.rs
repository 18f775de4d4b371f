//! A user's policy file, and the files that it extends.

use std::path::{Path, PathBuf};

use super::{Document, PolicyError, absolute, is_path};
use crate::text::{Source, read_file};

const MAX_FILES: usize = 32;
/// For a file and those that it extends. Resolving takes some 70 bytes of memory for each byte.
const MAX_MIB: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct PolicyFile {
    /// Absolute. The file is protected from the sandbox that it describes.
    pub path: String,
    /// Its `extends` names only templates.
    pub document: Document,
    /// What `document` was parsed from.
    pub text: String,
}

impl PolicyFile {
    /// The file at `path`, last, after each file that it extends.
    pub fn load(path: &Path) -> Result<Vec<PolicyFile>, PolicyError> {
        PolicyFile::from_text(path, read_file(path)?)
    }

    /// The same, with `text` for the file's content.
    pub fn from_text(path: &Path, text: String) -> Result<Vec<PolicyFile>, PolicyError> {
        let mut files = Vec::new();
        load(path, text, &mut Vec::new(), &mut files, &mut 0)?;
        Ok(files)
    }

    pub fn source(&self) -> Source<'_> {
        Source {
            name: &self.path,
            text: &self.text,
        }
    }
}

/// `chain` holds the files through which this one was reached, and `bytes` the size of all so far.
fn load(
    path: &Path,
    text: String,
    chain: &mut Vec<PathBuf>,
    files: &mut Vec<PolicyFile>,
    bytes: &mut usize,
) -> Result<(), PolicyError> {
    let name = path.display().to_string();
    *bytes += text.len();
    if *bytes > MAX_MIB << 20 {
        let problem = format!(
            "a policy file and those that it extends hold at most {MAX_MIB} MiB together; name directories in place of their files"
        );
        return Err(PolicyError::Invalid {
            file: name,
            problem,
        });
    }
    let source = Source {
        name: &name,
        text: &text,
    };
    let mut document = Document::parse(source)?;
    chain.push(path.canonicalize().unwrap_or_default());
    for written in document.extends.extract_if(.., |name| is_path(name)) {
        let extended = match (written.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => path.with_file_name("").join(&written),
        };
        let problem = match extended.canonicalize() {
            Ok(real) if chain.contains(&real) => {
                "this file extends itself; remove one step of the cycle".to_owned()
            }
            Ok(_) if chain.len() + files.len() >= MAX_FILES => {
                format!("a policy has at most {MAX_FILES} files; join some")
            }
            Ok(real) if real.is_file() => {
                load(&extended, read_file(&extended)?, chain, files, bytes)?;
                continue;
            }
            _ => format!(
                "there is no file {}; a path here starts at this file's folder",
                extended.display()
            ),
        };
        return Err(source.error_at_value(&written, &problem).into());
    }
    chain.pop();
    files.push(PolicyFile {
        path: absolute(path)?,
        document,
        text,
    });
    Ok(())
}
