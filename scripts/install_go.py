"""Install Go, its gRPC libraries and their generators into a folder, with no module proxy.

Go comes from conda-forge and the rest from Debian 13, so this needs micromamba and any Debian.
`FOLDER/bin/go` then builds clients/go from its own go.mod.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

CLIENT = Path(__file__).resolve().parent.parent / "clients/go"
GO = "go-nocgo=1.26"
SUITE = "trixie"
GENERATORS = ["protoc-gen-go", "protoc-gen-go-grpc"]
LIBRARIES = {
    "google.golang.org/grpc": "golang-google-grpc-dev",
    "google.golang.org/protobuf": "golang-google-protobuf-dev",
    "google.golang.org/genproto": "golang-google-genproto-dev",
    "github.com/golang/protobuf": "golang-github-golang-protobuf-1-5-dev",
    "golang.org/x/net": "golang-golang-x-net-dev",
    "golang.org/x/sys": "golang-golang-x-sys-dev",
    "golang.org/x/text": "golang-golang-x-text-dev",
}
APT_SETTINGS = """
Dir::Etc::SourceList "{scratch}/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "{scratch}/lists";
Dir::Cache "{scratch}";
Acquire::Languages "none";
APT::Sandbox::User "root";
// Container images empty the system's download folder here, perhaps under a running install.
#clear APT::Update::Post-Invoke;
"""
GO_SETTINGS = """
GOWORK={folder}/go.work
GOPROXY=off
GOTOOLCHAIN=local
CGO_ENABLED=0
GOFLAGS=-buildvcs=false
"""


def debian_mirror() -> str:
    argv = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    for uri in subprocess.check_output(argv, text=True).split():
        if uri.endswith("/debian/"):
            return uri
    sys.exit("None of apt's sources is a Debian mirror. Run this on Debian, or in its container.")


def unpack_from_debian(packages: list[str], folder: Path) -> None:
    """With lists of its own, so that the system's apt is left as it is."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists").mkdir()
        Path(scratch, "sources.list").write_text(f"deb {debian_mirror()} {SUITE} main\n")
        Path(scratch, "apt.conf").write_text(APT_SETTINGS.format(scratch=scratch))
        for command in (["update"], ["download", *packages]):
            subprocess.run(["apt-get", "-qq", "-c", "apt.conf", *command], cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


def write_workspace(folder: Path) -> None:
    lines = ["go 1.23", f'use "{CLIENT}"']
    for module in LIBRARIES:
        source = folder / "usr/share/gocode/src" / module
        # Its own go.mod asks for dozens of modules that the client never imports.
        (source / "go.mod").write_text(f"module {module}\ngo 1.23\n")
        is_required = module in (CLIENT / "go.mod").read_text()
        lines.append(f'replace {module} => "{source}"' if is_required else f'use "{source}"')
    (folder / "go.work").write_text("\n".join(lines) + "\n")
    settings = folder / "go/go.env"
    settings.unlink()  # it is a hard link into micromamba's cache
    settings.write_text(GO_SETTINGS.format(folder=folder))


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", GO], check=True
    )
    unpack_from_debian([*GENERATORS, *LIBRARIES.values()], folder)
    write_workspace(folder)


if __name__ == "__main__":
    main()
