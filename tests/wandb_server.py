"""A stand-in for W&B's server on the loopback interface."""

import gzip
import http.server
import json
import threading
from contextlib import contextmanager


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status = self.server.refusal(self.path, body.decode(errors="replace"))
        answer = {"errors": [{"message": "permission denied"}]}
        if not status:
            answer = self._answer(json.loads(body) if self.command == "POST" else {})
        content = json.dumps(answer).encode()
        self.send_response(status or 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def _answer(self, request):
        if self.path.endswith("file_stream"):
            if request.get("complete"):
                self.server.completed.append(self.path.split("/")[-2].rpartition("-")[2])
            return {"exitcode": None, "limits": {}}
        query, variables = request.get("query", ""), request.get("variables") or {}
        project = {"id": "p", "name": "study", "entity": {"id": "e", "name": "lab"}}
        data = {}
        if "upsertBucket" in query:
            run = {"id": "r", "name": variables.get("name"), "project": project}
            data = {"upsertBucket": {"bucket": run, "inserted": True}}
        elif "createRunFiles" in query:
            host = f"http://127.0.0.1:{self.server.server_port}"
            files = [
                {"name": name, "uploadUrl": f"{host}/upload/{name}"} for name in variables["files"]
            ]
            data = {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        elif "createArtifact(" in query:
            artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": {}}
            data = {"createArtifact": {"artifact": artifact}}
        elif "ArtifactType" in query:
            data = {"project": None}
        elif "viewer" in query:
            data = {"viewer": {"id": "u", "entity": "lab", "username": "lab", "flags": "{}"}}
        return {"data": data}

    def log_message(self, *_):
        pass


@contextmanager
def wandb_server():
    """Set `refusal` to give a status for some requests. `completed` names the runs that ended."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.refusal, server.completed = lambda path, body: None, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
