//! Guards against a link in a root filesystem that leads out of it. Such a link means what it will
//! mean once that filesystem is `/`.

use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The real path of `path` under `root`, with no link left in it. `None` if its links form a loop.
pub fn inside(root: &Path, path: &Path) -> Option<PathBuf> {
    let (mut done, mut left, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut parts = left.components();
        let Some(part) = parts.next() else { return Some(root.join(done)) };
        let mut rest = parts.as_path().to_owned();
        match part {
            Component::Normal(name) => match root.join(&done).join(name).read_link() {
                Ok(_) if links == MAX_LINKS => return None,
                Ok(target) => (rest, links) = (target.join(rest), links + 1),
                Err(_) => done.push(name),
            },
            Component::ParentDir => drop(done.pop()),
            Component::RootDir | Component::Prefix(_) => done.clear(),
            Component::CurDir => {}
        }
        left = rest;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_out() {
        let root = tempfile::tempdir().unwrap();
        let links = [("a", "/opt"), ("b", "../../../srv"), ("c", "a/../b/x"), ("loop", "/loop")];
        links.iter().for_each(|(name, to)| symlink(to, root.path().join(name)).unwrap());
        for (path, real) in [("/a/f", "opt/f"), ("/b/f", "srv/f"), ("/c", "srv/x"), ("/../f", "f")]
        {
            assert_eq!(inside(root.path(), path.as_ref()), Some(root.path().join(real)), "{path}");
        }
        assert_eq!(inside(root.path(), "/loop/f".as_ref()), None);
    }
}
