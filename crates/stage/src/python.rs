//! Finding the user's interpreter.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Error;

/// Valid in any Python, so that an old one can still say how old it is. The answer comes last
/// because a `sitecustomize` may print.
const QUESTION: &str = r#"
import sys
name = getattr(getattr(sys, "implementation", None), "name", "python")
answer = ["%s %d.%d" % ((name,) + sys.version_info[:2])]
if name == "cpython" and sys.version_info >= (3, 11):
    import importlib.machinery as machinery, os
    answer += [sys.executable, os.path.realpath(sys.executable), machinery.EXTENSION_SUFFIXES[0]]
sys.stdout.write("\0" + "\n".join(answer) + "\0")
"#;

/// A CPython that is new enough for servery.
#[derive(Clone, Debug)]
pub struct Python {
    /// `sys.executable`: inside the virtualenv if there is one, and past any shim.
    pub executable: PathBuf,
    /// Such as `cpython 3.14`.
    pub version: String,
    /// The interpreter behind the virtualenv. Its virtualenvs all share one build.
    pub(crate) base: PathBuf,
    /// Such as `.cpython-314t-x86_64-linux-gnu.so`, which names the ABI.
    pub(crate) extension_suffix: String,
}

impl Python {
    /// The interpreter `named`, or else the active virtualenv's, or else `python3`.
    pub fn find(named: Option<&Path>) -> Result<Self, Error> {
        let virtualenv = env::var_os("VIRTUAL_ENV").filter(|directory| !directory.is_empty());
        let (program, origin) = match (named, virtualenv) {
            (Some(named), _) if named.is_dir() => {
                (named.join("bin/python"), "from the `python` setting")
            }
            (Some(named), _) => (named.to_owned(), "from the `python` setting"),
            (None, Some(active)) => (Path::new(&active).join("bin/python"), "from VIRTUAL_ENV"),
            (None, None) => ("python3".into(), "from PATH"),
        };
        let asked = Command::new(&program).args(["-c", QUESTION]).stderr(Stdio::inherit()).output();
        let output = match asked {
            Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
            Err(cause) => return Err(Error::NoPython { program, origin, cause }),
        };
        let answer: Vec<_> = output.split('\0').nth(1).unwrap_or_default().lines().collect();
        match answer[..] {
            [version, executable, base, suffix] => Ok(Self {
                executable: executable.into(),
                version: version.into(),
                base: base.into(),
                extension_suffix: suffix.into(),
            }),
            [old] => Err(Error::WrongPython { program, origin, found: old.into() }),
            _ => Err(Error::WrongPython { program, origin, found: "not a working Python".into() }),
        }
    }

    /// This interpreter, with `stage` first on the module path for it and for its children.
    pub fn command(&self, stage: Option<&Path>) -> Command {
        let mut command = Command::new(&self.executable);
        if let Some(stage) = stage {
            let mut path = stage.as_os_str().to_owned();
            if let Some(inherited) = env::var_os("PYTHONPATH").filter(|path| !path.is_empty()) {
                path.extend([":".as_ref(), inherited.as_os_str()]);
            }
            command.env("PYTHONPATH", path);
        }
        command
    }

    /// The `servery` command, from `stage` or else as installed.
    pub fn servery(&self, stage: Option<&Path>) -> Command {
        let mut command = self.command(stage);
        // As with the installed script, nothing in the working directory may shadow the package.
        command.args(["-P", "-m", "servery"]);
        command
    }
}
