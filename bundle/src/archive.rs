//! The tar container, before anything in it is trusted. Guards against archives that stock `tar`
//! and this reader would see differently: links, extension headers, repeated names, hidden tails.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use sealift_manifests::{Error, IoContext, Result, text};

use crate::layout;

const BLOCK: u64 = 512;
/// Where in a header the first part of a long name would be.
const PREFIX: usize = 345;
/// Tar ends with two zero blocks, and tools pad them to a record of at most this size.
const MAX_END: u64 = 1 << 20;

/// The error for bytes that are not what the builder wrote.
pub fn damaged(cause: impl Into<String>) -> Error {
    Error::untrusted(cause)
        .hint("this copy is damaged or was altered: copy the bundle again from its source")
}

/// Where a member's bytes lie in the file.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    offset: u64,
    pub size: u64,
}

/// An open tar file and the table of its members.
pub struct Archive {
    file: File,
    pub size: u64,
    pub members: BTreeMap<String, Member>,
}

impl Archive {
    /// Reads every header, and no content. Errors do not repeat the path.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at("open", "it")?;
        let metadata = file.metadata().at("read", "it")?;
        if !metadata.is_file() {
            return Err(
                Error::usage("not a regular file").hint("give the file that `sealift build` wrote")
            );
        }
        let mut archive = Self { file, size: metadata.len(), members: BTreeMap::new() };
        let mut offset = 0;
        while let Some((name, member)) = archive.header_at(offset)? {
            offset =
                member.offset.saturating_add(member.size.div_ceil(BLOCK).saturating_mul(BLOCK));
            if offset > archive.size {
                return Err(damaged(format!(
                    "the file is truncated: it ends after {} bytes, inside {name}",
                    archive.size
                )));
            }
            if archive.members.insert(name.clone(), member).is_some() {
                return Err(damaged(format!("the member {name} appears twice")));
            }
            if archive.members.len() > layout::MAX_MEMBERS {
                return Err(damaged(format!(
                    "it has more than the limit of {} members",
                    layout::MAX_MEMBERS
                )));
            }
        }
        let end = Member { offset, size: archive.size - offset };
        if end.size > MAX_END || archive.bytes(end)?.iter().any(|&byte| byte != 0) {
            return Err(damaged(format!(
                "there is data after the end of the archive, at byte {offset}"
            )));
        }
        Ok(archive)
    }

    /// The member whose header is at `offset`, or `None` at the end of the archive.
    fn header_at(&self, offset: u64) -> Result<Option<(String, Member)>> {
        let not_a_bundle = || {
            Error::untrusted("not a sealift bundle, or its start is damaged: it does not begin with manifest.json")
                .hint("give the file exactly as `sealift build` wrote it, not compressed or repacked")
        };
        let block = self.bytes(Member { offset, size: BLOCK.min(self.size - offset) })?;
        if offset == 0 && !block.starts_with(layout::MANIFEST.as_bytes()) {
            return Err(not_a_bundle());
        }
        if self.size - offset < 2 * BLOCK {
            return Err(damaged(format!(
                "the file is truncated: it ends after {} bytes",
                self.size
            )));
        }
        if block.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let header = tar::Header::from_byte_slice(&block);
        let mut recomputed = header.clone();
        recomputed.set_cksum();
        // From 8 GiB on a size is binary, and the tar crate reads only its last eight bytes.
        let is_whole = matches!(header.as_old().size, [0x80, 0, 0, 0, ..] | [..0x80, ..]);
        let (Ok(size), true) =
            (header.entry_size(), is_whole && header.cksum().ok() == recomputed.cksum().ok())
        else {
            return Err(damaged(format!("the tar header at byte {offset} is corrupt")));
        };
        let name = text::printable(&String::from_utf8_lossy(&header.path_bytes()));
        // Programs differ on when the prefix field counts.
        if block[PREFIX] != 0 || !is_plain(&name) {
            return Err(damaged(format!(
                "the member at byte {offset} has the unsafe name {name:?}"
            )));
        }
        if header.entry_type() != tar::EntryType::Regular {
            return Err(damaged(format!("the member {name} is not a regular file")));
        }
        Ok(Some((name, Member { offset: offset + BLOCK, size })))
    }

    /// The whole of a small member.
    pub fn small(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let member = self.member(name)?;
        if member.size > limit {
            return Err(damaged(format!(
                "{name} has {}, over the limit of {}",
                text::size(member.size),
                text::size(limit)
            )));
        }
        self.bytes(member)
    }

    pub fn member(&self, name: &str) -> Result<Member> {
        self.members
            .get(name)
            .copied()
            .ok_or_else(|| damaged(format!("the member {name} is missing")))
    }

    /// Reads by position, so any number of readers can share the file.
    pub fn reader(&self, member: Member) -> impl Read + '_ {
        Section { file: &self.file, left: member }
    }

    fn bytes(&self, member: Member) -> Result<Vec<u8>> {
        let mut bytes = vec![0; member.size as usize];
        let read = self.file.read_exact_at(&mut bytes, member.offset);
        read.map_err(|cause| damaged(format!("cannot read at byte {}: {cause}", member.offset)))?;
        Ok(bytes)
    }
}

