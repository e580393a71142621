"""Plays dl.k8s.io and a registry with generated content, which takes no disk and does not compress.

usage: upstream.py VERSION IMAGES BYTES LARGEST

The images are load/N:1. One has a layer of LARGEST bytes, and the others share what is left of BYTES.
The release's own programs and images are tiny. Prints its port once it is ready.
"""

import hashlib
import http.server
import json
import random
import sys
import tarfile

OCI = "application/vnd.oci.image."
# Longer than the window of any compressor, so its repeats do not help one.
POOL = memoryview(random.Random(0).randbytes(1 << 27))

version = sys.argv[1]
images, total, largest = map(int, sys.argv[2:])
replies = {}


def describe(kind, parts):
    """Serves the concatenation of `parts` under its digest."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    digest = f"sha256:{hashed.hexdigest()}"
    replies[digest] = OCI + kind, parts, digest
    return {"mediaType": OCI + kind, "digest": digest, "size": sum(map(len, parts))}


def layer(name, size):
    member = tarfile.TarInfo(name)
    member.size = left = size - size % tarfile.BLOCKSIZE
    parts, start = [member.tobuf()], random.Random(name).randrange(len(POOL))
    while left:
        parts.append(POOL[start : start + left])
        start, left = 0, left - len(parts[-1])
    return describe("layer.v1.tar", [*parts, bytes(2 * tarfile.BLOCKSIZE)])


def image(name, tag, size):
    only = layer(name, size)
    config = {"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": [only["digest"]]}}
    config = describe("config.v1+json", [json.dumps(config).encode()])
    manifest = {"schemaVersion": 2, "mediaType": OCI + "manifest.v1+json", "config": config, "layers": [only]}
    digest = describe("manifest.v1+json", [json.dumps(manifest).encode()])["digest"]
    replies[f"/v2/{name}/manifests/{tag}"] = replies[digest]
    return f"registry.k8s.io/{name}:{tag}"


def release():
    tags = {"coredns/coredns": "v1.12.1", "pause": "3.10.1", "etcd": "3.6.5-0"}
    tags |= {f"kube-{name}": f"v{version}" for name in ["apiserver", "controller-manager", "scheduler", "proxy"]}
    listing = "".join(f"echo {image(name, tag, 1024)}\n" for name, tag in tags.items())
    for name, script in {"kubeadm": listing, "kubelet": "# kubelet\n", "kubectl": "# kubectl\n"}.items():
        path, content = f"/release/v{version}/bin/linux/amd64/{name}", f"#!/bin/sh\n{script}".encode()
        replies[path] = "text/plain", [content], None
        replies[f"{path}.sha256"] = "text/plain", [hashlib.sha256(content).hexdigest().encode()], None


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        reply = replies.get(self.path) or replies.get(self.path.rpartition("/")[2])
        if not reply:
            return self.send_error(404)
        kind, parts, digest = reply
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", sum(map(len, parts)))
        if digest:
            self.send_header("Docker-Content-Digest", digest)
        self.end_headers()
        for part in parts:
            self.wfile.write(part)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64


replies["/v2/"] = "application/json", [b"{}"], None
release()
for number in range(images):
    image(f"load/{number}", "1", (total - largest) // (images - 1) if number else largest)
server = Server(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
