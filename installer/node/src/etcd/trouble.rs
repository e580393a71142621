//! What is wrong with an etcd member, in its own words.

use sealift_kube::{ApiError, Reason};
use sealift_manifests::{Error, text};
use serde::Deserialize;

pub const LOOK: &str = "read that member's log (for stacked etcd, /var/log/pods/kube-system_etcd-*), then run the same command again";

/// The reply to `/v3/maintenance/status`, in which numbers are text.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    header: Header,
    db_size: String,
    db_size_in_use: String,
    errors: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Header {
    revision: String,
}

/// For a request that failed.
pub fn of_request(endpoint: &str, error: ApiError) -> Error {
    const CERTIFICATES: &str = "check the clocks; `sealift-node certs check` on that member's node and on this one shows the certificates, and `sealift-node certs renew` replaces expired ones";
    let (what, hint) = match error {
        ApiError::NoAnswer(cause) => (format!("does not answer: {cause}"), LOOK),
        ApiError::Refused(it) => match it.reason {
            Reason::Untrusted => {
                (format!("has a certificate that is not valid: {}", it.message()), CERTIFICATES)
            }
            Reason::Unauthorized | Reason::BadKubeconfig => (
                format!(
                    "cannot be reached with the API server's client certificate: {}",
                    it.message()
                ),
                CERTIFICATES,
            ),
            _ => (format!("is not healthy: {}", it.message()), LOOK),
        },
        _ => ("does not answer as etcd does".into(), LOOK),
    };
    Error::failed(format!("etcd at {endpoint} {what}")).hint(hint)
}

/// An alarm holds for all members and never passes by itself, so it is a refusal. `etcdctl` is how the
/// operator runs that program.
pub fn of_status(endpoint: &str, status: &Status, etcdctl: &str) -> Option<Error> {
    let has = |alarm: &str| status.errors.iter().any(|error| error.contains(alarm));
    let size = |bytes: &str| text::size(bytes.parse().unwrap_or_default());
    let said = text::list(status.errors.iter().map(|error| error.trim()));
    Some(match () {
        () if has("CORRUPT") => Error::refused(format!("etcd has raised the alarm CORRUPT, and accepts no requests: {said}")).hint(format!(
            "restore etcd from a snapshot; or, if the other members are a majority, replace the member that `{etcdctl} alarm list` names"
        )),
        () if has("NOSPACE") => Error::refused(format!(
            "etcd has raised the alarm NOSPACE, and accepts no writes: a database has reached its quota. That at {endpoint} has {}, of which {} are in use",
            size(&status.db_size),
            size(&status.db_size_in_use)
        ))
        .hint(format!(
            "run `{etcdctl} compact {}`, then the same with `defrag --cluster` and with `alarm disarm`; if the data itself is too large, raise --quota-backend-bytes first",
            status.header.revision
        )),
        () if said.is_empty() => return None,
        () => Error::failed(format!("etcd at {endpoint} is not healthy: {said}")).hint(LOOK),
    })
}

#[cfg(test)]
mod tests {
    use sealift_manifests::ErrorKind;
    use serde_json::json;

    use super::*;

    fn said(errors: &[&str]) -> Option<Error> {
        let status = json!({"header": {"revision": "77"}, "dbSize": "2048", "dbSizeInUse": "1024", "errors": errors});
        of_status("e", &serde_json::from_value(status).unwrap(), "etcdctl")
    }

    #[test]
    fn an_alarm_is_named_with_its_own_remedy() {
        let full = said(&["memberID:1 alarm:NOSPACE "]).unwrap();
        assert!(
            full.kind == ErrorKind::Refused && full.message.contains("2.0 KiB, of which 1.0 KiB"),
            "{full}"
        );
        assert!(full.hint.unwrap().starts_with("run `etcdctl compact 77`"));
        assert!(said(&["memberID:1 alarm:CORRUPT "]).unwrap().hint.unwrap().contains("snapshot"));
        assert!(said(&["etcdserver: no leader"]).unwrap().message.ends_with("no leader"));
        assert_eq!(said(&[]), None);
    }

    #[test]
    fn an_expired_certificate_is_not_taken_for_a_dead_member() {
        let expired = "Unable to connect to the server: x509: certificate has expired";
        let error = of_request(
            "e",
            ApiError::of_connection(Reason::Untrusted, expired.into(), "".as_ref()),
        );
        assert!(
            error.message.ends_with("has expired") && error.hint.unwrap().contains("certs renew")
        );
    }
}
