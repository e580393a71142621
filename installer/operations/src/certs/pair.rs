//! Guards against a certificate lying beside a key that is not its own, even for a moment.
//!
//! Two files cannot be replaced at once, but one link can. So both first become links through a
//! hidden one, which turns from the old pair to the new; then they become plain files again.

use std::path::{Path, PathBuf};

use sealift_host::Host;
use sealift_manifests::Result;

use super::change::File;

/// It can be cut off, and done again.
pub(super) fn write(host: &Host, certificate: &File, key: &File) -> Result<()> {
    let both = [(key, "key"), (certificate, "certificate")];
    let name = certificate.path.file_name().unwrap_or_default().display();
    let hidden = PathBuf::from(format!(".{name}.sealift-pair"));
    let directory = certificate.path.with_file_name(&hidden);
    let is_new = |file: &File| host.read(&file.path).is_ok_and(|it| it == file.content.as_bytes());

    // A pod may see one of two directories and not the other, so no link leads across.
    let can_link = certificate.path.parent() == key.path.parent()
        && both.iter().all(|(file, _)| file.before.is_some());
    if can_link && !both.iter().all(|(file, _)| is_new(file)) {
        for (file, name) in both {
            let before = file.before.as_deref().unwrap_or_default();
            file.write_at(host, &directory.join("old").join(name), before)?;
            file.write_at(host, &directory.join("new").join(name), &file.content)?;
        }
        host.link(&directory.join("current"), Path::new("old"))?;
        for (file, name) in both {
            host.link(&file.path, &hidden.join("current").join(name))?;
        }
        host.link(&directory.join("current"), Path::new("new"))?;
    }
    both.iter().try_for_each(|(file, _)| file.write(host))?;
    host.remove(directory)
}
