//! Why a request failed, in the server's own words. kubectl's complaint is read here, once.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use sealift_manifests::{Error, text};

use crate::kubeconfig::ADMIN_KUBECONFIG;

const LONGEST: usize = 1000;
const LOOK: &str =
    "check the control plane with `kubectl get --raw /readyz`, then run the same command again";

/// Why a request failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ApiError {
    NotFound(String),
    /// Somebody else changed or made the object first.
    Conflict,
    /// There is more to say than that the server is away.
    Refused(Refusal),
    /// The server is away. A write may have taken effect all the same.
    Other(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
    /// The kubeconfig of the request.
    pub credentials: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// 401: the server does not accept the client's certificate.
    Unauthorized,
    /// 403: the client has no right to this request. A server that has just started says so too.
    NoRights,
    /// Validation, a quota, a policy or a webhook has judged the request itself.
    Rejected,
    /// 429 or 5xx: the server, its etcd or a webhook is in trouble. A write may have taken effect.
    Trouble,
    /// The client does not accept the server's certificate.
    Untrusted,
    /// kubectl cannot use the kubeconfig, and has sent nothing.
    BadKubeconfig,
}

impl ApiError {
    /// From all that a failed kubectl printed. `what` is the object of the request.
    pub fn of_kubectl(stderr: &str, what: &str, credentials: &Path) -> Self {
        let is_noise = |line: &str| {
            line.starts_with("Warning:")
                || line.get(1..5).is_some_and(|it| it.parse::<u16>().is_ok())
        };
        let mut said =
            Vec::from_iter(stderr.lines().map(str::trim).filter(|it| !is_noise(it))).join(" ");
        said.truncate(said.floor_char_boundary(LONGEST));
        let message = text::one_line(said.trim().trim_start_matches("error: "));
        let has = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
        let is = |reasons: &[&str]| {
            reasons.iter().any(|reason| message.contains(&format!("Error from server ({reason})")))
        };
        let reason = match () {
            () if is(&["NotFound"]) => return Self::NotFound(what.to_owned()),
            () if is(&["Conflict", "AlreadyExists"]) => return Self::Conflict,
            () if has(&["denied the request", "denied request"]) => Reason::Rejected,
            () if is(&["Forbidden"]) && has(&["forbidden: User \""]) => Reason::NoRights,
            () if is(&["Forbidden", "BadRequest", "Invalid", "RequestEntityTooLarge"]) => {
                Reason::Rejected
            }
            () if has(&["Error from server"]) => Reason::Trouble,
            () if message.starts_with("The ") && has(&[" is invalid"]) => Reason::Rejected,
            () if has(&["You must be logged in", "remote error: tls:"]) => Reason::Unauthorized,
            () if has(&["x509: "]) => Reason::Untrusted,
            () if has(&[
                "error loading config file",
                "Error in configuration",
                "invalid configuration",
            ]) || message.starts_with("tls: ") =>
            {
                Reason::BadKubeconfig
            }
            () if message.is_empty() => return Self::Other("kubectl failed".into()),
            () => return Self::Other(message),
        };
        Self::Refused(Refusal { reason, message, credentials: credentials.to_owned() })
    }

    /// The refusal, if it is for one of `reasons`.
    pub fn refusal(&self, reasons: &[Reason]) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) if reasons.contains(&refusal.reason) => Some(refusal),
            _ => None,
        }
    }

    /// Whether the server was there, and has decided on this very request.
    pub fn is_about_the_object(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::Conflict)
    }
}