/// Whether stock `tar` would unpack it inside its folder.
fn is_plain(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_graphic())
        && !name.starts_with('/')
        && name.split('/').all(|part| part != "..")
}

struct Section<'a> {
    file: &'a File,
    left: Member,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left.size.min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..wanted], self.left.offset)?;
        self.left.offset += read as u64;
        self.left.size -= read as u64;
        Ok(read)
    }
}

/// Writes a tar stream whose headers depend on nothing but names, sizes and modes.
pub struct TarWriter<'a> {
    pub to: &'a mut dyn Write,
    /// What errors call the destination.
    pub label: &'a Path,
}

impl TarWriter<'_> {
    /// Adds a member whose `content` writes exactly `size` bytes.
    pub fn add_with(
        &mut self,
        name: &str,
        size: u64,
        mode: u32,
        content: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let mut header = tar::Header::new_ustar();
        header.set_path(name).at("write", self.label)?;
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(size);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        // GNU tar warns about a time of zero when it extracts.
        header.set_mtime(946_684_800);
        header.set_cksum();
        self.to.write_all(header.as_bytes()).at("write", self.label)?;
        content(self.to)?;
        self.zeros(size.next_multiple_of(BLOCK) - size)
    }

    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let label = self.label;
        self.add_with(name, bytes.len() as u64, 0o644, |to| to.write_all(bytes).at("write", label))
    }

    pub fn finish(mut self) -> Result<()> {
        self.zeros(2 * BLOCK)
    }

    fn zeros(&mut self, count: u64) -> Result<()> {
        self.to.write_all(&vec![0; count as usize]).at("write", self.label)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Seek, SeekFrom},
        process::Command,
    };

    use super::*;

    /// Leaves a hole in the file for each long write, which is one of zeros.
    struct Sparse(File);

    impl Write for Sparse {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            match bytes.len() > 2 * BLOCK as usize {
                true => self.0.seek(SeekFrom::Current(bytes.len() as i64)).map(|_| bytes.len()),
                false => self.0.write(bytes),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_member_too_large_for_an_octal_size_reads_alike_here_and_in_stock_tar() {
        let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let (mut to, zeros) = (Sparse(file), vec![0; 1 << 20]);
        let mut tar = TarWriter { to: &mut to, label: &path };
        let content = |to: &mut dyn Write| {
            (0..9 << 10).try_for_each(|_| to.write_all(&zeros)).at("write", "it")
        };
        tar.add_with(layout::MANIFEST, 9 << 30, 0o644, content).unwrap();
        tar.add("last", b"end").unwrap();
        tar.finish().unwrap();

        let archive = Archive::open(&path).unwrap();
        assert_eq!(archive.member(layout::MANIFEST).unwrap().size, 9 << 30);
        assert_eq!(archive.small("last", 3).unwrap(), b"end");
        let stock = Command::new("tar").arg("-xOf").arg(&path).arg("last").output().unwrap();
        assert_eq!(stock.stdout, b"end");

        let mut block = [0; BLOCK as usize];
        to.0.read_exact_at(&mut block, 0).unwrap();
        let mut header = tar::Header::from_byte_slice(&block).clone();
        header.as_old_mut().size[3] = 1;
        header.set_cksum();
        to.0.write_all_at(header.as_bytes(), 0).unwrap();
        assert!(Archive::open(&path).err().unwrap().message.contains("is corrupt"));
    }
}
