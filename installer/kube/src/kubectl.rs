//! Requests to the API server. Reads use raw paths, so they need no discovery and write no cache.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use sealift_host::{Command, Host, feed};
use sealift_manifests::{Error, NodeName, Result, Version, kubeadm::ClusterConfiguration};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    ApiError, Reason,
    direct::{self, Direct},
    objects::{ConfigMap, List, Node, Pod},
};

const DISCOVERY_CACHE: &str = "/run/sealift/kubectl";

/// kubectl with one set of credentials.
#[derive(Clone)]
pub struct Kubectl {
    host: Host,
    program: PathBuf,
    credentials: PathBuf,
    connection: Vec<String>,
}

impl Kubectl {
    /// `program` is a real path; `kubeconfig` is the node's.
    pub fn new(host: &Host, program: &Path, kubeconfig: impl AsRef<Path>) -> Self {
        let credentials = kubeconfig.as_ref().to_owned();
        let connection = vec![format!("--kubeconfig={}", host.path(kubeconfig).display())];
        Self { host: host.clone(), program: program.to_owned(), credentials, connection }
    }

    /// The same kubectl as a plain HTTPS client of another server, such as etcd.
    pub fn connected_by(&self, flags: impl IntoIterator<Item = String>) -> Self {
        Self {
            connection: ["--kubeconfig=/dev/null".to_owned()].into_iter().chain(flags).collect(),
            ..self.clone()
        }
    }

    /// The same credentials, with flags that override the kubeconfig.
    pub fn with(mut self, flags: impl IntoIterator<Item = String>) -> Self {
        self.connection.extend(flags);
        self
    }

    /// kubectl with its credentials and no subcommand yet.
    pub fn command(&self) -> Command {
        let cache = format!("--cache-dir={}", self.host.path(DISCOVERY_CACHE).display());
        Command::new(&self.program).env("KUBERC", "off").args(&self.connection).arg(cache)
    }

    /// `what` names the object in an error. `args` make kubectl send the same.
    fn request(
        &self,
        (method, path): (&str, &str),
        what: &str,
        args: &[&str],
        body: Option<&Value>,
    ) -> Result<String, ApiError> {
        let direct = Direct::of(&self.host, &self.connection);
        let reply = match direct.and_then(|direct| direct.send(method, path, body)) {
            Some(reply) => reply,
            None => {
                let timeout = format!("--request-timeout={}s", direct::TIMEOUT.as_secs());
                let input = body.map(|body| feed(body.to_string(), "kubectl"));
                let finished = self.host.system.run(&self.command().arg(timeout).args(args), input);
                let finished = finished.map_err(|error| ApiError::Other(error.message))?;
                if finished.succeeded() { Ok(finished.stdout) } else { Err(finished.stderr) }
            }
        };
        reply.map_err(|complaint| ApiError::of_kubectl(&complaint, what, &self.credentials))
    }

