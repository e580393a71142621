//! The user behind `sudo sealift-node`. ssh runs as that user, so that theirs are the
//! configuration, the keys and the known hosts, and so that root runs nothing of theirs.

use std::env;

use sealift_host::{Command, Host};

const AGENT: &str = "SSH_AUTH_SOCK";

pub struct Invoker {
    pub name: String,
    uid: u32,
    gid: u32,
    agent: Option<String>,
}

impl Invoker {
    /// `None` unless sudo has made another user root.
    pub fn of_sudo(host: &Host) -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse::<u32>().ok();
        let uid = id("SUDO_UID").filter(|uid| *uid != 0 && rustix::process::geteuid().is_root())?;
        Some(Self {
            name: env::var("SUDO_USER").ok()?,
            uid,
            gid: id("SUDO_GID")?,
            agent: env::var(AGENT).ok().or_else(|| agent_given_to_sudo(host)),
        })
    }

    /// `program` as this user. Unlike sudo, setpriv becomes the program, so a timeout can end it.
    pub fn run(&self, program: &str) -> Command {
        Command::new("setpriv")
            .args([format!("--reuid={}", self.uid), format!("--regid={}", self.gid)])
            .args(["--init-groups", "--", "env"])
            .args(["USER", "LOGNAME"].map(|variable| format!("{variable}={}", self.name)))
            .args(env::var("SUDO_HOME").map(|home| format!("HOME={home}")))
            .args(self.agent.iter().map(|socket| format!("{AGENT}={socket}")))
            .arg(program)
    }
}

/// sudo drops the agent's variable for its child, but still has it itself.
fn agent_given_to_sudo(host: &Host) -> Option<String> {
    let parent = rustix::process::getppid()?.as_raw_nonzero();
    let read = |file| host.read(format!("/proc/{parent}/{file}")).ok();
    read("comm").filter(|name| name.starts_with(b"sudo"))?;
    let environment = read("environ")?;
    let mut variables = environment.split(|byte| *byte == 0).filter_map(|v| str::from_utf8(v).ok());
    variables.find_map(|variable| Some(variable.strip_prefix(AGENT)?.strip_prefix('=')?.to_owned()))
}
