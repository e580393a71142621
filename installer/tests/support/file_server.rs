//! Stands for an API server on the loopback, and answers from files.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

/// Returns its URL. `answer` gives the code and the body for a path, or `None` to hang up.
pub fn serve(answer: impl Fn(&str) -> Option<(u16, String)> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let Some(first) = head.first() else { continue };
            let path = first.strip_prefix("GET ").unwrap_or_else(|| panic!("a write: {first}"));
            if let Some((code, body)) = answer(path.split(['?', ' ']).next().unwrap()) {
                let _ = write!(
                    stream,
                    "HTTP/1.0 {code} -\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        }
    });
    url
}

/// The content of `file`, or a 404.
pub fn content_of(file: std::path::PathBuf) -> (u16, String) {
    std::fs::read_to_string(file).map_or((404, String::new()), |body| (200, body))
}
