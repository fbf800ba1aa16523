"""A stand-in for the image `postgres`, where that cannot be pulled: this machine's own server.

`python -m tests.deploy.postgres_image` gives it to the Docker engine, and prints its name.
"""

import io
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.support.postgres import INITDB
from tests.support.sandboxes import engine

NAME, TAG = "rollmesh-test/postgres", "local"
USER = 999
# As much of that image's documented start as the manifests rely on.
_ENTRYPOINT = """set -e
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  method=${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}
  [ "$method" = trust ] || : "${POSTGRES_PASSWORD:?}"
  initdb --username="$POSTGRES_USER" --encoding=UTF8 --auth=trust --no-instructions
  echo "host all all all $method" >>"$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  postgres --single postgres <<END
CREATE DATABASE $POSTGRES_USER
ALTER ROLE $POSTGRES_USER PASSWORD '$POSTGRES_PASSWORD'
END
fi
exec "$@"
"""
_TEXTS = {
    "entrypoint": _ENTRYPOINT,
    "etc/passwd": f"root:x:0:0::/:/bin/sh\npostgres:x:{USER}:{USER}::/:/bin/sh\n",
    "etc/group": f"root:x:0:\npostgres:x:{USER}:\n",
}
_DATA, _SOCKETS = "/var/lib/postgresql/data", "/var/run/postgresql"


def make_image():
    programs = Path(INITDB).resolve().parent
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(mode="w", fileobj=archive, dereference=True) as tar:
            for path in _files(programs):
                tar.add(path)
            for name, text in _TEXTS.items():
                (entry := tarfile.TarInfo(name)).size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
            for folder in (_DATA, _SOCKETS, "/tmp"):
                entry = tarfile.TarInfo(folder.lstrip("/"))
                entry.type, entry.mode, entry.uid, entry.gid = tarfile.DIRTYPE, 0o755, USER, USER
                tar.addfile(entry)
        archive.seek(0)
        changes = [f"ENV PATH={programs}:/bin PGDATA={_DATA}", "STOPSIGNAL SIGINT"]
        changes.append('ENTRYPOINT ["/bin/sh", "/entrypoint"]')
        engine().api.import_image_from_data(archive, NAME, TAG, changes)
    return engine().images.get(f"{NAME}:{TAG}").tags[0]


def _files(programs):
    def folder(name):
        return Path(subprocess.check_output([programs / "pg_config", name], text=True).strip())

    code = ["/bin/sh", *(programs / name for name in ("initdb", "postgres", "pg_isready"))]
    code += [folder("--pkglibdir") / name for name in ("plpgsql.so", "dict_snowball.so")]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *code], text=True))
    return [*code, *sorted(set(libraries)), folder("--sharedir"), "/usr/share/zoneinfo/UTC"]


if __name__ == "__main__":
    print(make_image())
