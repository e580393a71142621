//! What a package repository asks of a client: a password, a certificate, or both.

use std::env;
use std::path::Path;

use sealift_bundle::cli::read_small;
use sealift_manifests::repository::Login;
use sealift_manifests::{Error, Result};

use super::{Failure, Net, credentials};

const MAX_PEM: u64 = 1 << 20;

/// The secrets that a [`Login`] names.
#[derive(Default)]
pub struct Access {
    pub(super) password: Option<credentials::Login>,
    /// One that shows the certificate.
    pub(super) client: Option<reqwest::Client>,
}

impl Access {
    /// Reads them from the environment, and from files under `folder`. No error quotes them.
    pub fn new(net: &Net, login: &Login, folder: &Path) -> Result<Self> {
        let mut access = Self::default();
        if let Some((user, name)) = login.user.as_ref().zip(login.password_env.as_ref()) {
            let password =
                env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| {
                    // Its name is not shown, in case it is the password itself.
                    Error::usage("the variable that `login.passwordEnv` names is not set")
                        .hint(format!("set it to the password of {user}"))
                })?;
            // A secret that was stored from a file ends as that file did.
            access.password =
                Some((user.clone(), password.trim_end_matches(['\r', '\n']).to_owned()));
        }
        if let Some(certificate) = &login.certificate {
            let mut pem = Vec::new();
            for name in login.private_key.iter().chain([certificate]) {
                let bytes = read_small(&folder.join(name), MAX_PEM)?;
                pem.extend(sealift_manifests::text::decode(&bytes).unwrap_or_default().bytes());
                pem.push(b'\n');
            }
            let unusable = |error| {
                let cause = Failure::transport(error).cause;
                Error::usage(format!("cannot use the client certificate {certificate}: {cause}")).hint(
                    "give it in PEM, with its unencrypted key in the same file or as `login.privateKey`",
                )
            };
            let identity = reqwest::Identity::from_pem(&only_identity(&pem)).map_err(unusable)?;
            access.client = Some(net.make_client(Some(identity)).map_err(unusable)?);
        }
        Ok(access)
    }
}

/// Red Hat's entitlement certificates have further blocks, of kinds that are not TLS's.
fn only_identity(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem);
    let is_needed = |block: &&str| {
        block
            .split("-----")
            .next()
            .is_some_and(|kind| kind == "CERTIFICATE" || kind.ends_with("PRIVATE KEY"))
    };
    let blocks = text.split("-----BEGIN ").skip(1).filter(is_needed);
    String::from_iter(blocks.flat_map(|block| ["-----BEGIN ", block])).into_bytes()
}
