"""A Hub on loopback that the real clients can push to and load from."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_loopback_write_token"
READ_TOKEN = "hf_loopback_read_token"
USER = "lab"
REPO = r"(?P<kind>model|dataset)s/(?P<name>[^/]+/[^/]+)"


class Refusal(Exception):
    def __init__(self, status, code="", message=""):
        self.status, self.code, self.message = status, code, message


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=lambda: {"0" * 40: {}})
    branches: dict = field(default_factory=lambda: {"main": "0" * 40})

    def sha(self, revision="main"):
        sha = self.branches.get(revision or "main", revision)
        if sha not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.blobs = {}
        self.uploads = []
        self.largest_file = float("inf")
        self.commits_left = float("inf")
        self.refusals = {}  # a `Refusal` by part of a path
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def environment(self, home):
        return {"HF_ENDPOINT": self.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1"}

    def files(self, name, kind="model", revision="main"):
        return self.repos[kind, name].files(revision)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda: self.reply({}),
            "/api/whoami-v2": lambda: self.reply({"name": USER, "orgs": []}),
            rf"/api/{REPO}/auth-check(?P<write>/write)?": self.auth_check,
            rf"/api/{REPO}/branch/(?P<revision>[^/]+)": self.branch,
            rf"/api/{REPO}/tag/(?P<revision>[^/]+)": self.tag,
            rf"/api/{REPO}/preupload/(?P<revision>[^/]+)": self.preupload,
            rf"/api/{REPO}/commit/(?P<revision>[^/]+)": self.commit,
            rf"/api/{REPO}/paths-info/(?P<revision>[^/]+)": self.paths_info,
            rf"/api/{REPO}/tree/(?P<revision>[^/]+)/?(?P<folder>.*)": self.tree,
            rf"/api/{REPO}(?:/revision/(?P<revision>[^/]+))?": self.info,
            r"/.*\.git/info/lfs/objects/batch": self.lfs_batch,
            r"/blobs/(?P<oid>\w+)": self.lfs_upload,
            r"/(?:(?P<kind>dataset)s/)?(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<path>.+)": self.resolve,
        }
        try:
            for part, refusal in self.server.refusals.items():
                if part in url.path:
                    raise refusal
            for pattern, route in routes.items():
                if match := re.fullmatch(pattern, url.path):
                    return route(**{key: value and unquote(value) for key, value in match.groupdict().items()})
            raise Refusal(404)
        except Refusal as refusal:
            headers = {"X-Error-Code": refusal.code, "X-Error-Message": refusal.message}
            self.reply({"error": refusal.message}, refusal.status, headers)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def reply(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def require_write(self, name):
        if self.token not in (TOKEN, READ_TOKEN):
            raise Refusal(401)
        if self.token != TOKEN or not name.startswith(f"{USER}/"):
            raise Refusal(403)

    def repo(self, kind, name):
        repo = self.server.repos.get((kind or "model", name))
        if repo is None or (repo.private and self.token not in (TOKEN, READ_TOKEN)):
            raise Refusal(404, "RepoNotFound")
        return repo

    def create(self):
        request = json.loads(self.body)
        kind, name = request.get("type") or "model", f"{request.get('organization') or USER}/{request['name']}"
        self.require_write(name)
        status = 409 if (kind, name) in self.server.repos else 200
        private = bool(request.get("private")) or request.get("visibility") == "private"
        self.server.repos.setdefault((kind, name), Repo(private))
        self.reply({"url": f"{self.server.url}/{'datasets/' * (kind == 'dataset')}{name}"}, status)

    def auth_check(self, kind, name, write):
        self.repo(kind, name)
        if write:
            self.require_write(name)
        self.reply({})

    def branch(self, kind, name, revision):
        self.require_write(name)
        repo = self.repo(kind, name)
        repo.branches.setdefault(revision, repo.sha())
        self.reply({})

    def tag(self, kind, name, revision):
        self.require_write(name)
        repo = self.repo(kind, name)
        sha = repo.sha(revision)
        if self.command == "DELETE":
            del repo.branches[revision]
        elif (tag := json.loads(self.body)["tag"]) in repo.branches:
            raise Refusal(409, "Conflict")
        else:
            repo.branches[tag] = sha
        self.reply({})

    def info(self, kind, name, revision):
        repo = self.repo(kind, name)
        siblings = [{"rfilename": path} for path in repo.files(revision)]
        self.reply({"id": name, "sha": repo.sha(revision), "private": repo.private, "siblings": siblings})

    def entries(self, kind, name, revision):
        entries = {}
        for path, data in self.repo(kind, name).files(revision).items():
            entries[path] = {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            while path := path.rpartition("/")[0]:
                entries[path] = {"type": "directory", "path": path, "oid": "0" * 40}
        return entries

    def tree(self, kind, name, revision, folder):
        entries = self.entries(kind, name, revision)
        if folder and entries.get(folder, {}).get("type") != "directory":
            raise Refusal(404, "EntryNotFound")
        deep = self.query.get("recursive", [""])[0].lower() in ("true", "1")
        prefix = f"{folder}/" if folder else ""
        paths = [path for path in entries if path.startswith(prefix) and (deep or "/" not in path[len(prefix) :])]
        self.reply([entries[path] for path in paths])

    def paths_info(self, kind, name, revision):
        entries = self.entries(kind, name, revision)
        self.reply([entries[path] for path in parse_qs(self.body.decode())["paths"] if path in entries])

    def preupload(self, kind, name, revision):
        self.require_write(name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".parquet", ".safetensors")) else "regular" for path in paths]
        files = [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in zip(paths, modes, strict=True)]
        self.reply({"files": files})

    def lfs_batch(self):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if item["size"] > self.server.largest_file:
                item["error"] = {"code": 422, "message": "The file is over the size limit"}
            elif item["oid"] not in self.server.blobs:
                item["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def lfs_upload(self, oid):
        self.server.blobs[oid] = self.body
        self.server.uploads.append(oid)
        self.reply({})

    def commit(self, kind, name, revision):
        self.require_write(name)
        if self.server.commits_left <= 0:
            raise Refusal(400)
        self.server.commits_left -= 1
        repo = self.repo(kind, name)
        files = dict(repo.files(revision))
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        sha = hashlib.sha1(repo.sha(revision).encode() + self.body).hexdigest()
        repo.commits[sha], repo.branches[revision] = files, sha
        url = f"{self.server.url}/{'datasets/' * (kind == 'dataset')}{name}/commit/{sha}"
        self.reply({"commitUrl": url, "commitOid": sha})

    def resolve(self, kind, name, revision, path):
        repo = self.repo(kind, name)
        if path not in repo.files(revision):
            raise Refusal(404, "EntryNotFound")
        data = repo.files(revision)[path]
        headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"', "X-Repo-Commit": repo.sha(revision)}
        if match := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, stop = int(match[1]), min(int(match[2] or len(data)) + 1, len(data))
            return self.reply(
                data[start:stop], 206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
            )
        self.reply(data, headers=headers)
