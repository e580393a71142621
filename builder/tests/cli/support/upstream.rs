//! A stand-in for upstream: release files under /release and a registry under /v2, with tiny content.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::server::{Reply, Request, Server};
use super::sha256;

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const DOCKER_LIST: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// Sees each request with the reply that upstream would give, and may give another.
type Fault = Arc<dyn Fn(&Request, Reply) -> Reply + Send + Sync>;

#[derive(Default)]
struct State {
    files: HashMap<String, Reply>,
    fault: Option<Fault>,
}

pub struct Upstream {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

impl Upstream {
    /// Serves 1.33.4 and 1.34.3 for amd64 and arm64, and busybox:1.
    pub fn start(tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let server = Server::start(tls, move |request| {
            let (reply, fault) = {
                let mut state = shared.lock().unwrap();
                let reply = match request.method.as_str() {
                    "POST" | "PATCH" | "PUT" => accept(&mut state.files, request),
                    _ => answer(&state.files, request),
                };
                (reply, state.fault.clone())
            };
            match fault {
                Some(fault) => fault(request, reply),
                None => reply,
            }
        });
        let upstream = Self { server, state };
        upstream.put("/v2/", Reply::new(200, "{}"));
        upstream.release("1.33.4");
        upstream.release("1.34.3");
        upstream.image("busybox", "1", "first");
        upstream
    }

    pub fn fault(&self, fault: impl Fn(&Request, Reply) -> Reply + Send + Sync + 'static) {
        self.state.lock().unwrap().fault = Some(Arc::new(fault));
    }

    pub fn put(&self, path: &str, reply: Reply) {
        self.state.lock().unwrap().files.insert(path.to_owned(), reply);
    }

    /// Takes away every path that begins so.
    pub fn remove(&self, start: &str) {
        self.state.lock().unwrap().files.retain(|path, _| !path.starts_with(start));
    }

    pub fn get(&self, path: &str) -> Vec<u8> {
        self.state.lock().unwrap().files[path].body.clone()
    }

    /// Another server with the same content, and its repositories under `prefix`.
    pub fn mirror(&self, prefix: &str) -> Self {
        let mirror = Self::start(None);
        for (path, reply) in &self.state.lock().unwrap().files {
            mirror.put(&path.replacen("/v2/", &format!("/v2/{prefix}/"), 1), reply.clone());
        }
        mirror
    }

    /// Publishes a release file with its checksum.
    pub fn file(&self, path: &str, content: &[u8]) {
        self.put(&format!("/release/{path}"), Reply::new(200, content));
        self.put(
            &format!("/release/{path}.sha256"),
            Reply::new(200, &sha256(content)["sha256:".len()..]),
        );
    }

    /// Publishes a version as the newest of its minor. Its kubeadm is a script that lists its images.
    pub fn release(&self, version: &str) {
        let minor = version.split('.').nth(1).unwrap();
        self.put(
            &format!("/release/stable-1.{minor}.txt"),
            Reply::new(200, format!("v{version}\n")),
        );
        let mut images = vec![
            ("coredns/coredns", format!("v1.{minor}.0")),
            ("pause", "3.10".to_owned()),
            ("etcd", format!("3.{minor}.0-0")),
        ];
        for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"] {
            images.push((name, format!("v{version}")));
        }
        let mut script = format!(
            "#!/bin/sh\n[ \"$*\" = 'config images list --kubernetes-version v{version}' ] || exit 1\n"
        );
        // No program that the builder runs may see a signing key or its passphrase.
        script += "! env | grep -q -e 'PRIVATE KEY' -e ^SEALIFT_PASSPHRASE || exit 1\n";
        for (name, tag) in &images {
            self.image(name, tag, "first");
            script += &format!("echo registry.k8s.io/{name}:{tag}\n");
        }
        for arch in ["amd64", "arm64"] {
            self.file(
                &format!("v{version}/bin/linux/{arch}/kubeadm"),
                format!("{script}# {arch}\n").as_bytes(),
            );
            for name in ["kubelet", "kubectl"] {
                let content = format!("{name} {version} {arch}\n").repeat(2000);
                self.file(&format!("v{version}/bin/linux/{arch}/{name}"), content.as_bytes());
            }
        }

