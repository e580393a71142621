//! As much of HTTP/1.1 as a read-only server needs. Guards against heads of any size.

use std::io::{self, Read};

const MAX_HEAD: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub range: Option<String>,
    pub if_range: Option<String>,
    /// No request follows on this connection. A body is never read, so one with a body is the last.
    pub is_last: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoRequest {
    /// The client left, or took too long.
    Gone,
    TooLarge,
    Malformed,
}

impl Request {
    /// The next request. `unread` holds what came after the last one's head.
    pub fn read(from: &mut impl Read, unread: &mut Vec<u8>) -> Result<Self, NoRequest> {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut head = httparse::Request::new(&mut headers);
            match head.parse(unread) {
                Ok(httparse::Status::Complete(length)) => {
                    let request = Self::of(&head);
                    unread.drain(..length);
                    return Ok(request);
                }
                Ok(httparse::Status::Partial) if unread.len() < MAX_HEAD => {}
                Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(NoRequest::TooLarge),
                Err(_) => return Err(NoRequest::Malformed),
            }
            let mut chunk = [0; 4096];
            let room = chunk.len().min(MAX_HEAD - unread.len());
            match from.read(&mut chunk[..room]) {
                Ok(read @ 1..) => unread.extend(&chunk[..read]),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                _ => return Err(NoRequest::Gone),
            }
        }
    }

    fn of(head: &httparse::Request) -> Self {
        let header = |name: &str| {
            let found = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(found.value).trim().to_lowercase())
        };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Self {
            method: head.method.unwrap_or_default().into(),
            path: percent_encoding::percent_decode_str(path).decode_utf8_lossy().into(),
            query: query.into(),
            range: header("range"),
            if_range: header("if-range"),
            is_last: head.version != Some(1)
                || header("connection").is_some_and(|value| value.contains("close"))
                || header("content-length").is_some_and(|value| value != "0")
                || header("transfer-encoding").is_some(),
        }
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut all = form_urlencoded::parse(self.query.as_bytes());
        all.find(|(key, _)| key == name).map(|(_, value)| value.into())
    }
}

/// The head of a response whose body has `length` bytes.
pub fn head(status: u16, headers: &[(&str, String)], length: u64, is_last: bool) -> Vec<u8> {
    let code = ureq::http::StatusCode::from_u16(status).ok();
    let reason = code.and_then(|code| code.canonical_reason()).unwrap_or_default();
    let mut head = format!("HTTP/1.1 {status} {reason}\r\nContent-Length: {length}\r\n");
    head += "Docker-Distribution-API-Version: registry/2.0\r\n";
    for (name, value) in headers {
        // A media type is upstream's text.
        head += &format!("{name}: {}\r\n", value.replace(char::is_control, ""));
    }
    (head + if is_last { "Connection: close\r\n\r\n" } else { "\r\n" }).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut text: &[u8]) -> Result<Request, NoRequest> {
        Request::read(&mut text, &mut Vec::new())
    }

    #[test]
    fn requests_that_arrive_together_are_read_in_turn() {
        let mut both = &b"GET /a%3Ab?ns=x%3A1 HTTP/1.1\r\n\r\nHEAD /c HTTP/1.0\r\n\r\n"[..];
        let mut unread = Vec::new();
        let first = Request::read(&mut both, &mut unread).unwrap();
        assert_eq!((&*first.path, first.is_last), ("/a:b", false));
        assert_eq!(first.parameter("ns").unwrap(), "x:1");
        assert!(Request::read(&mut both, &mut unread).unwrap().is_last);
        assert_eq!(Request::read(&mut both, &mut unread), Err(NoRequest::Gone));
    }

    #[test]
    fn a_body_is_never_taken_for_a_request() {
        for header in ["Content-Length: 5", "transfer-encoding: chunked"] {
            let request = read(format!("GET / HTTP/1.1\r\n{header}\r\n\r\n").as_bytes());
            assert!(request.unwrap().is_last);
        }
    }

    #[test]
    fn a_head_past_a_limit_is_refused() {
        for headers in [format!("A: {}\r\n", "b".repeat(MAX_HEAD)), "A: b\r\n".repeat(65)] {
            let request = read(format!("GET / HTTP/1.1\r\n{headers}\r\n").as_bytes());
            assert_eq!(request, Err(NoRequest::TooLarge));
        }
        assert_eq!(read(b"\x16\x03\x01"), Err(NoRequest::Malformed));
    }
}