impl Refusal {
    fn remedy(&self) -> String {
        let (file, is_admin) =
            (self.credentials.display(), self.credentials == Path::new(ADMIN_KUBECONFIG));
        match self.reason {
            Reason::NoRights if is_admin => "give its group its rights back: `kubectl --kubeconfig /etc/kubernetes/super-admin.conf create clusterrolebinding kubeadm:cluster-admins --clusterrole cluster-admin --group kubeadm:cluster-admins`; where that file is missing, `kubeadm init phase kubeconfig super-admin` makes it from ca.key, or your CA can sign a certificate for the group system:masters".into(),
            Reason::NoRights => "see that this Node exists, that the API server has `Node` in --authorization-mode, and that kube-system has the RoleBindings kubeadm:nodes-kubeadm-config and kubeadm:kubelet-config; `kubeadm init phase upload-config all --config FILE` makes those again".into(),
            Reason::Unauthorized => format!("check this node's clock, and whether the certificate in {file} has expired or is of another CA: `sealift-node certs check` says, and `sealift-node certs renew` replaces it"),
            Reason::Untrusted => format!("check this node's clock and the server's address in {file}; on a control-plane node, `sealift-node certs check` shows the server's certificate, and `sealift-node certs renew` replaces an expired one"),
            Reason::BadKubeconfig => format!("correct {file}, or restore it from a backup"),
            Reason::Rejected => "correct what the server names, or exempt this request from that policy or webhook".into(),
            Reason::Trouble if self.message.contains("etcdserver:") => "the trouble is etcd's: `sealift-node plan` on a control-plane node shows what its members say".into(),
            Reason::Trouble if self.message.contains("failed calling webhook") => "bring that webhook's server back, or set its failurePolicy to Ignore for the upgrade".into(),
            Reason::Trouble => LOOK.into(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.credentials.display();
        match self.reason {
            Reason::Unauthorized => {
                write!(f, "the API server does not accept the credentials in {file} (401)")
            }
            Reason::NoRights => write!(f, "the user of {file} lacks rights (403)"),
            Reason::Rejected => write!(f, "the API server rejects the request"),
            Reason::Trouble => write!(f, "the API server answers with an error"),
            Reason::Untrusted => write!(f, "the API server's certificate is not valid for {file}"),
            Reason::BadKubeconfig => write!(f, "kubectl cannot use {file}"),
        }?;
        write!(f, ": {}", self.message)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound(what) => write!(f, "the API server has no {what}"),
            Self::Conflict => f.write_str("the object was changed by somebody else"),
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Other(cause) => write!(f, "no answer from the API server: {cause}"),
        }
    }
}

/// Any of them may pass once a server has finished starting, so none is final here.
impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::failed(error.to_string()).hint(match &error {
            ApiError::Refused(refusal) => refusal.remedy(),
            _ => LOOK.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Reason::*, *};

    fn of(stderr: &str) -> ApiError {
        ApiError::of_kubectl(stderr, "x", ADMIN_KUBECONFIG.as_ref())
    }

    #[test]
    fn a_server_that_answered_is_never_called_silent() {
        for (reason, said) in [
            (
                NoRights,
                r#"Error from server (Forbidden): nodes is forbidden: User "a" cannot list resource "nodes""#,
            ),
            (Unauthorized, "error: You must be logged in to the server (Unauthorized)"),
            (
                Rejected,
                r#"Error from server (Forbidden): pods "a" is forbidden: a mirror pod may not reference secrets"#,
            ),
            (Rejected, r#"Error from server: admission webhook "a" denied the request: x509: no"#),
            (
                Rejected,
                "The Pod \"a\" is invalid: \n* spec.a: Required value\n* spec.b: Required value",
            ),
            (Trouble, "Error from server: etcdserver: mvcc: database space exceeded"),
            (
                Trouble,
                r#"Error from server (InternalError): failed calling webhook "a": x509: expired"#,
            ),
            (
                Untrusted,
                "Unable to connect to the server: tls: failed to verify certificate: x509: certificate has expired",
            ),
            (BadKubeconfig, "error: tls: private key does not match public key"),
        ] {
            let error =
                of(&format!("E0102 08:00:00.1 memcache.go:265] noise\nWarning: old\n{said}\n"));
            assert!(error.refusal(&[reason]).is_some(), "{error:?}");
            let (shown, last) = (error.to_string(), said.rsplit(": ").next().unwrap());
            assert!(
                shown.ends_with(last) && !shown.contains("no answer") && !shown.contains("noise"),
                "{shown}"
            );
        }
        let away = of("The connection to the server 10.0.0.1:6443 was refused");
        assert!(away.to_string().starts_with("no answer from the API server: The connection"));
        assert_eq!(of("Error from server (AlreadyExists): a"), ApiError::Conflict);
    }

    #[test]
    fn a_lack_of_rights_names_the_file_and_the_binding() {
        let error = Error::from(of(
            r#"Error from server (Forbidden): a is forbidden: User "b" cannot get"#,
        ));
        assert!(error.message.contains("admin.conf lacks rights"), "{error}");
        assert!(error.hint.unwrap().contains("create clusterrolebinding kubeadm:cluster-admins"));
    }
}
