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

NAME = "rollmesh-test/postgres:local"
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
_DOCKERFILE = """FROM scratch
COPY root /
COPY --chown=postgres:postgres empty /var/lib/postgresql/data
COPY --chown=postgres:postgres empty /var/run/postgresql
ENV PATH={programs}:/bin PGDATA=/var/lib/postgresql/data
STOPSIGNAL SIGINT
ENTRYPOINT ["/bin/sh", "/entrypoint"]
"""


def make_image():
    programs = Path(INITDB).resolve().parent
    texts = {
        "Dockerfile": _DOCKERFILE.format(programs=programs),
        "root/entrypoint": _ENTRYPOINT,
        "root/etc/passwd": "root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\n",
        "root/etc/group": "root:x:0:\npostgres:x:999:\n",
    }
    with tempfile.TemporaryFile() as context, tempfile.TemporaryDirectory() as empty:
        with tarfile.open(mode="w", fileobj=context, dereference=True) as tar:
            tar.add(empty, "empty")
            for path in _files(programs):
                tar.add(path, f"root{path}")
            for name, text in texts.items():
                (entry := tarfile.TarInfo(name)).size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        context.seek(0)
        engine().images.build(fileobj=context, custom_context=True, tag=NAME, rm=True)


def _files(programs):
    def folder(name):
        return Path(subprocess.check_output([programs / "pg_config", name], text=True).strip())

    code = ["/bin/sh", *(programs / name for name in ("initdb", "postgres", "pg_isready"))]
    code += [folder("--pkglibdir") / name for name in ("plpgsql.so", "dict_snowball.so")]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *code], text=True))
    return [*code, *sorted(set(libraries)), folder("--sharedir"), "/usr/share/zoneinfo/UTC"]


if __name__ == "__main__":
    make_image()
    print(NAME)
