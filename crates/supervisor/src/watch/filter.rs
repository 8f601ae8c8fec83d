//! Which files and directories matter.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use super::WatchError;

const SKIPPED_DIRECTORIES: [&str; 3] = ["__pycache__", "node_modules", "site-packages"];
/// What marks a virtualenv, a conda environment or a cache, whatever it is called.
const SKIPPED_MARKERS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

#[derive(Debug)]
pub(super) struct Filter {
    includes: GlobSet,
    /// The includes that name hidden files themselves. Others must not match an editor's `.#a.py`.
    hidden_includes: GlobSet,
    /// The includes as plain paths. A file that one of them spells out is never excluded.
    named: Vec<String>,
    excludes: GlobSet,
    excluded_directories: Vec<PathBuf>,
}

impl Filter {
    pub fn new(includes: &[String], excludes: &[String]) -> Result<Self, WatchError> {
        let hidden = includes.iter().filter(|pattern| is_hidden(Path::new(pattern)));
        let directories = excludes.iter().filter_map(|path| Path::new(path).canonicalize().ok());
        Ok(Self {
            includes: compile(includes)?,
            hidden_includes: compile(hidden)?,
            named: includes.to_vec(),
            excludes: compile(excludes)?,
            excluded_directories: directories.collect(),
        })
    }

    pub fn wants_file(&self, path: &Path) -> bool {
        let includes = if is_hidden(path) { &self.hidden_includes } else { &self.includes };
        let is_named = || self.named.iter().any(|name| path.ends_with(name));
        includes.is_match(path) && (!self.excludes(path) || is_named())
    }

    pub fn wants_directory(&self, path: &Path) -> bool {
        !(is_hidden(path)
            || SKIPPED_DIRECTORIES.iter().any(|name| path.ends_with(name))
            || self.excludes(path)
            || SKIPPED_MARKERS.iter().any(|marker| path.join(marker).exists()))
    }

    fn excludes(&self, path: &Path) -> bool {
        self.excludes.is_match(path) || self.excluded_directories.iter().any(|dir| path == dir)
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'~', ..]))
}

/// A relative pattern matches the end of a path, as in Python's `Path.match`.
fn compile<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Result<GlobSet, WatchError> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let plain = pattern.trim_start_matches("./").trim_end_matches('/');
        let anchored = if plain.starts_with('/') { plain.into() } else { format!("**/{plain}") };
        let glob = GlobBuilder::new(&anchored).literal_separator(true).build();
        set.add(glob.map_err(|error| WatchError::Pattern(pattern.clone(), error.kind().clone()))?);
    }
    set.build().map_err(|error| WatchError::Pattern(String::new(), error.kind().clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_from_the_right() {
        let owned = |patterns: &[&str]| patterns.iter().map(|p| p.to_string()).collect::<Vec<_>>();
        let includes = owned(&["*.py", ".env", "templates/*.html", "test_me.py"]);
        let filter = Filter::new(&includes, &owned(&["test_*.py", "./build/"])).unwrap();
        for (path, wanted) in [
            ("/p/app.py", true),
            ("/p/.env", true),
            ("/p/test_me.py", true),
            ("/p/site/templates/a.html", true),
            ("/p/site/a.html", false),
            ("/p/.#app.py", false),
            ("/p/app.py~", false),
            ("/p/deep/test_app.py", false),
        ] {
            assert_eq!(filter.wants_file(Path::new(path)), wanted, "{path}");
        }
        assert!(!filter.wants_directory(Path::new("/p/build")));
        assert!(filter.wants_directory(Path::new("/p/builder")));
    }

    #[test]
    fn a_bad_pattern_is_named() {
        let error = Filter::new(&["[a".into()], &[]).unwrap_err();
        assert!(error.to_string().starts_with("`[a` is not a valid pattern"), "{error}");
    }
}
