"""Each way of installing servery gives a command that serves the example, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, environment

pytestmark = [pytest.mark.full, pytest.mark.packaging, pytest.mark.timeout(1200)]

OUTSIDE = {
    "PYTHONPATH": "",
    # One set of compiled dependencies for all three builds, and no optimiser.
    "CARGO_TARGET_DIR": ROOT / "target/packaging",
    "MATURIN_PEP517_ARGS": "--profile dev",
}


def run(*argv, cwd):
    env = environment(OUTSIDE)
    # Either would hide a distribution that lacks .cargo/config.toml.
    env.pop("RUSTFLAGS", None)
    env.pop("CARGO_ENCODED_RUSTFLAGS", None)
    return subprocess.run(argv, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE).stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", folder, ROOT, cwd=folder)
    [built] = folder.glob("servery_asgi-*.whl")
    return built


def sdist(folder):
    run(Path(sys.executable).with_name("maturin"), "sdist", "--out", folder, cwd=ROOT)
    [built] = folder.glob("servery_asgi-*.tar.gz")
    return built


def git_url(folder):
    """A repository of the working tree as it is, committed or not."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.decode().split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=Snapshot"]):
        run(*git, *step, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, sdist, git_url])
def test_an_installed_servery_serves_the_example(source, spawn, tmp_path, tmp_path_factory):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", venv]
    run(*pip, "install", "--no-cache-dir", source(tmp_path_factory.mktemp("source")), cwd=tmp_path)

    [package] = venv.glob("lib/*/site-packages/servery")
    assert (package / "py.typed").exists()
    assert len(list(package.parent.glob("*.dist-info"))) == 1, "it brought a dependency"

    shutil.copy(ROOT / "examples/hello.py", tmp_path)
    for command in ([venv / "bin/servery"], [venv / "bin/python", "-m", "servery"]):
        server = spawn(*command, "hello:app", "--port", 0, env=OUTSIDE).listening()
        assert server.get().text == "Hello, visitor 1!\n"
        assert server.stop() == 0
