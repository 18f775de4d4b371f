"""A TLS stand-in for a model's API and for GitHub, which demands the real key.

Usage: service.py KEY MODEL_PORT. Prints its port, and logs each request to requests.log.
"""

import base64
import http.client
import http.server
import json
import os
import socketserver
import ssl
import subprocess
import sys
import threading
import time

KEY, MODEL_PORT = sys.argv[1], int(sys.argv[2])
BASIC = "Basic " + base64.b64encode(f"x-access-token:{KEY}".encode()).decode()


class Service(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body, headers=(("Content-Type", "application/json"),)):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def git(self, body):
        path, _, query = self.path.removeprefix("/git").partition("?")
        variables = {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | variables)
        head, _, body = output.partition(b"\r\n\r\n")
        self.reply(200, body, [line.split(": ", 1) for line in head.decode().split("\r\n")])

    def stream(self):
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"first\n")
        while not os.path.exists("../project/seen"):
            time.sleep(0.05)
        self.wfile.write(b"second\n")

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with open("requests.log", "a") as log:
            print(self.command, self.path, dict(self.headers), body[:200], file=log)
        shown = [self.headers[name] for name in ("x-api-key", "x-goog-api-key", "authorization")]
        if not {KEY, f"Bearer {KEY}", BASIC} & set(shown):
            self.reply(401, b'{"message": "not the real key"}')
        elif self.path.startswith("/git/"):
            self.git(body)
        elif self.path.startswith(("/v1/messages", "/v1/responses", "/v1/chat/", "/v1beta/")):
            model = http.client.HTTPConnection("127.0.0.1", MODEL_PORT)
            model.request("POST", self.path, body)
            response = model.getresponse()
            self.reply(200, response.read(), [("Content-Type", response.headers["Content-Type"])])
        elif self.path == "/stream":
            self.stream()
        elif self.path == "/moved":
            self.reply(302, b"", [("Location", "/elsewhere")])
        elif self.path == "/api/graphql":
            pulls = {"nodes": [{"number": 7}], "totalCount": 1, "pageInfo": {"hasNextPage": False}}
            self.reply(200, json.dumps({"data": {"repository": {"pullRequests": pulls}}}).encode())
        else:
            self.reply(200, json.dumps({"served": self.path}).encode())

    do_GET = do_HEAD = do_POST = do_TRACE = answer


server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Service)
server.daemon_threads = True
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_address[1], flush=True)
sys.stdin.read()
