"""Builds in a registry, by appending layers to the base through its API. It needs no engine."""

import base64
import gzip
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from docker import auth as docker_auth
from docker.errors import DockerException
from docker.utils import parse_repository_tag
from dxf import DXF
from dxf.exceptions import DXFError, DXFMountFailed, DXFUnauthorizedError

from daskstack.errors import ConfigError, DaskStackError
from daskstack.images import recipe

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"

Document = dict[str, Any]


class Repository(DXF):
    """One repository, reached with the login that `docker login` or a credential helper holds."""

    def __init__(self, name: str) -> None:
        try:
            self.registry, self.path = docker_auth.resolve_repository_name(name)
        except DockerException as error:
            raise ConfigError(f"{error}. Write a repository like HOST/team/dask.") from None
        host = self.registry
        if host == docker_auth.INDEX_NAME:
            host = f"registry-1.{host}"
            self.path = self.path if "/" in self.path else f"library/{self.path}"
        self.name = name
        # As in Docker, only loopback may go without TLS.
        plain = host.partition(":")[0] in ("localhost", "127.0.0.1")
        super().__init__(host, self.path, auth=self._log_in, insecure=plain, timeout=120)

    def _log_in(self, _: object, response: requests.Response) -> None:
        stored = docker_auth.load_config().resolve_authconfig(self.registry) or {}
        login = {key.lower(): value for key, value in stored.items()}
        user, password = login.get("username"), login.get("password")
        if not self._insecure:
            self.authenticate(user, password, response=response)
        elif user:  # DXF will not log in without TLS, even on loopback.
            secret = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._headers = {"Authorization": f"Basic {secret}"}

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except DXFUnauthorizedError:
            raise DaskStackError(
                f"Cannot {doing} {self.name}: the registry wants a login. Run `docker login "
                f"{self.registry}`, or add one under `auths` in ~/.docker/config.json."
            ) from None
        except (DXFError, DockerException, requests.RequestException) as error:
            raise DaskStackError(
                f"Cannot {doing} {self.name}: {error}. Check the name, your rights and the network."
            ) from None

    def manifest(self, alias: str) -> tuple[str, Document] | None:
        try:
            _, response = self.get_manifest_and_response(alias)
        except requests.HTTPError as error:
            if _is_missing(error):
                return None
            raise
        return _digest(response.content), response.json()

    def document(self, descriptor: Document) -> Document:
        content: Document = json.loads(b"".join(self._chunks(descriptor["digest"])))
        return content

    def take(self, source: "Repository", digest: str) -> None:
        """Copy a blob that is not here yet, without downloading it if one registry holds both."""
        try:
            self.blob_size(digest)
            return
        except requests.HTTPError as error:
            if not _is_missing(error):
                raise
        try:
            if source.registry == self.registry:
                self.mount_blob(source.path, digest)
                return
        except (DXFMountFailed, DXFUnauthorizedError):
            pass
        with tempfile.NamedTemporaryFile() as copy:
            with source.explained("read"):
                copy.writelines(source._chunks(digest))
            copy.flush()
            self.push_blob(copy.name)

    def publish(self, tag: str, manifest: Document, config: Document) -> str:
        content = json.dumps(config).encode()
        self.push_blob(data=content, digest=_digest(content))  # type: ignore[arg-type]
        described = manifest["config"] | {"digest": _digest(content), "size": len(content)}
        described.pop("data", None)  # A base may carry its old config inline.
        body = json.dumps(manifest | {"config": described}).encode()
        headers = {"Content-Type": manifest["mediaType"]}
        response = self._request("put", f"manifests/{tag}", data=body, headers=headers)
        return str(response.headers.get("Docker-Content-Digest") or _digest(body))

    def _chunks(self, digest: str) -> Any:
        return self.pull_blob(digest, chunk_size=2**20)


class RegistryBuilder:
    def __init__(self, base: str, architecture: str, repository: str) -> None:
        name, alias = parse_repository_tag(base)
        self.repository = repository
        self._source = Repository(parse_repository_tag(name)[0])
        self._destination = Repository(repository)
        with self._source.explained("read the base"):
            found = self._source.manifest(alias or "latest")
            if found and "manifests" in found[1]:
                matching = [
                    entry["digest"]
                    for entry in found[1]["manifests"]
                    if {"os": "linux", "architecture": architecture}.items()
                    <= entry.get("platform", {}).items()
                ]
                found = self._source.manifest(matching[0]) if matching else None
            config = self._source.document(found[1]["config"]) if found else {}
        if not found or config["architecture"] != architecture:
            raise ConfigError(
                f"base_image: the registry has no {base} for linux/{architecture}. Check the name."
            )
        self.base_digest, self._manifest = found
        self._config = config
        self.base_environment = config["config"].get("Env") or []

    def find(self, tag: str) -> str | None:
        with self._destination.explained("push to"):
            found = self._destination.manifest(tag)
        return found[0] if found else None

    def add_packages(self, layer: Path, tag: str) -> None:
        with self._destination.explained("push to"):
            for blob in self._manifest["layers"]:
                self._destination.take(self._source, blob["digest"])
            config = self._config | {"config": recipe.configure(self._config["config"])}
            self._append(self._manifest, config, layer, tag)

    def add_project(self, layer: Path, onto: str, tag: str, labels: dict[str, str]) -> str:
        with self._destination.explained("push to"):
            found = self._destination.manifest(onto)
            assert found
            config = self._destination.document(found[1]["config"])
            config["config"]["Labels"] = (config["config"].get("Labels") or {}) | labels
            return self._append(found[1], config, layer, tag)

    def _append(self, manifest: Document, config: Document, layer: Path, tag: str) -> str:
        packed = layer.with_suffix(".gz")
        with layer.open("rb") as plain, packed.open("wb") as file:
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as output:
                shutil.copyfileobj(plain, output, 2**20)
            plain.seek(0)
            diff_id = f"sha256:{hashlib.file_digest(plain, 'sha256').hexdigest()}"
        kind = manifest.get("mediaType", OCI_MANIFEST)
        added = {
            "mediaType": DOCKER_LAYER if kind == DOCKER_MANIFEST else OCI_LAYER,
            "digest": self._destination.push_blob(str(packed)),
            "size": packed.stat().st_size,
        }
        config = config | {
            "rootfs": {"type": "layers", "diff_ids": [*config["rootfs"]["diff_ids"], diff_id]}
        }
        if config.get("history"):
            config["history"] = [*config["history"], {"created_by": f"daskstack: {layer.stem}"}]
        manifest = manifest | {"mediaType": kind, "layers": [*manifest["layers"], added]}
        return self._destination.publish(tag, manifest, config)


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _is_missing(error: requests.HTTPError) -> bool:
    return error.response is not None and error.response.status_code == HTTPStatus.NOT_FOUND
