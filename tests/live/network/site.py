"""Serves the current directory on two loopback ports, HTTP and HTTPS, until stdin closes."""

import http.server
import socketserver
import ssl
import sys
import threading


class Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"


# Not HTTPServer, which looks up its own name.
plain, secure = (socketserver.ThreadingTCPServer(("127.0.0.1", 0), Files) for _ in range(2))
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
secure.socket = tls.wrap_socket(secure.socket, server_side=True)
for server in plain, secure:
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
sys.stdin.read()
