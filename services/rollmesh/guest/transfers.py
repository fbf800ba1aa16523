"""Moving files between standard input or output and the disk, in a process of its own.

That gives a transfer the sandbox user's rights, and lets it be killed like any command.
"""

import errno
import os
import sys

from . import files


def run(argv: list[str]) -> int:
    """The exit code is 0 or an errno. Paths are absolute."""
    try:
        with open(0, "rb", closefd=False) as stdin, open(1, "wb", closefd=False) as stdout:
            match argv:
                case ["read", path]:
                    stdout.writelines(files.read(path))
                case ["write" | "write-executable" as how, path]:
                    with files.create(path, executable=how != "write") as file:
                        file.writelines(iter(lambda: stdin.read(files.CHUNK_BYTES), b""))
                case ["pack", folder, name]:
                    from . import archives

                    archives.pack(folder, name, stdout)
                case ["unpack", folder, remove]:
                    from . import archives

                    archives.unpack(stdin, folder, remove)
                case ["connect", port, via_proxy_to]:
                    from . import dial

                    dial.carry(int(port), via_proxy_to, stdout)
    except OSError as error:
        where = f" at {error.filename}" if error.filename and "pack" in argv[0] else ""
        os.write(2, os.fsencode(f"{error.strerror or error}{where}"))
        return error.errno or errno.EINVAL  # tarfile gives none for a file that shrinks
    return 0


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
