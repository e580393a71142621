//! The environment of a child program. Guards against whatever the operator's shell happens to hold:
//! kubectl would send requests to its proxy, kubeadm would write that proxy into the manifests and
//! prefer its `KUBECONFIG`, and every program would see its secrets.

use std::ffi::OsString;

use crate::Command;

/// They say who runs a program and where its scratch files go, and change nothing that it does.
const KEPT: [&str; 5] = ["HOME", "LOGNAME", "TMPDIR", "TZ", "USER"];
/// Tests reach their stand-ins with these.
const FOR_TESTS: &str = "SEALIFT_TEST_";

/// All that `command` gets, given the installer's `own` variables. Of two with one name, the later counts.
pub fn of(
    command: &Command,
    path: &str,
    own: impl Iterator<Item = (OsString, OsString)>,
) -> Vec<(OsString, OsString)> {
    let is_passed = |name: &str| {
        KEPT.contains(&name)
            || name.starts_with(FOR_TESTS)
            || command.in_users_session && !name.starts_with("SEALIFT_")
    };
    // Messages are matched in English.
    let chosen = [("PATH", path), ("LC_ALL", "C")].into_iter();
    let chosen = chosen.chain(command.env.iter().map(|(name, value)| (&**name, &**value)));
    own.filter(|(name, _)| name.to_str().is_some_and(is_passed))
        .chain(chosen.map(|(name, value)| (name.into(), value.into())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(command: &Command) -> String {
        let own = "HOME https_proxy NO_PROXY KUBECONFIG GODEBUG SSH_AUTH_SOCK SEALIFT_PASSPHRASE";
        let own = own.split(' ').map(|name| (name.into(), "x".into()));
        let all = of(command, "/bin", own).into_iter().map(|(name, _)| name.into_string().unwrap());
        Vec::from_iter(all).join(" ")
    }

    #[test]
    fn a_program_gets_only_what_was_chosen_for_it() {
        assert_eq!(names(&Command::new("kubeadm").env("A", 1)), "HOME PATH LC_ALL A");
    }

    #[test]
    fn ssh_gets_the_users_session_without_the_secrets_of_sealift() {
        let names = names(&Command::new("ssh").in_users_session());
        assert!(names.contains("SSH_AUTH_SOCK") && !names.contains("SEALIFT_"), "{names}");
    }
}
