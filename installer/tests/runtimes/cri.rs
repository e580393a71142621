//! What the kubelet asks of a runtime's image service. curl speaks the HTTP/2 that gRPC needs.

use std::fs;

use crate::site::Site;

#[derive(Debug)]
pub struct Image {
    pub digests: Vec<String>,
    pub pinned: bool,
}

pub fn image_status(site: &Site, socket: &str, name: &str) -> Option<Image> {
    let reply = call(site, socket, "ImageStatus", name);
    let image = fields(fields(&reply).iter().find(|(number, _)| *number == 1)?.1);
    let digests = image.iter().filter(|(number, _)| *number == 3);
    Some(Image {
        digests: digests.map(|(_, text)| String::from_utf8_lossy(text).into()).collect(),
        pinned: image.contains(&(8, &[1])),
    })
}

pub fn pull(site: &Site, socket: &str, name: &str) {
    call(site, socket, "PullImage", name);
}

/// Both requests hold an `ImageSpec` in their first field, and that the name in its first.
fn call(site: &Site, socket: &str, method: &str, name: &str) -> Vec<u8> {
    // A varint of two bytes, which may be longer than it need be.
    let field = |bytes: &[u8]| {
        [&[1 << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
    };
    let message = field(&field(name.as_bytes()));
    site.put("request", [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
    site.put("reply", "");
    let flags = "-sS --http2-prior-knowledge -H content-type:application/grpc -D - -o reply";
    let url = format!("http://localhost/runtime.v1.ImageService/{method}");
    let head =
        site.run("curl", &format!("{flags} --unix-socket {socket} --data-binary @request {url}"));
    crate::site::assert_has(&head, "grpc-status: 0");
    fs::read(site.path("reply")).unwrap().split_off(5)
}

/// The number and the bytes of each field of a message that has only varints and strings.
fn fields(mut rest: &[u8]) -> Vec<(usize, &[u8])> {
    fn varint<'a>(rest: &mut &'a [u8]) -> (usize, &'a [u8]) {
        let bytes = rest.split_off(..=rest.iter().position(|byte| *byte < 0x80).unwrap()).unwrap();
        (bytes.iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)), bytes)
    }
    let mut all = Vec::new();
    while !rest.is_empty() {
        let (key, (value, bytes)) = (varint(&mut rest).0, varint(&mut rest));
        all.push((key >> 3, if key & 7 == 2 { rest.split_off(..value).unwrap() } else { bytes }));
    }
    all
}