    fn raw(
        &self,
        method: &str,
        verb: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String, ApiError> {
        let args =
            Vec::from_iter([verb, "--raw", path].into_iter().chain(body.map(|_| "--filename=-")));
        self.request((method, path), path, &args, body)
    }

    pub fn get_text(&self, path: &str) -> Result<String, ApiError> {
        self.raw("GET", "get", path, None)
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        parse(path, &self.get_text(path)?)
    }

    pub fn get_if_exists<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.get(path) {
            Err(ApiError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A whole list, fetched in pages. `query` holds selectors, as `(parameter, text)`.
    pub fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<List<T>, ApiError> {
        let mut list: List<T> = self.get(&url(path, &[query, &[("limit", "500")]].concat()))?;
        while !list.metadata.next_page.is_empty() {
            let page = [("limit", "500"), ("continue", &list.metadata.next_page)];
            let page: List<T> = self.get(&url(path, &[query, &page].concat()))?;
            list.items.extend(page.items);
            list.metadata = page.metadata;
        }
        Ok(list)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, ApiError> {
        parse(path, &self.raw("POST", "create", path, Some(body))?)
    }

    pub fn put<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, ApiError> {
        parse(path, &self.raw("PUT", "replace", path, Some(body))?)
    }

    pub fn delete_if_exists(&self, path: &str) -> Result<(), ApiError> {
        match self.raw("DELETE", "delete", path, None) {
            Err(ApiError::NotFound(_)) => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    pub fn create_or_replace(
        &self,
        collection: &str,
        name: &str,
        object: &Value,
    ) -> Result<(), ApiError> {
        match self.post::<Value>(collection, object) {
            Err(ApiError::Conflict) => {
                self.put::<Value>(&format!("{collection}/{name}"), object).map(drop)
            }
            made => made.map(drop),
        }
    }

    /// Applies a JSON merge patch.
    pub fn patch_node(&self, name: &NodeName, patch: &Value) -> Result<Node, ApiError> {
        let args = [
            "patch",
            "node",
            name.as_str(),
            "--type=merge",
            "--patch-file=/dev/stdin",
            "--output=json",
        ];
        let (path, what) = (format!("/api/v1/nodes/{name}"), format!("Node {name}"));
        parse(&what, &self.request(("PATCH", &path), &what, &args, Some(patch))?)
    }

    pub fn nodes(&self) -> Result<Vec<Node>, ApiError> {
        Ok(self.list("/api/v1/nodes", &[])?.items)
    }

    pub fn node(&self, name: &NodeName) -> Result<Node, ApiError> {
        self.get(&format!("/api/v1/nodes/{name}"))
    }

    /// The version of whichever API server answers.
    pub fn server_version(&self) -> Result<Version, ApiError> {
        let reply: Value = self.get("/version")?;
        let version = reply["gitVersion"].as_str().and_then(Version::from_reported);
        version.ok_or_else(|| ApiError::Other(format!("its version is {}", reply["gitVersion"])))
    }

    /// The Nodes that the user's label selector matches.
    pub fn node_names(&self, selector: &str) -> Result<BTreeSet<NodeName>> {
        match self.list::<Node>("/api/v1/nodes", &[("labelSelector", selector)]) {
            Err(ApiError::Refused(refusal)) if refusal.reason == Reason::Rejected => {
                Err(Error::usage(format!("--selector {selector:?}: {}", refusal.message))
                    .hint("write it as for `kubectl get nodes -l`"))
            }
            listed => listed?.items.iter().map(Node::name).collect(),
        }
    }

    /// The pods of all namespaces that have not ended.
    pub fn live_pods<T: DeserializeOwned>(&self) -> Result<Vec<T>, ApiError> {
        let alive = [("fieldSelector", "status.phase!=Succeeded,status.phase!=Failed")];
        Ok(self.list("/api/v1/pods", &alive)?.items)
    }

    /// The pods in kube-system that a label selector matches.
    pub fn system_pods(&self, selector: &str) -> Result<Vec<Pod>, ApiError> {
        Ok(self.list("/api/v1/namespaces/kube-system/pods", &[("labelSelector", selector)])?.items)
    }

    /// The mirror pods of every control plane's static pods.
    pub fn control_plane_pods(&self) -> Result<Vec<Pod>, ApiError> {
        self.system_pods("tier=control-plane")
    }

    /// One key of a ConfigMap in kube-system.
    pub fn system_setting(&self, config_map: &str, key: &str) -> Result<String, ApiError> {
        let mut found: ConfigMap =
            self.get(&format!("/api/v1/namespaces/kube-system/configmaps/{config_map}"))?;
        found
            .data
            .remove(key)
            .ok_or_else(|| ApiError::NotFound(format!("{key} in the ConfigMap {config_map}")))
    }

    /// kubeadm's settings. A kubelet's credentials are enough.
    pub fn cluster_configuration(&self) -> Result<ClusterConfiguration> {
        ClusterConfiguration::parse(&self.system_setting("kubeadm-config", "ClusterConfiguration")?)
            .map_err(|error| {
                Error::refused(format!("the ConfigMap kubeadm-config: {error}"))
                    .hint("correct it with `kubectl -n kube-system edit configmap kubeadm-config`")
            })
    }
}

fn parse<T: DeserializeOwned>(what: &str, reply: &str) -> Result<T, ApiError> {
    serde_json::from_str(reply)
        .map_err(|cause| ApiError::Other(format!("cannot read its reply for {what}: {cause}")))
}

/// A path with a query whose values stay values.
pub fn url(path: &str, query: &[(&str, &str)]) -> String {
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish()
    )
}
