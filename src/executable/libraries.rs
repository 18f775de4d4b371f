//! The shared libraries that a Mach-O or ELF file names.

use std::fs::File;
use std::path::Path;

use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::read::macho::{FatArch, LoadCommandVariant, MachHeader, MachOFatFile32};
use object::{Endianness, ReadCache, ReadCacheRange, ReadRef, elf, macho};

/// Both lists hold paths as the file spells them, with `$ORIGIN` or `@rpath`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Libraries {
    pub needed: Vec<String>,
    pub run_paths: Vec<String>,
}

impl Libraries {
    /// `None` if `file` is not a 64-bit program or library. A universal file gives the libraries
    /// of all its architectures.
    pub fn of(file: &Path) -> Option<Libraries> {
        let data = ReadCache::new(file.is_file().then(|| File::open(file).ok())??);
        let mut found = Libraries::default();
        match MachOFatFile32::parse(&data) {
            Ok(universal) => {
                let ranges = universal.arches().iter().map(FatArch::file_range);
                let read =
                    ranges.filter_map(|(start, size)| found.add_mach_o(data.range(start, size)));
                read.last()?
            }
            Err(_) => (found.add_elf(&data))
                .or_else(|| found.add_mach_o(data.range(0, (&data).len().ok()?)))?,
        }
        Some(found)
    }

    fn add_mach_o(&mut self, data: ReadCacheRange<File>) -> Option<()> {
        let header = macho::MachHeader64::<Endianness>::parse(data, 0).ok()?;
        let endian = header.endian().ok()?;
        for command in header.load_commands(endian, data, 0).ok()?.flatten() {
            let (list, name) = match command.variant() {
                Ok(LoadCommandVariant::Dylib(one)) => (&mut self.needed, one.dylib.name),
                Ok(LoadCommandVariant::Rpath(one)) => (&mut self.run_paths, one.path),
                _ => continue,
            };
            list.extend(command.string(endian, name).ok().map(text));
        }
        Some(())
    }

    /// Goes by the segments, as the loader does: a file need not have sections.
    fn add_elf(&mut self, data: &ReadCache<File>) -> Option<()> {
        let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        let loaders = segments
            .iter()
            .filter_map(|one| one.interpreter(endian, data).ok()?);
        self.needed.extend(loaders.map(text));
        let dynamic = segments
            .iter()
            .find_map(|one| one.dynamic(endian, data).ok()?);
        let values = |tag| {
            let tagged = dynamic
                .into_iter()
                .flatten()
                .filter(move |one| one.tag(endian) == tag);
            tagged.map(|one| one.val(endian))
        };
        let string = |at: u64| {
            let address = values(elf::DT_STRTAB).next()?.checked_add(at)?;
            let start = segments.iter().find_map(|one| {
                let inside = address.checked_sub(one.p_vaddr(endian))?;
                (inside < one.p_filesz(endian)).then(|| one.p_offset(endian).checked_add(inside))?
            })?;
            data.read_bytes_at_until(start..data.len().ok()?, 0)
                .ok()
                .map(text)
        };
        self.needed
            .extend(values(elf::DT_NEEDED).filter_map(string));
        for list in values(elf::DT_RUNPATH)
            .chain(values(elf::DT_RPATH))
            .filter_map(string)
        {
            self.run_paths.extend(list.split(':').map(str::to_owned));
        }
        Some(())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
