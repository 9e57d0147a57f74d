"""Records what real package managers print before and after one package gets a new version.

Usage: record_installers.py FOLDER [TOOL...]

A registry on loopback offers `gear` and `spring`. A project of version 0.1.0 installs both, which gives
FOLDER/TOOL/before.log. Then `gear` goes from 1.0.0 to 1.1.0 and the project to 0.2.0, which gives `after.log`.
"""

import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@dataclass
class Setting:
    """One installation: its folders, the registry's address, and the versions on offer."""

    registry: Path
    project: Path
    url: str
    own_version: str
    packages: dict[str, str]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def write(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def zipped(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def wheel(name: str, version: str, requirements: str = "") -> tuple[str, bytes]:
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = ""
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        record += f"{path},sha256={digest},{len(text)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n"
    return f"{name}-{version}-py3-none-any.whl", zipped(files)


def prepare_python(setting: Setting) -> None:
    for name, version in setting.packages.items():
        file, content = wheel(name, version)
        write(setting.registry / name / file, content)
    # The project's build backend hands over a finished wheel, so that nothing else has to be installed.
    file, content = wheel("widgets", setting.own_version, "Requires-Dist: gear\nRequires-Dist: spring\n")
    write(setting.project / file, content)
    backend = (
        f"import shutil\ndef build_wheel(folder, *rest, **more):\n shutil.copy({file!r}, folder)\n return {file!r}\n"
    )
    write(setting.project / "backend.py", backend)
    manifest = f"""
        [project]
        name = "widgets"
        version = "{setting.own_version}"
        requires-python = ">=3.9"
        dependencies = ["gear", "spring"]
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
        [[tool.poetry.source]]
        name = "local"
        url = "{setting.url}"
    """
    write(setting.project / "pyproject.toml", manifest)


def pip(setting: Setting) -> str:
    prepare_python(setting)
    return f"python3 -m venv env && env/bin/pip install --disable-pip-version-check -i {setting.url} ."


def uv(setting: Setting) -> str:
    prepare_python(setting)
    return f"uv venv --offline && uv pip install --default-index {setting.url} ."


def poetry(setting: Setting) -> str:
    prepare_python(setting)
    write(setting.project / "widgets.py", "")
    return "poetry install"


def prepare_node(setting: Setting) -> None:
    for name, version in setting.packages.items():
        manifest = {"name": name, "version": version}
        content = tarred({"package/package.json": json.dumps(manifest)})
        path = f"files/{name}/-/{name}-{version}.tgz"
        write(setting.registry / path, content)
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
        release = {**manifest, "dist": {"tarball": f"{setting.url}/{path}", "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: release}}
        write(setting.registry / name, json.dumps(listing))
    own = {"name": "widgets", "version": setting.own_version, "license": "MIT", "scripts": {"test": "true"}}
    write(setting.project / "package.json", json.dumps({**own, "dependencies": {"gear": "^1", "spring": "^2"}}))
    write(setting.project / ".npmrc", f"registry={setting.url}/\naudit=false\nupdate-notifier=false\n")
    write(setting.project / ".yarnrc", f'registry "{setting.url}/"\ndisable-self-update-check true\n')


def node_tool(command: str) -> Callable[[Setting], str]:
    def prepare(setting: Setting) -> str:
        prepare_node(setting)
        return command

    return prepare


def cargo(setting: Setting) -> str:
    def manifest(name: str, version: str) -> str:
        return f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\n'

    write(setting.registry / "config.json", json.dumps({"dl": f"{setting.url}/crates"}))
    for name, version in setting.packages.items():
        content = tarred({f"{name}-{version}/Cargo.toml": manifest(name, version), f"{name}-{version}/src/lib.rs": ""})
        write(setting.registry / "crates" / name / version / "download", content)
        entry = {
            "name": name,
            "vers": version,
            "deps": [],
            "features": {},
            "cksum": hashlib.sha256(content).hexdigest(),
        }
        write(setting.registry / name[:2] / name[2:4] / name, json.dumps(entry))
    dependencies = '[dependencies]\ngear = "1"\nspring = "2"\n'
    write(setting.project / "Cargo.toml", manifest("widgets", setting.own_version) + dependencies)
    write(setting.project / "src/lib.rs", "")
    source = f'[source.crates-io]\nreplace-with = "local"\n[source.local]\nregistry = "sparse+{setting.url}/"\n'
    write(setting.project / ".cargo/config.toml", source)
    return "CARGO_HOME=$HOME/.cargo cargo build"


def go(setting: Setting) -> str:
    imports = ""
    for name, version in setting.packages.items():
        module = f"example.com/{name}" + ("/v2" if version.startswith("2") else "")
        folder, manifest = setting.registry / module / "@v", f"module {module}\n"
        files = {f"{module}@v{version}/go.mod": manifest, f"{module}@v{version}/lib.go": f"package {name}\n"}
        write(folder / "list", f"v{version}\n")
        write(folder / f"v{version}.info", json.dumps({"Version": f"v{version}"}))
        write(folder / f"v{version}.mod", manifest)
        write(folder / f"v{version}.zip", zipped(files))
        imports += f'import _ "{module}"\n'
    write(setting.project / "go.mod", "module example.com/widgets\ngo 1.19\n")
    write(setting.project / "main.go", f"package main\n{imports}func main() {{}}\n")
    return f"export GOPROXY={setting.url} GOSUMDB=off GOFLAGS=-modcacherw; go version && go mod tidy && go build"


def apt(setting: Setting) -> str:
    for name, version in setting.packages.items():
        source = setting.project / name
        fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: whyred\nDescription: a part\n"
        write(source / "DEBIAN/control", fields)
        subprocess.run(["dpkg-deb", "--build", source, setting.registry], check=True, capture_output=True)
    listing = subprocess.run(["dpkg-scanpackages", "."], cwd=setting.registry, check=True, capture_output=True)
    write(setting.registry / "Packages", listing.stdout)
    root = setting.project / "root"
    for folder in ("var/lib/apt/lists", "var/cache/apt/archives", "var/log/apt", "etc/apt/preferences.d"):
        (root / folder).mkdir(parents=True)
    write(root / "var/lib/dpkg/status", "")
    write(root / "etc/apt/sources.list", f"deb [trusted=yes] {setting.url} ./\n")
    write(root / "etc/apt/apt.conf.d/root", f'Dpkg::Options {{ "--root={root}"; "--log=/dev/null"; }};\n')
    write(root / "apt.conf", f'Dir "{root}";\nDpkg::Use-Pty "false";\nAPT::Sandbox::User "root";\n')
    return f"export APT_CONFIG={root}/apt.conf; apt-get -qq update && apt-get install -y gear spring"


TOOLS: dict[str, Callable[[Setting], str]] = {
    "pip": pip,
    "uv": uv,
    "poetry": poetry,
    "npm-ls": node_tool("npm install && npm ls && npm test"),
    "npm-http": node_tool("npm install --loglevel http"),
    "pnpm": node_tool("pnpm install && pnpm test"),
    "yarn": node_tool("export YARN_CACHE_FOLDER=$HOME/cache; yarn add gear spring && yarn list"),
    "cargo": cargo,
    "go": go,
    "apt": apt,
}


def record(prepare: Callable[[Setting], str], own_version: str, gear: str) -> str:
    with tempfile.TemporaryDirectory() as home:
        registry, project = Path(home, "registry"), Path(home, "widgets")
        registry.mkdir()
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=str(registry)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        command = prepare(Setting(registry, project, url, own_version, {"gear": gear, "spring": "2.3.4"}))
        # Toolchain managers keep their own homes. Nothing else of the caller's set-up applies.
        managers = {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv"}
        variables = {name: os.environ.get(name, str(Path.home() / folder)) for name, folder in managers.items()}
        variables |= {"HOME": home, "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "CI": "true"}
        done = subprocess.run(
            f"({command}) 2>&1", shell=True, cwd=project, env=variables, stdout=subprocess.PIPE, check=False
        )
        server.shutdown()
        output = done.stdout.decode().replace(home, "/home/ci").replace(str(Path.home()) + "/.", "/home/ci/.")
        if done.returncode != 0:
            raise RuntimeError(output)
        return output


def main() -> None:
    folder = Path(sys.argv[1])
    for tool in sys.argv[2:] or TOOLS:
        write(folder / tool / "before.log", record(TOOLS[tool], "0.1.0", "1.0.0"))
        write(folder / tool / "after.log", record(TOOLS[tool], "0.2.0", "1.1.0"))


if __name__ == "__main__":
    main()
