//! Folders served under path prefixes. tower-http handles types, ranges and conditions.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, LAST_MODIFIED, LOCATION, RANGE};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use tower::Service;
use tower_http::services::ServeDir;
use tower_http::services::fs::DefaultServeDirFallback;

use super::folder::Folder;
use super::shelf::{Edition, Shelf};
use super::{BoxBody, boxed};
use crate::websocket::is_upgrade;

/// A folder whose files are served under a path prefix.
///
/// Under the prefix `/`, a request that names no file goes on to the app. Any other prefix
/// belongs to its folder alone.
#[derive(Clone, Debug)]
pub struct StaticDir {
    /// Without a trailing slash, so the root is empty.
    prefix: String,
    files: ServeDir<DefaultServeDirFallback, Folder>,
    folder: Folder,
    shelf: Arc<Shelf>,
}

/// Why a folder cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum StaticDirError {
    #[error("the prefix `{0}` must be a URL path that starts with `/`, percent-encoded")]
    Prefix(String),
    #[error("cannot read the folder {}: {}", .0.display(), .1)]
    Folder(PathBuf, io::Error),
}

impl StaticDir {
    /// Serves `folder` under `prefix`. A relative folder is fixed to the working directory now.
    pub fn new(prefix: &str, folder: &Path) -> Result<Self, StaticDirError> {
        let is_path = prefix.parse::<Uri>().is_ok_and(|uri| uri.path() == prefix);
        if !(is_path && prefix.starts_with('/') && prefix.is_ascii()) {
            return Err(StaticDirError::Prefix(prefix.into()));
        }
        // Links stay unresolved, so that a deploy can swap the one that the folder is behind.
        let root = std::path::absolute(folder)
            .and_then(|root| root.read_dir().map(|_| root))
            .map_err(|error| StaticDirError::Folder(folder.into(), error))?;
        let folder = Folder::new(&root);
        let files = ServeDir::with_backend(&root, folder.clone()).ignore_multi_range_requests(true);
        let prefix = prefix.trim_end_matches('/').into();
        Ok(Self { prefix, files, folder, shelf: Arc::default() })
    }

    pub(super) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// A small file, whole and from memory. It looks at the file each time, so it is never stale.
    fn serve_kept<B>(&self, path: &str, request: &Request<B>) -> Option<Response<BoxBody>> {
        let is_qualified = |name: &HeaderName| name == RANGE || name.as_str().starts_with("if-");
        if request.method() != Method::GET || request.headers().keys().any(is_qualified) {
            return None;
        }
        let edition = Edition::of(&self.folder.look_up(path)?)?;
        let response = self.shelf.get(path, edition).or_else(|| {
            let (parts, body) =
                edition.has_settled().then(|| self.serve(path, request, false))?.into_parts();
            let body = body.collect().now_or_never()?.ok()?.to_bytes();
            // A copy of its own size, since the file was read into a larger buffer.
            let response = Response::from_parts(parts, Bytes::copy_from_slice(&body));
            let is_same = Edition::of(&self.folder.look_up(path)?) == Some(edition);
            (is_same && response.status() == StatusCode::OK).then(|| {
                self.shelf.put(path, edition, response.clone());
                response
            })
        })?;
        Some(response.map(|body| boxed(Full::new(body))))
    }

    fn serve<B>(&self, path: &str, request: &Request<B>, ranges: bool) -> Response<BoxBody> {
        let mut inner = Request::new(());
        *inner.method_mut() = request.method().clone();
        // The bare prefix names the folder without a slash, which gets a redirect.
        *inner.uri_mut() = path.parse().unwrap_or_else(|_| Uri::from_static("/."));
        *inner.headers_mut() = request.headers().clone();
        if !ranges {
            inner.headers_mut().remove(RANGE);
        }
        let response = self.files.clone().call(inner).now_or_never();
        let Ok(response) = response.expect("`Folder` never waits");
        response.map(boxed)
    }
}

/// The answer to a request, unless it is the app's. `dirs` has the longest prefix first.
pub fn respond<B>(dirs: &[StaticDir], request: &Request<B>) -> Option<Response<BoxBody>> {
    let (dir, path) = dirs.iter().find_map(|dir| {
        let path = request.uri().path().strip_prefix(&dir.prefix)?;
        (path.is_empty() || path.starts_with('/')).then_some((dir, path))
    })?;
    let shared = dir.prefix.is_empty();
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    if shared && (!reads || is_upgrade(request.headers())) {
        return None;
    }
    let mut response =
        dir.serve_kept(path, request).unwrap_or_else(|| dir.serve(path, request, true));
    if needs_whole_file(request, &response) {
        response = dir.serve(path, request, false);
    }
    match response.status() {
        StatusCode::NOT_FOUND if shared => return None,
        StatusCode::NOT_FOUND => {
            *response.body_mut() = boxed(Full::from("Not Found"));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        }
        StatusCode::TEMPORARY_REDIRECT => {
            // A relative address is right behind any proxy, and cannot name another site.
            let name = request.uri().path().rsplit('/').next().unwrap_or("");
            let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
            response.headers_mut().insert(LOCATION, format!("./{name}/{query}").parse().ok()?);
        }
        _ => {}
    }
    if let Some(kind) = response.headers_mut().get_mut(CONTENT_TYPE)
        && kind.as_bytes().starts_with(b"text/")
    {
        *kind = HeaderValue::from_bytes(&[kind.as_bytes(), b"; charset=utf-8"].concat()).ok()?;
    }
    Some(response)
}

/// Whether tower-http has applied a range that does not apply.
fn needs_whole_file<B>(request: &Request<B>, response: &Response<BoxBody>) -> bool {
    let Some(range) = request.headers().get(RANGE) else { return false };
    let headers = response.headers();
    // It ignores `If-Range`, and a resumed download would mix two versions of a file.
    let is_current =
        |version| [ETAG, LAST_MODIFIED].iter().any(|n| headers.get(n) == Some(version));
    // It refuses another unit, and a suffix that is longer than the file.
    let has_start = matches!(range.as_bytes().strip_prefix(b"bytes="), Some([b'0'..=b'9', ..]));
    !request.headers().get(IF_RANGE).is_none_or(is_current)
        || (response.status() == StatusCode::RANGE_NOT_SATISFIABLE && !has_start)
        // It claims to send the first byte of an empty file.
        || headers.get(CONTENT_RANGE).is_some_and(|sent| sent == "bytes 0-0/0")
}
