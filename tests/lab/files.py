"""The lab's file server. usage: files.py PORT DIR"""

import functools
import http.server
import sys


class Handler(http.server.SimpleHTTPRequestHandler):
    def send_error(self, code, *rest):
        # pkgs.k8s.io does not tell a missing file from a forbidden one.
        if code == 404 and self.path.startswith("/packages/core"):
            code, rest = 403, ()
        super().send_error(code, *rest)


handler = functools.partial(Handler, directory=sys.argv[2])
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), handler).serve_forever()
