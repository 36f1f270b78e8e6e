import functools
import hashlib
import http.server
import io
import platform
import sys
import tarfile
import threading

import pytest

from daskstack import DaskStackError
from daskstack.engine import install, locks, store

MACHINE = "x64" if platform.machine() == "x86_64" else "arm64"
ARCHIVE = f"pulumi-v{install.VERSION}-{sys.platform}-{MACHINE}.tar.gz"
ENGINE = b"#!/bin/sh\necho v3.272.0\n"


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A mirror on loopback, laid out like Pulumi's releases, and no other engine in sight."""
    folder = tmp_path / f"v{install.VERSION}"
    folder.mkdir()
    with tarfile.open(folder / ARCHIVE, "w:gz") as archive:
        entry = tarfile.TarInfo("pulumi/pulumi")
        entry.size = len(ENGINE)
        archive.addfile(entry, io.BytesIO(ENGINE))
    checksum = hashlib.sha256((folder / ARCHIVE).read_bytes()).hexdigest()
    monkeypatch.setitem(install.CHECKSUMS, f"{sys.platform}-{MACHINE}", checksum)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(install.RELEASES_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("PATH", "")
        monkeypatch.setenv("UV_OFFLINE", "1")
        monkeypatch.setattr(install.paths, "cache", lambda: tmp_path / "cache")
        monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
        yield folder
        server.shutdown()


def test_a_release_is_downloaded_once(release):
    found = install.pulumi.__wrapped__()
    assert found.read_bytes() == ENGINE
    (release / ARCHIVE).unlink()
    assert install.pulumi.__wrapped__() == found


def test_a_damaged_release_is_refused_and_conda_forge_is_tried(release):
    (release / ARCHIVE).write_bytes(b"something else")
    with pytest.raises(DaskStackError, match=r"pinned checksum\n  conda-forge: "):
        install.pulumi.__wrapped__()


def test_an_old_engine_on_path_is_refused(tmp_path, monkeypatch):
    (program := tmp_path / "pulumi").write_text("#!/bin/sh\necho v3.99.0\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DaskStackError, match=r"is Pulumi 3\.99\.0, and daskstack needs 3\.125"):
        install.pulumi.__wrapped__()


def test_an_encrypted_login_is_read_by_the_engine(tmp_path, monkeypatch):
    (program := tmp_path / "pulumi").write_text("""#!/bin/sh\necho '{"url": "s3://team"}'\n""")
    program.chmod(0o755)
    (tmp_path / "credentials.json").write_text('{"$pulumiSecureStore": 1}')
    monkeypatch.setattr(install, "pulumi", lambda: program)
    monkeypatch.setenv("PULUMI_CREDENTIALS_PATH", str(tmp_path))
    monkeypatch.delenv("PULUMI_BACKEND_URL", raising=False)
    assert store.stores()[0].users_backend == "s3://team"


def test_an_update_in_pulumi_cloud_is_cancelled_only_if_it_was_ours():
    said = "[409] Conflict: Another update is currently in progress."
    assert locks.is_stale(said, "etl", ours_was_killed=True)
    with pytest.raises(store.BusyError, match="pulumi etl -- cancel"):
        locks.is_stale(said, "etl")
