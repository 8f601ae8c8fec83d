//! A request's body under the server's limits, and what becomes of one that is left unread.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, Version};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::task;

use super::patience::Patience;
use super::state::{Connection, Flag, Open};
use super::wakes;
use crate::{Limits, Peer, Refusal};

/// How long an HTTP/2 client has to notice an early response before its upload is reset.
const RESET_DELAY: Duration = Duration::from_secs(1);
/// hyper passes on a body of this size as it comes, even if the service does not read it.
const SMALL_UPLOAD: u64 = 8 * 1024;

type Polled = Poll<Option<Result<Frame<Bytes>, Refusal>>>;

/// The body of a request. When it fails before the response has begun, the server answers.
#[derive(Debug, Default)]
pub struct RequestBody {
    upload: Option<Box<Upload>>,
    /// These two are for a foreign task. As extensions they would cost it four allocations.
    pub(crate) peer: Option<Arc<Peer>>,
    pub(crate) ticket_id: usize,
}

#[derive(Debug)]
struct Upload {
    incoming: Incoming,
    news: Arc<UploadNews>,
    /// HTTP/1 only, where the next request cannot be read before this body.
    open: Option<Uploading>,
    allowance: u64,
    progress_timeout: Duration,
    patience: Patience,
}

#[derive(Debug)]
struct Uploading {
    /// `None` only while this is dropped.
    open: Option<Open>,
    /// The connection's.
    task: Option<task::Id>,
    is_small: bool,
}

impl Uploading {
    fn begin(connection: &Arc<Connection>, is_small: bool) -> Self {
        connection.upload_flag(is_small).set(true);
        Self { open: Some(connection.open()), task: task::try_id(), is_small }
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        let Some(open) = self.open.take() else { return };
        open.0.upload_flag(self.is_small).set(false);
        // A poll on another thread may be past its look for a disconnect.
        if !open.0.is_polled.get() || task::try_id() != self.task {
            let connection = open.0.clone();
            // First, or the poll that this brings could still count the upload.
            drop(open);
            connection.wake();
        }
    }
}

/// What the response needs to know of its request's body.
#[derive(Debug, Default)]
pub(crate) struct UploadNews {
    pub(crate) refusal: OnceLock<Refusal>,
    /// The client waits for `100 Continue`, which hyper sends when the body is first polled.
    pub(super) awaits_continue: Flag,
}

impl RequestBody {
    #[inline]
    pub(super) fn wrap(
        request: Request<Incoming>,
        limits: &Limits,
        connection: &Arc<Connection>,
    ) -> Request<Self> {
        if request.body().is_end_stream() {
            return request.map(|_| Self::default());
        }
        let (news, version) = (Arc::<UploadNews>::default(), request.version());
        news.awaits_continue
            .set(version == Version::HTTP_11 && request.headers().contains_key(EXPECT));
        let is_small = !news.awaits_continue.get()
            && request.body().size_hint().exact().is_some_and(|length| length <= SMALL_UPLOAD);
        request.map(|incoming| {
            let upload = Upload {
                incoming,
                news,
                open: (version != Version::HTTP_2).then(|| Uploading::begin(connection, is_small)),
                allowance: limits.request_body.unwrap_or(u64::MAX),
                progress_timeout: limits.progress_timeout,
                patience: Patience::default(),
            };
            Self { upload: Some(Box::new(upload)), peer: None, ticket_id: 0 }
        })
    }

    /// The request's peer and its ticket's id. They are here, once, if the server has
    /// [`foreign_tasks`](crate::Server::foreign_tasks).
    #[inline]
    pub fn take_for_task(&mut self) -> Option<(Arc<Peer>, usize)> {
        Some((self.peer.take()?, self.ticket_id))
    }

    #[inline]
    pub(crate) fn news(&self) -> Option<Arc<UploadNews>> {
        self.upload.as_ref().map(|upload| upload.news.clone())
    }

