//! containerd, driven through the node's own `ctr`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use sealift_bundle::parallel;
use sealift_manifests::{Digest, Error, ImageRef, Platform, Result, Version, manifest::Component};

use super::runtime::{Driver, ImageRecord};
use crate::host::{Command, Feed, Host};

/// The kubelet's garbage collector leaves an image with this label alone.
const PINNED: &str = "io.cri-containerd.pinned";
/// Set last, so it also says that the import was complete. Its value tells whose image it is.
const OWNER: &str = "sealift.dev/bundle";
/// The one container that [`Driver::run_once`] has at a time.
const TOOL_CONTAINER: &str = "sealift-tool";
const IMPORT_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

/// The settings of containerd's CRI plugin that matter here.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settings {
    pub root: Option<PathBuf>,
    pub snapshotter: Option<String>,
    pub sandbox_image: Option<ImageRef>,
    /// The folders of `hosts.toml` files, joined by colons.
    pub hosts_path: Option<String>,
    /// Each registry's endpoints, in the form that came before `hosts.toml`.
    pub mirrors: BTreeMap<String, Vec<String>>,
}

/// The containerd that this node's kubelet uses.
#[derive(Clone)]
pub struct Containerd {
    host: Host,
    pub socket: PathBuf,
    pub version: Version,
    pub settings: Settings,
}

impl Containerd {
    pub fn at(host: &Host, socket: PathBuf) -> Result<Self> {
        let unsupported = |cause: String| {
            Error::refused(format!("no containerd answers at the kubelet's CRI socket {}: {cause}", socket.display()))
                .hint("sealift stages images into containerd with `ctr`; check `systemctl status containerd`")
        };
        let printed = host
            .run(&ctr(host, &socket).arg("version"))
            .map_err(|error| unsupported(error.message))?;
        let server = printed.split("Server:").nth(1).unwrap_or_default();
        let version = server.split_whitespace().find_map(Version::from_reported);
        let version =
            version.ok_or_else(|| unsupported("`ctr version` names no server version".into()))?;
        // Without the dump, containerd's defaults are the best guess.
        let settings = host
            .run(&Command::new("containerd").args(["config", "dump"]))
            .map(|dump| settings(&dump));
        Ok(Self { host: host.clone(), socket, version, settings: settings.unwrap_or_default() })
    }

    /// `ctr` in the kubelet's namespace, with no subcommand yet.
    pub fn ctr(&self) -> Command {
        ctr(&self.host, &self.socket)
    }

    fn snapshotter_flag(&self) -> Option<String> {
        self.settings.snapshotter.as_ref().map(|name| format!("--snapshotter={name}"))
    }

    fn label(&self, images: &[ImageRef], labels: [String; 2]) -> Result<()> {
        let labelled = parallel::map(images, self.host.system.threads(), |image| {
            self.host.run(&self.ctr().args(["images", "label", &image.to_string()]).args(&labels))
        });
        labelled.into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}

impl Driver for Containerd {
    fn name(&self) -> &'static str {
        "containerd"
    }

    fn sandbox_image(&self) -> Option<ImageRef> {
        self.settings.sandbox_image.clone()
    }

    fn images(&self) -> Result<BTreeMap<ImageRef, ImageRecord>> {
        Ok(self
            .host
            .run(&self.ctr().args(["images", "list"]))?
            .lines()
            .filter_map(image_record)
            .collect())
    }

    fn blobs(&self) -> Result<BTreeSet<Digest>> {
        let listed = self.host.run(&self.ctr().args(["content", "list", "--quiet"]))?;
        Ok(listed.lines().filter_map(|line| line.trim().parse().ok()).collect())
    }

    fn import(&self, platform: Platform, archive: Feed) -> Result<()> {
        // 2.x would hand the work to its transfer service, which wants every platform of an index.
        let local = (self.version.major >= 2).then_some("--local");
        let command =
            self.ctr().args(["images", "import", &format!("--platform={platform}")]).args(local);
        let command = command.args(self.snapshotter_flag()).arg("-").timeout(IMPORT_TIMEOUT);
        self.host.system.run(&command, Some(archive))?.or_fail(&command).map(drop)
    }

    fn root(&self) -> &Path {
        self.settings.root.as_deref().unwrap_or(Path::new("/var/lib/containerd"))
    }

    fn remove(&self, digest: Digest) -> Result<()> {
        let names = self.host.run(&self.ctr().args([
            "images",
            "list",
            "--quiet",
            &format!("target.digest=={digest}"),
        ]))?;
        if names.trim().is_empty() {
            return Ok(());
        }
        self.host
            .run(&self.ctr().args(["images", "delete", "--sync"]).args(names.split_whitespace()))
            .map(drop)
    }

    fn pin(&self, images: &[ImageRef], owner: &str) -> Result<()> {
        self.label(images, [format!("{PINNED}=pinned"), format!("{OWNER}={owner}")])
    }

    fn unpin(&self, images: &[ImageRef]) -> Result<()> {
        self.label(images, [format!("{PINNED}="), format!("{OWNER}=")])
    }

    fn running_containers(&self) -> Result<BTreeSet<String>> {
        let tasks = self.host.run(&self.ctr().args(["tasks", "list"]))?;
        let alive = tasks.lines().filter(|task| !task.contains("STOPPED"));
        Ok(alive.filter_map(|task| task.split_whitespace().next()).map(Into::into).collect())
    }

