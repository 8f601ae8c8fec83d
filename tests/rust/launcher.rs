//! The launcher, run as its users run it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use servery_stage::{Checkout, Python};
use tempfile::TempDir;

static CHECKOUT: LazyLock<Checkout> = LazyLock::new(|| Checkout::find().unwrap());
static PYTHON: LazyLock<Python> = LazyLock::new(|| Python::find(None).unwrap());
static LAUNCHER: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = CHECKOUT.cargo(&PYTHON).args(["build", "--quiet", "-p", "servery-cli"]).status();
    assert!(build.unwrap().success());
    CHECKOUT.target.join("debug/servery")
});

fn stand_in(name: &str) -> PathBuf {
    CHECKOUT.root.join("tests/rust/stand-ins").join(name)
}

/// The exit status, and everything printed.
fn finish(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

/// A directory with the launcher at `place` in it.
fn launcher_at(place: &str) -> TempDir {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = directory.path().join(place);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::hard_link(&*LAUNCHER, path).unwrap();
    directory
}

/// A miniature checkout with a stand-in for cargo, whose package prints its own extension.
struct Miniature(TempDir);

impl Miniature {
    fn new() -> Self {
        let miniature = Self(launcher_at("target/debug/servery"));
        for empty in ["target/debug/.cargo-lock", "python/servery/py.typed"] {
            miniature.write(empty, "");
        }
        miniature.write("crates/source", "first");
        miniature.write(
            "python/servery/__main__.py",
            "import pathlib; print(next(pathlib.Path(__file__).parent.glob('*.so')).read_text())",
        );
        miniature
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn launcher(&self) -> Command {
        let mut command = Command::new(self.path("target/debug/servery"));
        command.arg("main:app").env("CARGO", stand_in("cargo"));
        command.env_remove("SERVERY_BUILD_PROFILE").env_remove("RUSTFLAGS");
        command.env_remove("PYTHONPATH");
        command
    }

    fn builds(&self) -> Vec<String> {
        fs::read_to_string(self.path("builds")).unwrap().lines().map(String::from).collect()
    }
}

#[test]
fn help_and_config_need_neither_python_nor_cargo() {
    for (arguments, said) in [(&[][..], "Usage"), (&["config", "--port", "81"], "81")] {
        let (status, text) = finish(Command::new(&*LAUNCHER).args(arguments).env_clear());
        assert_eq!(status, 0, "{text}");
        assert!(text.contains(said), "{text}");
    }
}

#[test]
fn an_unusable_interpreter_is_named_with_its_origin_and_the_remedy() {
    let old = stand_in("old-python");
    for (variable, value, said) in [
        ("VIRTUAL_ENV", Path::new("/absent"), "`/absent/bin/python` (from VIRTUAL_ENV)"),
        ("SERVERY_PYTHON", &old, "is cpython 3.9, and servery needs CPython 3.11 or later"),
        ("SERVERY_PYTHON", Path::new("true"), "is not a working Python"),
    ] {
        let (status, text) = finish(Command::new(&*LAUNCHER).arg("main:app").env(variable, value));
        assert_eq!(status, 2, "{text}");
        assert!(text.contains(said) && text.contains("--python"), "{text}");
    }
}

#[test]
fn launches_at_once_share_one_build_which_says_what_it_is() {
    let miniature = Miniature::new();
    let texts = std::thread::scope(|scope| {
        let launches = [(); 6].map(|()| scope.spawn(|| finish(&mut miniature.launcher()).1));
        launches.map(|launch| launch.join().unwrap())
    });
    assert!(texts.iter().all(|text| text.starts_with("first\n")), "{texts:?}");
    assert_eq!(texts.iter().filter(|text| text.contains("Building servery")).count(), 1);
    assert_eq!(miniature.builds(), ["build --package servery-asgi --profile release []"]);
}

#[test]
fn an_edit_rebuilds_without_touching_the_library_in_use() {
    let miniature = Miniature::new();
    finish(&mut miniature.launcher());
    let staged = fs::read_dir(miniature.path("target/stage/release/servery")).unwrap();
    let mut staged = staged.map(|entry| entry.unwrap().path());
    let library = staged.find(|path| path.extension().is_some_and(|suffix| suffix == "so"));
    let in_use = File::open(library.unwrap()).unwrap();

    miniature.write("crates/source", "second");
    assert_eq!(finish(&mut miniature.launcher()), (0, "second\n".into()));
    assert_eq!(io::read_to_string(in_use).unwrap(), "first");
}

#[test]
fn rustflags_do_not_displace_the_flag_that_the_extension_needs() {
    let miniature = Miniature::new();
    finish(miniature.launcher().env("RUSTFLAGS", "-Dwarnings"));
    assert!(miniature.builds()[0].ends_with("[-Dwarnings --cfg tokio_unstable]"));
}

#[test]
fn a_failed_build_never_runs_the_previous_one() {
    let miniature = Miniature::new();
    finish(&mut miniature.launcher());
    fs::remove_file(miniature.path("crates/source")).unwrap();
    let (status, text) = finish(&mut miniature.launcher());
    assert_eq!(status, 3, "{text}");
    assert!(text.contains("did not build") && !text.contains("first"), "{text}");
}

#[test]
fn outside_its_checkout_it_runs_the_installed_package_or_says_how_to_install_it() {
    let away = launcher_at("bin/servery");
    let venv = away.path().join("venv");
    finish(PYTHON.command(None).args(["-m", "venv", "--without-pip"]).arg(&venv));
    let mut check = Command::new(away.path().join("bin/servery"));
    check.args(["check", "examples.hello:app", "--python"]).arg(venv).current_dir(&CHECKOUT.root);

    let (status, text) = finish(check.env_remove("PYTHONPATH"));
    assert_eq!(status, 3, "{text}");
    assert!(text.contains("venv/bin/python -m pip install servery-asgi"), "{text}");

    let (status, text) = finish(check.env("PYTHONPATH", CHECKOUT.stage(&PYTHON, "dev").unwrap()));
    assert_eq!(status, 0, "{text}");
    assert!(text.contains("visitors"), "{text}");
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

#[test]
fn it_becomes_a_server_whose_children_find_the_package() {
    let project = TempDir::new().unwrap();
    fs::copy(CHECKOUT.root.join("examples/hello.py"), project.path().join("hello.py")).unwrap();
    let main = "import subprocess, sys; from hello import app\n\
                subprocess.run([sys.executable, '-m', 'servery', '--version'], check=True)";
    fs::write(project.path().join("main.py"), main).unwrap();

    let mut command = Command::new(&*LAUNCHER);
    command.args(["main:app", "--port", "0"]).env("SERVERY_BUILD_PROFILE", "dev");
    command.current_dir(&project).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut server = KilledOnDrop(command.spawn().unwrap());
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let running =
        log.by_ref().inspect(|line| println!("{line}")).find(|l| l.contains("running on"));
    let address = running.as_ref().unwrap().split("http://").nth(1).unwrap().split(' ').next();

    let mut client = TcpStream::connect(address.unwrap()).unwrap();
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    client.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("Hello, visitor 1!\n"), "{response}");

    // A clean exit shows that the launcher's own process id is the server's.
    kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
    assert_eq!(server.0.wait().unwrap().code(), Some(0));
}
