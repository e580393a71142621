//! The rotation as the cluster knows it. Certificates are in a ConfigMap that kubelets may read.
//!
//! The new keys cross to the other control planes in a Secret that is gone when the first phase
//! ends. Each is encrypted with the key that it replaces, which only control planes have.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
};
use sealift_manifests::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Cas, Phase};
use crate::{
    certs::{PrivateKey, inventory::Ca},
    kube::{ApiError, Kubectl},
};

const NAME: &str = "sealift-ca-rotation";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles";
const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shared {
    pub cas: Cas,
    /// The last phase that has ended.
    pub done: Option<Phase>,
    /// Pods created since trust the new cluster CA.
    pub published: Option<Timestamp>,
}

fn put(api: &Kubectl, collection: &str, kind: &str, mut object: Value) -> Result<()> {
    let is_core = collection.starts_with("/api/");
    object["apiVersion"] = if is_core { "v1" } else { "rbac.authorization.k8s.io/v1" }.into();
    (object["kind"], object["metadata"]) = (kind.into(), json!({"name": NAME}));
    match api.post::<Value>(collection, &object) {
        Err(ApiError::Conflict) => api.put::<Value>(&format!("{collection}/{NAME}"), &object)?,
        made => made?,
    };
    Ok(())
}

fn delete(api: &Kubectl, collection: &str) -> Result<()> {
    match api.delete(&format!("{collection}/{NAME}")) {
        Err(ApiError::NotFound(_)) => Ok(()),
        deleted => Ok(deleted?),
    }
}

impl Shared {
    pub fn get(api: &Kubectl) -> Result<Option<Self>> {
        let object = match api.get_if_exists::<Value>(&format!("{CONFIG_MAPS}/{NAME}")) {
            // A kubelet may ask for it only while it exists.
            Err(ApiError::Other(cause)) if cause.contains("(Forbidden)") => None,
            object => object?,
        };
        let read = |object: Value| {
            serde_json::from_str(object["data"]["rotation"].as_str().unwrap_or_default()).map_err(|cause| {
                Error::refused(format!("cannot read the ConfigMap {NAME}: {cause}")).hint(
                    "delete it from kube-system; `certs rotate-ca trust` makes it again from a control plane's record",
                )
            })
        };
        object.map(read).transpose()
    }

    pub fn put(&self, api: &Kubectl) -> Result<()> {
        let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get"]});
        put(api, ROLES, "Role", json!({"rules": [rule]}))?;
        let group = "rbac.authorization.k8s.io";
        let binding = json!({
            "roleRef": {"apiGroup": group, "kind": "Role", "name": NAME},
            "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:nodes"}],
        });
        put(api, BINDINGS, "RoleBinding", binding)?;
        put(api, CONFIG_MAPS, "ConfigMap", json!({"data": {"rotation": json!(self).to_string()}}))
    }

    /// The ConfigMap goes last: until then, a rerun finds the rotation.
    pub fn remove(api: &Kubectl) -> Result<()> {
        [SECRETS, BINDINGS, ROLES, CONFIG_MAPS]
            .iter()
            .try_for_each(|collection| delete(api, collection))
    }
}

/// `sealed` is from [`seal`].
pub fn offer_keys(api: &Kubectl, sealed: &BTreeMap<Ca, String>) -> Result<()> {
    put(api, SECRETS, "Secret", json!({"data": sealed}))
}

pub fn offered_keys(api: &Kubectl) -> Result<BTreeMap<Ca, String>> {
    let secret = api.get_if_exists::<Value>(&format!("{SECRETS}/{NAME}"))?;
    Ok(secret.and_then(|secret| Deserialize::deserialize(&secret["data"]).ok()).unwrap_or_default())
}

pub fn withdraw_keys(api: &Kubectl) -> Result<()> {
    delete(api, SECRETS)
}

fn cipher(old: &PrivateKey) -> LessSafeKey {
    let secret = Salt::new(HKDF_SHA256, NAME.as_bytes()).extract(&old.der);
    let key = secret.expand(&[], &AES_256_GCM).expect("one key is within HKDF's limit");
    LessSafeKey::new(UnboundKey::from(key))
}

pub fn seal(old: &PrivateKey, new_pem: &str) -> Result<String> {
    let (mut nonce, mut data) = ([0; NONCE_LEN], new_pem.as_bytes().to_vec());
    getrandom::fill(&mut nonce)
        .map_err(|cause| Error::failed(format!("the system gave no randomness: {cause}")))?;
    cipher(old)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut data)
        .expect("a key is within AES-GCM's limit");
    Ok(BASE64_STANDARD.encode([&nonce[..], &data].concat()))
}

pub fn unseal(old: &PrivateKey, sealed: &str) -> Option<PrivateKey> {
    let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
    let (nonce, data) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
    let nonce = Nonce::assume_unique_for_key(*nonce);
    PrivateKey::from_pem(cipher(old).open_in_place(nonce, Aad::empty(), data).ok()?)
}
