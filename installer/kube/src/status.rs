//! The server's own account of a request that has failed.

use sealift_host::net::Response;
use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Of HTTP.
    pub code: u16,
    /// Such as `Invalid` or `AlreadyExists`.
    pub reason: String,
    pub message: String,
    pub details: Details,
}

/// The object that is at fault.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Details {
    pub kind: String,
    pub name: String,
}

/// A webhook or a policy picks its own code and reason, and several of the server's own refusals
/// share theirs. Only the server's fixed phrases tell these apart, so they are known here alone.
impl Status {
    /// A health endpoint or a load balancer sends plain text.
    pub fn of(reply: &Response) -> Self {
        let mut status: Self = serde_json::from_str(reply.body()).unwrap_or_default();
        if status.message.is_empty() {
            // A health endpoint also lists the dozens of checks that have passed.
            let failures = reply.body().lines().filter(|line| !line.starts_with("[+]"));
            status.message = Vec::from_iter(failures).join(" ");
        }
        Self { code: reply.status().as_u16(), ..status }
    }

    pub(crate) fn is_denied_by_admission(&self) -> bool {
        self.message.starts_with("admission webhook \"")
            || self.message.contains(" is forbidden: ValidatingAdmissionPolicy ")
    }

    /// A policy denies everything until a server that has just started has read its parameters.
    pub(crate) fn is_policy_unready(&self) -> bool {
        self.message.contains(" denied request: failed to configure ")
    }

    pub(crate) fn is_denied_by_authorization(&self) -> bool {
        self.message.contains("forbidden: User \"")
    }

    pub(crate) fn is_over_quota(&self) -> bool {
        self.message.contains(" is forbidden: exceeded quota")
    }

    pub(crate) fn is_webhook_down(&self) -> bool {
        self.message.contains("failed calling webhook")
    }

    /// A server-side apply with an unknown field fails with 500.
    pub(crate) fn is_against_the_schema(&self) -> bool {
        self.message.starts_with("failed to create typed patch object")
    }

    pub(crate) fn is_from_etcd(&self) -> bool {
        self.message.contains("etcdserver:")
    }

    /// What the server's own validation says against changing the object of this kind and name, if
    /// that is a field which cannot change. A webhook's words always follow the server's.
    pub fn immutable_field(&self, group: &str, kind: &str, name: &str) -> Option<&str> {
        const IMMUTABLE: [&str; 6] = [
            "immutable",
            "may not change",
            "may not be changed",
            "cannot change roleRef",
            "Forbidden: updates to",
            "Forbidden: pod updates",
        ];
        let kind = format!("{kind}.{group}");
        let opening = format!("{} \"{name}\" is invalid: ", kind.trim_end_matches('.'));
        let cause = self.message.strip_prefix(&opening).filter(|_| self.reason == "Invalid")?;
        IMMUTABLE.iter().any(|words| cause.contains(words)).then_some(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_validation_makes_a_field_immutable() {
        let of = |reason: &str, message: &str| {
            let status =
                Status { reason: reason.into(), message: message.into(), ..Status::default() };
            status.immutable_field("apps", "Deployment", "web").map(String::from)
        };
        let cause = "spec.selector: Invalid value: {}: field is immutable";
        let own = format!(r#"Deployment.apps "web" is invalid: {cause}"#);
        assert_eq!(of("Invalid", &own).unwrap(), cause);
        assert_eq!(of("", &own), None);
        for other in [
            r#"admission webhook "a" denied the request: the image is immutable"#,
            &format!("admission webhook \"a\" denied the request:\n{own}"),
            r#"deployments.apps "web" is forbidden: ValidatingAdmissionPolicy 'a' with binding 'a' denied request: field is immutable"#,
            r#"Deployment.apps "web" is invalid: spec.replicas: must be greater than or equal to 0"#,
            r#"Deployment.apps "other" is invalid: spec.selector: field is immutable"#,
        ] {
            assert_eq!(of("Invalid", other), None, "{other}");
        }
    }
}
