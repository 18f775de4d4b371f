//! The names in a git index, versions 2 to 4, as gitformat-index(5) lays them out.

/// Ten 32-bit fields of `stat` data open each entry.
const STAT_LENGTH: usize = 40;
const EXTENDED_FLAG: u8 = 0x40;

/// Those of `paths` that are or hold a name in the index, as far as it is undamaged.
pub fn tracked<'a>(index: &[u8], hash_length: usize, mut paths: Vec<&'a str>) -> Vec<&'a str> {
    let mut found = Vec::new();
    visit_names(index, hash_length, |name| {
        let holds_name =
            |path: &mut &str| matches!(name.strip_prefix(path.as_bytes()), Some([] | [b'/', ..]));
        found.extend(paths.extract_if(.., holds_name));
    });
    found
}

fn visit_names(index: &[u8], hash_length: usize, mut visit: impl FnMut(&[u8])) -> Option<()> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let compressed = u32::from_be_bytes(*version) == 4;
    let mut name = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = STAT_LENGTH + hash_length;
        let mut at = flags
            + if rest.get(flags)? & EXTENDED_FLAG == 0 {
                2
            } else {
                4
            };
        // Version 4 says how much of the previous name to cut off before adding to it.
        let cut = if compressed {
            varint(rest, &mut at)?
        } else {
            name.len()
        };
        name.truncate(name.len().checked_sub(cut)?);
        let end = at + memchr::memchr(0, rest.get(at..)?)?;
        name.extend_from_slice(&rest[at..end]);
        visit(&name);
        rest = rest.get(
            if compressed {
                end + 1
            } else {
                (end + 1).next_multiple_of(8)
            }..,
        )?;
    }
    Some(())
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value = value.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
