//! Progress on stderr: lines that scroll, and on a terminal a view below them that is redrawn.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::{env, fs};

use sealift_manifests::text;

/// Names a file that gets the view as a line of JSON, for a `--cluster` that watches from elsewhere.
pub const VIEW_VARIABLE: &str = "SEALIFT_VIEW";

pub struct Screen {
    is_live: bool,
    file: Option<PathBuf>,
    view: Vec<String>,
    /// How many lines of it are on the terminal.
    drawn: usize,
}

impl Screen {
    pub fn new() -> Self {
        let is_live = io::stderr().is_terminal() && env::var("TERM").is_ok_and(|it| it != "dumb");
        let file = env::var_os(VIEW_VARIABLE).map(PathBuf::from);
        Self { is_live, file, view: Vec::new(), drawn: 0 }
    }

    pub fn show(&mut self, view: &[String]) {
        if view == self.view {
            return;
        }
        self.view = view.to_vec();
        if let Some(file) = &self.file {
            // A reader that meets half of it keeps the last one.
            let _ = fs::write(file, serde_json::json!(view).to_string());
        }
        self.print("");
    }

    /// `lines` are whole and printable.
    pub fn print(&mut self, lines: &str) {
        let size = self.is_live.then(|| rustix::termios::tcgetwinsize(io::stderr()).ok()).flatten();
        let (columns, rows) = size.map_or((0, 0), |it| (it.ws_col.into(), it.ws_row.into()));
        // A terminal that went away must not stop a step.
        let _ = io::stderr().write_all(self.frame(lines, columns, rows).as_bytes());
    }

    /// No line of the view wraps or scrolls away, or the next frame could not erase it.
    fn frame(&mut self, lines: &str, columns: usize, rows: usize) -> String {
        let mut frame = match self.drawn {
            0 => lines.to_owned(),
            drawn => format!("\r\x1b[{drawn}A\x1b[J{lines}"),
        };
        self.drawn = self.view.len().min(rows / 2);
        for line in &self.view[..self.drawn] {
            frame += &shortened(&text::one_line(line), columns.saturating_sub(1));
            frame.push('\n');
        }
        frame
    }
}

/// Cuts between words, since half of a version reads as another.
fn shortened(line: &str, width: usize) -> String {
    if line.chars().count() <= width {
        return line.into();
    }
    let start = String::from_iter(line.chars().take(width.saturating_sub(2)));
    let words = start.rsplit_once(' ').map_or("", |it| it.0);
    format!("{words}...").chars().take(width).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_goes_above_the_view_and_a_log_gets_only_the_line() {
        let view = vec!["Step 1 of 2".into(), "w1 \x1b[2J drain".into(), "more".into()];
        let mut screen = Screen { is_live: true, file: None, view, drawn: 0 };
        assert_eq!(screen.frame("a\n", 0, 0), "a\n");
        let first = screen.frame("b\n", 11, 4);
        assert!(first.starts_with("b\nStep 1...\nw1") && !first.contains('\x1b'), "{first:?}");
        screen.view.clear();
        assert_eq!(screen.frame("c\n", 7, 4), "\r\x1b[2A\x1b[Jc\n");
        assert_eq!(screen.frame("d\n", 7, 4), "d\n");
    }
}