    fn kill_system_containers(&self, components: &[Component]) -> Result<usize> {
        let filters = components.iter().map(|component| {
            format!(r#"labels."io.kubernetes.pod.namespace"==kube-system,labels."io.kubernetes.container.name"=={component}"#)
        });
        let containers =
            self.host.run(&self.ctr().args(["containers", "list", "--quiet"]).args(filters))?;
        let mut running = self.running_containers()?;
        running.retain(|id| containers.lines().any(|container| container.trim() == id));
        for id in &running {
            // It fails for a container that has just ended by itself.
            self.host
                .system
                .run(&self.ctr().args(["tasks", "kill", "--all", "--signal=SIGKILL", id]), None)?;
        }
        Ok(running.len())
    }

    fn run_once(
        &self,
        image: &ImageRef,
        paths: &[&Path],
        argv: &[String],
        timeout: Duration,
    ) -> Result<String> {
        // What a cut-off run left would block the name. Each of these fails if there is nothing.
        for leftover in [&["tasks", "delete", "--force"][..], &["containers", "delete"]] {
            self.host.system.run(&self.ctr().args(leftover).arg(TOOL_CONTAINER), None)?;
        }
        self.host.system.run(
            &self
                .ctr()
                .arg("snapshots")
                .args(self.snapshotter_flag())
                .args(["delete", TOOL_CONTAINER]),
            None,
        )?;

        let mounts = paths.iter().map(|path| {
            format!(
                "--mount=type=bind,src={},dst={},options=rbind:rw",
                self.host.path(path).display(),
                path.display()
            )
        });
        let command = self
            .ctr()
            .args(["run", "--rm", "--net-host"])
            .args(self.snapshotter_flag())
            .args(mounts);
        self.host.run(
            &command
                .arg(image.lookup_name().to_string())
                .arg(TOOL_CONTAINER)
                .args(argv)
                .timeout(timeout),
        )
    }
}

fn ctr(host: &Host, socket: &Path) -> Command {
    Command::new("ctr")
        .arg(format!("--address={}", host.path(socket).display()))
        .arg("--namespace=k8s.io")
}

/// A row of `ctr images list`: name, type, digest, size, platforms, labels.
fn image_record(row: &str) -> Option<(ImageRef, ImageRecord)> {
    let columns: Vec<&str> = row.split_whitespace().collect();
    let name = columns.first().filter(|name| !name.starts_with("sha256:"))?.parse().ok()?;
    let label = |name: &str| {
        let mut labels = columns.iter().skip(3).flat_map(|column| column.split(','));
        labels
            .find_map(|label| label.strip_prefix(name)?.strip_prefix('='))
            .filter(|value| !value.is_empty())
    };
    let digest = columns.get(2)?.parse().ok()?;
    Some((
        name,
        ImageRecord {
            digest,
            pinned: label(PINNED) == Some("pinned"),
            owner: label(OWNER).map(Into::into),
        },
    ))
}

/// Reads `containerd config dump`, of 1.x or 2.x.
fn settings(dump: &str) -> Settings {
    let config = toml::Value::Table(dump.parse().unwrap_or_default());
    let at = |path: &[&str]| {
        path.iter()
            .try_fold(&config, |value, key| value.get(key))?
            .as_str()
            .filter(|s| !s.is_empty())
    };
    let (v1, v2) = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images");
    let sandbox =
        at(&["plugins", v2, "pinned_images", "sandbox"]).or(at(&["plugins", v1, "sandbox_image"]));
    let mirrors = [v2, v1].into_iter().find_map(|plugin| {
        config.get("plugins")?.get(plugin)?.get("registry")?.get("mirrors")?.as_table()
    });
    let mirrors = mirrors.into_iter().flatten().filter_map(|(registry, mirror)| {
        Some((registry.clone(), mirror.get("endpoint")?.clone().try_into().ok()?))
    });
    Settings {
        hosts_path: at(&["plugins", v2, "registry", "config_path"])
            .or(at(&["plugins", v1, "registry", "config_path"]))
            .map(Into::into),
        mirrors: mirrors.collect(),
        root: at(&["root"]).map(Into::into),
        snapshotter: at(&["plugins", v2, "snapshotter"])
            .or(at(&["plugins", v1, "containerd", "snapshotter"]))
            .map(Into::into),
        sandbox_image: sandbox.and_then(|image| image.parse().ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_give_names_digests_and_pins() {
        let digest = Digest::of("x");
        let row = format!(
            "registry.k8s.io/pause:3.10  t  {digest} 3.1 KiB linux/amd64,linux/arm64 a=b,{PINNED}=pinned,{OWNER}=prod "
        );
        let (name, record) = image_record(&row).unwrap();
        assert_eq!(name.to_string(), "registry.k8s.io/pause:3.10");
        assert_eq!(record, ImageRecord { digest, pinned: true, owner: Some("prod".into()) });
        assert_eq!(image_record(&format!("{digest} t {digest} 1 B - -")), None);
        assert_eq!(image_record("REF TYPE DIGEST SIZE PLATFORMS LABELS"), None);
    }

    #[test]
    fn both_generations_of_settings_read_alike() {
        let v1 = "root = '/d'\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'a.io/p:1'\ncontainerd.snapshotter = 'zfs'";
        let v2 = "root = '/d'\n[plugins.'io.containerd.cri.v1.images']\nsnapshotter = 'zfs'\npinned_images.sandbox = 'a.io/p:1'";
        let expected = Settings {
            root: Some("/d".into()),
            snapshotter: Some("zfs".into()),
            sandbox_image: "a.io/p:1".parse().ok(),
            ..Settings::default()
        };
        assert_eq!([settings(v1), settings(v2)], [expected.clone(), expected]);
    }
}