        let constants = format!(
            "const (\n\tDefaultEtcdVersion = \"0.0.0-0\"\n\tCoreDNSVersion = \"v1.{minor}.0\"\n\tPauseVersion = \"3.10\"\n)\n\
             var (\n\tSupportedEtcdVersion = map[uint8]string{{\n\t\t20: \"3.4.0-0\",\n\t\t{minor}: \"3.{minor}.0-0\",\n\t}}\n)\n"
        );
        let mut source = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            flate2::Compression::fast(),
        ));
        for (path, text) in [
            ("pkg/constants/constants.go", ""),
            ("cmd/kubeadm/app/constants/constants.go", &constants),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            source.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
        self.file(
            &format!("v{version}/kubernetes-src.tar.gz"),
            &source.into_inner().unwrap().finish().unwrap(),
        );
    }

    /// Publishes a Docker manifest list for amd64 and arm64/v8, and returns its digest.
    pub fn image(&self, repository: &str, tag: &str, salt: &str) -> String {
        let seed = format!("{tag} {salt}");
        let amd64 = self.manifest(repository, DOCKER_MANIFEST, "amd64", &seed);
        let mut arm64 = self.manifest(repository, DOCKER_MANIFEST, "arm64", &seed);
        arm64["platform"]["variant"] = "v8".into();
        self.tag(repository, tag, &self.index(repository, DOCKER_LIST, &[amd64, arm64]))
    }

    /// Publishes a one-layer image, and returns its descriptor.
    pub fn manifest(&self, repository: &str, media_type: &str, arch: &str, seed: &str) -> Value {
        let platform =
            json!({"os": if arch == "unknown" { arch } else { "linux" }, "architecture": arch});
        let config = self.blob(
            repository,
            "blobs",
            "application/vnd.oci.image.config.v1+json",
            platform.to_string().as_bytes(),
        );
        let layer = layer(repository, arch, seed);
        let mut layer =
            self.blob(repository, "blobs", "application/vnd.oci.image.layer.v1.tar", &layer);
        layer["urls"] = json!([format!("{}/foreign-layer", self.server.url)]);
        let manifest = json!({"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [layer]});
        let mut descriptor = self.document(repository, media_type, &manifest);
        descriptor["platform"] = platform;
        descriptor
    }

    pub fn index(&self, repository: &str, media_type: &str, children: &[Value]) -> Value {
        self.document(
            repository,
            media_type,
            &json!({"schemaVersion": 2, "mediaType": media_type, "manifests": children}),
        )
    }

    /// Indented, so that a client that wrote the document anew would change its digest.
    pub fn document(&self, repository: &str, media_type: &str, document: &Value) -> Value {
        self.blob(repository, "manifests", media_type, format!("{document:#}\n").as_bytes())
    }

    pub fn tag(&self, repository: &str, tag: &str, descriptor: &Value) -> String {
        let digest = descriptor["digest"].as_str().unwrap();
        let reply = self.state.lock().unwrap().files
            [&format!("/v2/{repository}/manifests/{digest}")]
            .clone();
        self.put(&format!("/v2/{repository}/manifests/{tag}"), reply);
        digest.to_owned()
    }

    pub fn blob(&self, repository: &str, kind: &str, media_type: &str, content: &[u8]) -> Value {
        let digest = sha256(content);
        let reply = Reply::new(200, content)
            .header("Content-Type", media_type)
            .header("Docker-Content-Digest", &digest);
        self.put(&format!("/v2/{repository}/{kind}/{digest}"), reply);
        json!({"mediaType": media_type, "digest": digest, "size": content.len()})
    }
}

/// The bytes of the layer that [`Upstream::manifest`] publishes.
pub fn layer(repository: &str, arch: &str, seed: &str) -> Vec<u8> {
    format!("layer of {repository} {seed} for {arch}\n").repeat(200).into_bytes()
}

fn answer(files: &HashMap<String, Reply>, request: &Request) -> Reply {
    let Some(mut reply) = files.get(request.path()).cloned() else {
        return Reply::new(404, r#"{"errors":[{"code":"NOT_FOUND","message":"no such object"}]}"#);
    };
    let Some(range) = request.header("range") else { return reply };
    let start: usize = range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap();
    let total = reply.body.len();
    if start >= total {
        return Reply::new(416, "");
    }
    reply.status = 206;
    reply.body.drain(..start);
    reply.header("Content-Range", format!("bytes {start}-{}/{total}", total - 1))
}

/// Takes a push whose blobs each come in one piece.
fn accept(files: &mut HashMap<String, Reply>, request: &Request) -> Reply {
    let (path, body) = (request.path(), request.body.clone());
    let stored = |body: Vec<u8>, media_type: &str| {
        let digest = sha256(&body);
        let reply = Reply::new(200, body).header("Content-Type", media_type);
        (reply.header("Docker-Content-Digest", &digest), digest)
    };
    if let Some((repository, _)) = path.split_once("/manifests/") {
        let (reply, digest) = stored(body, request.header("content-type").unwrap());
        files.insert(format!("{repository}/manifests/{digest}"), reply.clone());
        files.insert(path.to_owned(), reply);
    } else if !body.is_empty() {
        let (reply, digest) = stored(body, "application/octet-stream");
        let (repository, _) = path.split_once("/blobs/").unwrap();
        files.insert(format!("{repository}/blobs/{digest}"), reply);
    }
    Reply::new(if request.method == "PUT" { 201 } else { 202 }, "").header("Location", path)
}
