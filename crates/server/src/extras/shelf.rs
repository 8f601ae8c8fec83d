//! Responses for small files, kept in memory for as long as the file stays as it was.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;

const LARGEST_FILE: u64 = 256 << 10;
const CAPACITY: usize = 16 << 20;
/// About what a response takes beside its body.
const OVERHEAD: usize = 1024;
/// A file can change twice within one tick of its clock, which on some file systems is this long.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Shelf(Mutex<Contents>);

#[derive(Debug, Default)]
struct Contents {
    responses: HashMap<Box<str>, (Edition, Response<Bytes>)>,
    /// Of all that was added since it was last emptied.
    size: usize,
}

/// Any write to a file, and any swap of it for another, changes this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edition {
    file: (u64, u64),
    changed: Duration,
    length: u64,
}

impl Edition {
    /// `None` for a file that is not to be kept.
    pub fn of(file: &Metadata) -> Option<Self> {
        let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        let edition = Self { file: (file.dev(), file.ino()), changed, length: file.len() };
        (file.is_file() && file.len() <= LARGEST_FILE).then_some(edition)
    }

    pub fn has_settled(&self) -> bool {
        UNIX_EPOCH.elapsed().is_ok_and(|now| now.saturating_sub(self.changed) > SETTLING)
    }
}

impl Shelf {
    pub fn get(&self, path: &str, edition: Edition) -> Option<Response<Bytes>> {
        let contents = self.0.lock();
        let (kept, response) = contents.responses.get(path)?;
        (*kept == edition).then(|| response.clone())
    }

    /// A full shelf is emptied, and what is still in demand soon comes back.
    pub fn put(&self, path: &str, edition: Edition, response: Response<Bytes>) {
        let size = OVERHEAD + path.len() + response.body().len();
        let mut contents = self.0.lock();
        if contents.size + size > CAPACITY {
            *contents = Contents::default();
        }
        contents.size += size;
        contents.responses.insert(path.into(), (edition, response));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Edition = Edition { file: (1, 1), changed: Duration::ZERO, length: 0 };

    #[test]
    fn only_the_same_edition_is_given_back() {
        let shelf = Shelf::default();
        shelf.put("/a", OLD, Response::new("old".into()));
        assert_eq!(shelf.get("/a", OLD).unwrap().body(), "old");
        let edited = Edition { changed: UNIX_EPOCH.elapsed().unwrap(), ..OLD };
        assert!(shelf.get("/a", edited).is_none());
        assert!(OLD.has_settled());
        assert!(!Edition { changed: edited.changed + SETTLING * 100, ..OLD }.has_settled());
    }

    #[test]
    fn many_names_for_one_file_fill_no_more_than_the_capacity() {
        let shelf = Shelf::default();
        let body = Bytes::from(vec![0; LARGEST_FILE as usize]);
        for slashes in 0..200 {
            shelf.put(&"/".repeat(slashes), OLD, Response::new(body.clone()));
            assert!(shelf.0.lock().responses.len() * body.len() <= CAPACITY);
        }
    }
}
