//! What the start of an executable file says the kernel has to load with it.

mod libraries;
mod wrapper;

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use libraries::Libraries;
pub use wrapper::wrapped_by;

/// Linkers put the program headers and the loader's name in the first page.
const HEAD_BYTES: usize = 4096;
/// macOS reads no more of a `#!` line, and Linux reads less.
const SHEBANG_BYTES: usize = 512;

/// A script's `#!` line.
#[derive(Debug, PartialEq, Eq)]
pub struct Shebang {
    pub interpreter: PathBuf,
    /// If the interpreter is `env`, the command that it looks up.
    pub env_command: Option<PathBuf>,
}

impl Shebang {
    /// `None` if `script` cannot be read or is no script.
    pub fn of(script: &Path) -> Option<Shebang> {
        Shebang::parse(&read_head(script)?)
    }

    /// Splits as the kernels do, for which a carriage return is part of a word.
    fn parse(head: &[u8]) -> Option<Shebang> {
        let text = head[..head.len().min(SHEBANG_BYTES)].strip_prefix(b"#!")?;
        let line = text.split(|byte| b"\n\0".contains(byte)).next()?;
        let words = line.split(|byte| b" \t".contains(byte));
        let mut words = words.filter(|word| !word.is_empty());
        let interpreter = words.next()?;
        let command = words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='));
        Some(Shebang {
            interpreter: path(interpreter),
            env_command: command.filter(|_| interpreter.ends_with(b"/env")).map(path),
        })
    }
}

/// The file that the kernel loads to execute `program`: a script's interpreter, or an ELF file's
/// dynamic loader.
pub fn interpreter(program: &Path) -> Option<PathBuf> {
    let head = read_head(program)?;
    let of_script = Shebang::parse(&head).map(|line| line.interpreter);
    of_script.or_else(|| elf_loader(&head))
}

fn read_head(program: &Path) -> Option<Vec<u8>> {
    // A sandboxed command may have replaced it with a FIFO, whose opening would wait forever.
    let mut options = OpenOptions::new();
    let file = options.read(true).custom_flags(libc::O_NONBLOCK);
    let mut file = file.open(program).ok()?.take(HEAD_BYTES as u64);
    let mut head = Vec::with_capacity(HEAD_BYTES);
    file.read_to_end(&mut head).ok()?;
    Some(head)
}

/// The `PT_INTERP` segment of a 64-bit little-endian ELF file.
fn elf_loader(head: &[u8]) -> Option<PathBuf> {
    const PT_INTERP: u32 = 3;
    let offset_at =
        |bytes: &[u8], at: usize| Some(usize::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    head.strip_prefix(b"\x7fELF\x02\x01")?;
    let count = u16::from_le_bytes(*head.get(56..)?.first_chunk()?);
    let mut headers = head
        .get(offset_at(head, 32)?..)?
        .chunks_exact(56)
        .take(count.into());
    let header = headers.find(|header| header.starts_with(&PT_INTERP.to_le_bytes()))?;
    let segment = head.get(offset_at(header, 8)?..)?;
    segment.split(|&byte| byte == 0).next().map(path)
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_split_as_the_kernel_splits_it() {
        let cases = [
            ("#! /bin/sh -e\necho", Some(("/bin/sh", None))),
            ("#!\t/bin/awk\tfile", Some(("/bin/awk", None))),
            ("#!/bin/sh\r\n", Some(("/bin/sh\r", None))),
            (
                "#!/bin/env -S A=1 node -x",
                Some(("/bin/env", Some("node"))),
            ),
            ("#!/bin/env\nnode", Some(("/bin/env", None))),
            ("#!\n/bin/sh", None),
            (" #!/bin/sh", None),
        ];
        for (text, expected) in cases {
            let expected = expected.map(|(interpreter, command)| Shebang {
                interpreter: interpreter.into(),
                env_command: command.map(PathBuf::from),
            });
            assert_eq!(Shebang::parse(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn a_fifo_is_no_script() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(Shebang::of(&fifo), None);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_script_leads_to_a_shell_and_that_to_its_loader() {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, "#! /bin/sh -e\necho").unwrap();
        assert_eq!(interpreter(script.path()), Some("/bin/sh".into()));
        let loader = interpreter(Path::new("/bin/sh")).unwrap();
        assert!(loader.is_file(), "{loader:?}");
        assert_eq!(interpreter(&loader), None);
    }
}
