//! The file that the kernel loads to execute a program.

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Linkers put the program headers and the loader's name in the first page.
const HEAD_BYTES: u64 = 4096;

/// The program on a script's `#!` line, or an executable's dynamic loader.
pub fn of(program: &Path) -> Option<PathBuf> {
    // It may have become a FIFO since it was looked at.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(program);
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    file.ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let name = match head.strip_prefix(b"#!") {
        Some(line) => line
            .trim_ascii_start()
            .split(u8::is_ascii_whitespace)
            .next()?,
        None => loader(&head)?,
    };
    Some(OsStr::from_bytes(name.split(|&byte| byte == 0).next()?).into())
}

/// The start of the `PT_INTERP` segment of a 64-bit little-endian ELF file.
fn loader(head: &[u8]) -> Option<&[u8]> {
    let offset_at =
        |bytes: &[u8], at: usize| Some(usize::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    head.strip_prefix(b"\x7fELF\x02\x01")?;
    let count = u16::from_le_bytes(*head.get(56..)?.first_chunk()?);
    let mut headers = head
        .get(offset_at(head, 32)?..)?
        .chunks_exact(56)
        .take(count.into());
    let header = headers.find(|header| header.starts_with(&libc::PT_INTERP.to_le_bytes()))?;
    head.get(offset_at(header, 8)?..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_leads_to_a_shell_and_that_to_its_loader() {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, "#! /bin/sh -e\necho").unwrap();
        assert_eq!(of(script.path()), Some("/bin/sh".into()));
        let loader = of(Path::new("/bin/sh")).unwrap();
        assert!(loader.is_file(), "{loader:?}");
        assert_eq!(of(&loader), None);
    }
}
