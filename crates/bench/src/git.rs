//! Naming the product by git hashes.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::tool::output;

/// What servery is built from. The baseline file, the benchmark and the docs are outside it.
const PRODUCT: [&str; 7] =
    [".cargo", "Cargo.lock", "Cargo.toml", "crates", "python", ":!crates/bench", ":!*.md"];

pub struct Git<'a>(pub &'a Path);

impl Git<'_> {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.0).args(arguments);
        git
    }

    /// The hash of the `kind` (commit or tree) that `revision` names, if this clone has it.
    pub fn resolve(&self, revision: &str, kind: &str) -> Result<String> {
        let name = format!("{revision}^{{{kind}}}");
        output(&mut self.command(&["rev-parse", "--verify", "--end-of-options", &name]))
    }

    /// The tree that committing every change would give. The real index is left alone.
    pub fn working_tree(&self) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let index = folder.path().join("index");
        let git = |arguments| output(self.command(arguments).env("GIT_INDEX_FILE", &index));
        git(&["read-tree", "HEAD"])?;
        git(&["add", "--all"])?;
        git(&["write-tree"])
    }

    pub fn same_product(&self, one: &str, other: &str) -> Result<bool> {
        let mut diff = self.command(&["diff-tree", "-r", "--name-only", one, other, "--"]);
        Ok(output(diff.args(PRODUCT))?.is_empty())
    }

    /// Writes out `tree`. Its files are dated now, so cargo takes no older build for theirs.
    pub fn export(&self, tree: &str, folder: &Path) -> Result<()> {
        let archive = folder.join("tree.tar");
        output(self.command(&["archive", tree, "--output"]).arg(&archive))?;
        output(Command::new("tar").arg("-xmf").arg(&archive).current_dir(folder)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_change_to_the_product_makes_a_new_product() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let git = Git(folder.path());
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
        output(&mut git.command(&["init"]))?;
        output(git.command(&identity).args([
            "commit",
            "--no-gpg-sign",
            "--allow-empty",
            "-mstart",
        ]))?;
        let baseline = git.resolve("HEAD", "tree")?;
        for (path, same) in [
            ("docs/performance.md", true),
            ("crates/server/README.md", true),
            ("crates/bench/baseline.json", true),
            ("crates/server/src/lib.rs", false),
        ] {
            let file = folder.path().join(path);
            fs::create_dir_all(file.parent().unwrap())?;
            fs::write(file, "new")?;
            assert_eq!(git.same_product(&baseline, &git.working_tree()?)?, same, "{path}");
        }
        assert!(git.resolve(&"1".repeat(40), "tree").is_err());
        Ok(())
    }
}
