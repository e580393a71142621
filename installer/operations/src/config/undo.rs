//! The way back from a change that is under way. It needs no API server, and after a power cut no
//! installer: a unit puts the old files back before the kubelet starts.

use std::path::{Path, PathBuf};

use sealift_host::{Host, record};
use sealift_manifests::Result;
use sealift_this_node::kubelet;
use serde::{Deserialize, Serialize};

const DIRECTORY: &str = "/var/lib/sealift/config/undo";
/// A change is under way for exactly as long as this exists.
const RECORD: &str = "/var/lib/sealift/config/undo/undo.json";
const FORMAT: u32 = 1;
pub const UNIT: &str = "/etc/systemd/system/sealift-undo.service";
const WANTS: &str = "/etc/systemd/system/multi-user.target.d/sealift-undo.conf";

#[derive(Serialize, Deserialize)]
pub struct Undo {
    format: u32,
    /// Each with whether it existed.
    files: Vec<(PathBuf, bool)>,
}

fn copy(index: usize) -> PathBuf {
    Path::new(DIRECTORY).join(index.to_string())
}

/// One word of a unit's command line.
fn quoted(path: &Path) -> String {
    let escapes = [("\\", "\\\\"), ("\"", "\\\""), ("\n", "\\n"), ("%", "%%"), ("$", "$$")];
    let text = path.display().to_string();
    format!("\"{}\"", escapes.iter().fold(text, |text, (from, to)| text.replace(from, to)))
}

impl Undo {
    pub fn begin(host: &Host, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let files = paths.into_iter().map(|path| (path.clone(), host.exists(&path))).collect();
        let (undo, mut commands) = (Self { format: FORMAT, files }, String::new());
        for (index, (path, existed)) in undo.files.iter().enumerate() {
            commands += &match existed {
                true => {
                    host.copy(path, &copy(index))?;
                    format!("ExecStart=/bin/cp -p {} {}\n", quoted(&copy(index)), quoted(path))
                }
                false => format!("ExecStart=/bin/rm -f {}\n", quoted(path)),
            };
        }
        let unit = format!(
            "[Unit]\nDescription=Undo the change of configuration that was cut off\n\
             ConditionPathExists={RECORD}\nRequiresMountsFor={DIRECTORY} /var/lib/kubelet\n\
             Before=kubelet.service\n\n[Service]\nType=oneshot\n{commands}\
             ExecStart=/bin/sync\nExecStart=/bin/rm {RECORD}\nExecStart=/bin/sync\n"
        );
        host.write(UNIT, 0o644, unit)?;
        host.write(WANTS, 0o644, "[Unit]\nWants=sealift-undo.service\n")?;
        record::write(host, RECORD, &undo).map(|()| undo)
    }

    /// Puts back each file that differs.
    pub fn put_back(&self, host: &Host) -> Result<()> {
        for (index, (path, existed)) in self.files.iter().enumerate() {
            match existed {
                true if host.digest(path) == host.digest(&copy(index)) => {}
                true => host.copy(&copy(index), path)?,
                false => host.remove(path)?,
            }
        }
        Ok(())
    }
}

/// From here on, the files stay as they are.
pub fn end(host: &Host) -> Result<()> {
    [RECORD, WANTS, UNIT, DIRECTORY].iter().try_for_each(|path| host.remove(path))
}

/// Undoes a change whose installer was cut off, if the unit has not.
pub fn recover(host: &Host) -> Result<()> {
    if !host.exists(DIRECTORY) && !host.exists(UNIT) {
        return Ok(());
    }
    host.system.take_over(host.root())?;
    host.say("a change to this node's manifests or kubelet settings was cut off; unless it had ended, it is undone");
    if let Some(undo) = record::read::<Undo>(host, RECORD, FORMAT)? {
        undo.put_back(host)?;
        kubelet::restart(host)?;
    }
    end(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_of_format_1_opens_whole() {
        sealift_host::testing::assert_opens_whole::<Undo>(RECORD);
    }
}
