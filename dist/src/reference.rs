//! `docs/commands.md`: the help of every command.

use crate::{Files, full_name, programs, visible};

const HEAD: &str = "# Commands

This is each command's `-h`, written by `make generated`. The packages have the same as man pages.
";

pub fn files() -> Files {
    let mut page = HEAD.to_owned();
    for program in programs() {
        for command in visible(&program) {
            let name = full_name(command);
            let level = if name.contains(' ') { "###" } else { "##" };
            // What a variable holds here and now is no part of the manual.
            let help = command.clone().mut_args(|arg| arg.hide_env_values(true)).render_help();
            let lines = help.to_string().lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
            page += &format!("\n{level} {name}\n\n```text\n{lines}\n```\n");
        }
    }
    vec![("docs/commands.md".into(), page.into())]
}
