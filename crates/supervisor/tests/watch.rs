//! The watcher, on a real directory.

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use servery_supervisor::watch::{Watch, Watching};

struct Project {
    root: PathBuf,
    changes: mpsc::Receiver<PathBuf>,
    _guards: (Watching, tempfile::TempDir),
}

fn write(path: PathBuf) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, "x = 1").unwrap();
}

impl Project {
    fn new(files: &[&str], poll: bool) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        files.iter().for_each(|file| write(root.join(file)));
        let (sender, changes) = mpsc::channel();
        let watch = Watch {
            directories: vec![root.clone()],
            includes: vec!["*.py".into()],
            excludes: vec!["generated".into()],
            poll,
        };
        let watching = watch.start(move |paths| paths.into_iter().for_each(|p| _ = sender.send(p)));
        Self { root, changes, _guards: (watching.unwrap(), directory) }
    }

    /// Waits for `file` to be reported, and returns what was reported before it.
    fn until(&self, file: &str) -> Vec<PathBuf> {
        std::iter::repeat_with(|| self.changes.recv_timeout(Duration::from_secs(30)).expect(file))
            .take_while(|path| *path != self.root.join(file))
            .collect()
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.root.join(from), self.root.join(to)).unwrap();
    }
}

#[test]
fn environments_and_other_files_are_ignored() {
    let ignored = [
        ".venv/a.py",
        "env/lib/a.py",
        "web/node_modules/a.py",
        "generated/a.py",
        "a.txt",
        ".#a.py",
    ];
    let project = Project::new(&[&ignored[..], &["env/pyvenv.cfg"]].concat(), false);
    let later = ["later/pyvenv.cfg", "later/bin/a.py", "later/lib/site-packages/a.py"];
    ignored.iter().chain(&later).for_each(|file| write(project.root.join(file)));
    write(project.root.join("z.py"));
    assert_eq!(project.until("z.py"), [] as [PathBuf; 0]);
}

#[test]
fn saving_by_renaming_is_seen_every_time() {
    let project = Project::new(&["app.py"], false);
    for _ in 0..3 {
        write(project.root.join("app.py.tmp"));
        project.rename("app.py.tmp", "app.py");
        assert_eq!(project.until("app.py"), [] as [PathBuf; 0]);
    }
}

#[test]
fn directories_are_followed_as_they_come_move_and_go() {
    let project = Project::new(&[], false);
    write(project.root.join("one/deep/a.py"));
    project.until("one/deep/a.py");
    project.rename("one", "two");
    project.until("two/deep/a.py");
    write(project.root.join("two/deep/b.py"));
    project.until("two/deep/b.py");
    project.rename("two", ".trash");
    project.until("two/deep/a.py");
}

#[test]
fn polling_sees_new_files() {
    let project = Project::new(&["package/a.py"], true);
    write(project.root.join("package/b.py"));
    assert_eq!(project.until("package/b.py"), [] as [PathBuf; 0]);
}
