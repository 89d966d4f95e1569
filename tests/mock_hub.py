"""As much of the hub's protocol as reading a data set takes."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import httpx2
import pytest
import yaml
from huggingface_hub import constants


class Hub:
    def __init__(self):
        self.repositories, self.gated, self.requests = {}, set(), []

    def add(self, name, subsets, **card):
        """`subsets` has a DataFrame for each split of each."""
        files, configs = {}, []
        for subset, splits in subsets.items():
            for split, rows in splits.items():
                files[f"{subset}/{split}-00000-of-00001.parquet"] = rows.to_parquet(index=False)
            entries = [{"split": split, "path": f"{subset}/{split}-*"} for split in splits]
            configs.append({"config_name": subset, "data_files": entries})
        self.repositories[name] = files | {"README.md": f"---\n{yaml.dump({'configs': configs} | card)}---\n".encode()}

    def downloads(self):
        paths = [path for method, path in self.requests if method == "GET" and "/resolve/" in path]
        return sorted(path.split("/", 6)[6] for path in paths)

    def answer(self, path):
        """The status, headers and body."""
        parts = path.partition("?")[0].removeprefix("/api").split("/", 6)
        if (name := "/".join(parts[2:4])) not in self.repositories:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        files = self.repositories[name]
        revision = hashlib.sha1(b"".join(files.values())).hexdigest()
        if path.startswith("/api"):
            about = {"id": name, "sha": revision, "siblings": [{"rfilename": file} for file in files]}
            return 200, {}, json.dumps(about).encode()
        if name in self.gated:
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if parts[6] not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return 200, {"X-Repo-Commit": revision, "ETag": hashlib.sha1(files[parts[6]]).hexdigest()}, files[parts[6]]


def only_loopback(transport, request, send=httpx2.HTTPTransport.handle_request):
    if request.url.host != "127.0.0.1":
        pytest.fail(f"{request.url} would bypass the mock")
    return send(transport, request)


@contextmanager
def serving(cache, monkeypatch):
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.requests.append((self.command, self.path))
            status, headers, body = hub.answer(self.path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {"ENDPOINT": address, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        settings |= {"HF_HUB_CACHE": str(cache / "hub"), "HF_ASSETS_CACHE": str(cache / "assets")}
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = template
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", cache / "datasets")
        monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", only_loopback)
        try:
            yield hub
        finally:
            server.shutdown()