    /// Reads on behalf of an app that has not asked yet: this neither sends `100 Continue` nor
    /// runs the progress timeout.
    pub fn poll_ahead(&mut self, cx: &mut Context<'_>) -> Polled {
        let Some(upload) = &mut self.upload else { return Poll::Ready(None) };
        if upload.news.awaits_continue.get() {
            return Poll::Pending;
        }
        let incoming = &mut upload.incoming;
        let polled = match upload.open.as_ref().is_some_and(|open| open.is_small) {
            true => {
                let (polled, waker) = wakes::hold(|| Pin::new(&mut *incoming).poll_frame(cx));
                waker.filter(|_| !incoming.is_end_stream()).into_iter().for_each(Waker::wake);
                polled
            }
            false => Pin::new(incoming).poll_frame(cx),
        };
        let frame = ready!(polled);
        upload.patience.progress();
        let frame = match frame {
            Some(Ok(frame)) => frame,
            Some(Err(_)) => return upload.refuse(Refusal::BrokenBody),
            None => {
                self.upload = None;
                return Poll::Ready(None);
            }
        };
        let length = frame.data_ref().map_or(0, Bytes::len) as u64;
        let Some(allowance) = upload.allowance.checked_sub(length) else {
            return upload.refuse(Refusal::LargeBody);
        };
        upload.allowance = allowance;
        if upload.incoming.is_end_stream() {
            self.upload = None;
        }
        Poll::Ready(Some(Ok(frame)))
    }
}

impl Upload {
    fn refuse(&self, refusal: Refusal) -> Polled {
        Poll::Ready(Some(Err(*self.news.refusal.get_or_init(|| refusal))))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if let Some(upload) = &self.upload {
            upload.news.awaits_continue.set(false);
        }
        match (self.poll_ahead(cx), &mut self.upload) {
            (Poll::Pending, Some(upload)) => {
                ready!(upload.patience.poll_expired(cx, upload.progress_timeout));
                upload.refuse(Refusal::SlowBody)
            }
            (polled, _) => polled,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.upload.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.upload.as_ref().map_or(SizeHint::with_exact(0), |upload| upload.incoming.size_hint())
    }
}

impl Drop for RequestBody {
    /// hyper would close the connection unannounced, failing the client's next request.
    #[inline]
    fn drop(&mut self) {
        let Some(upload) = self.upload.take() else { return };
        let Some(Uploading { open: Some(Open(connection)), .. }) = &upload.open else {
            return delay_reset(upload.incoming);
        };
        connection.has_unread_input.set(true);
        if !upload.news.awaits_continue.get() {
            *connection.unread_body.lock() = Some(upload.incoming);
            connection.wake();
        }
    }
}

/// Dropping an HTTP/2 body resets its stream, and some clients then lose the response (curl 7.88).
fn delay_reset(mut incoming: Incoming) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    runtime.spawn(async move {
        let discard = async { while let Some(Ok(_)) = incoming.frame().await {} };
        _ = tokio::time::timeout(RESET_DELAY, discard).await;
    });
}

/// Reads a dropped body to its end, so that the connection can be used again.
#[inline]
pub(super) fn discard_unread(connection: &Connection, cx: &mut Context<'_>) {
    if !connection.has_unread_input.get() {
        return;
    }
    let mut slot = connection.unread_body.lock();
    let is_answered = connection.open.load(Relaxed) == 0 && !connection.is_write_blocked.get();
    if is_answered && connection.is_closing.get() {
        // hyper closes now, so the client hears the end without having to finish.
        *slot = None;
    }
    while let Some(body) = slot.as_mut()
        && let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx)
    {
        // Once the response is out, hyper announces no end after a body of known length.
        if !matches!(frame, Some(Ok(_))) || body.is_end_stream() {
            connection.has_unread_input.set(matches!(frame, Some(Err(_))));
            *slot = None;
            // Nothing listens for a disconnect until hyper is polled again.
            cx.waker().wake_by_ref();
        }
    }
}
