//! Man pages and shell completions.

use clap_complete::Shell;
use clap_mangen::Man;

use crate::{Files, programs, visible};

pub fn files() -> Files {
    let mut files = Files::new();
    for mut program in programs() {
        for command in visible(&program) {
            let source = concat!("sealift ", env!("CARGO_PKG_VERSION"));
            let man = Man::new(command.clone()).source(source).manual("sealift");
            let mut page = Vec::new();
            man.render(&mut page).expect("memory takes every write");
            files.push((format!("man/man1/{}", man.get_filename()), page));
        }
        let name = program.get_name().to_owned();
        for (shell, path) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, &name, &mut script);
            files.push((path, script));
        }
    }
    files
}
