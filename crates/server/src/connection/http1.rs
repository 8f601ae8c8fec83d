//! An HTTP/1 connection: hyper while it has requests, then the right way to close.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::front::Front;
use super::transport::Transport;
use super::watch::{Activity, Watch};
use super::{Shared, linger, request_body, wakes};
use crate::{App, Refusal};

/// With more connections than this, hyper's buffers are freed between requests. New ones cost less
/// than fetching old ones that have left the CPU's cache, and an idle connection is much smaller.
const CROWD: usize = 512;

enum Ending {
    /// There is no request, and hyper holds nothing but what it has read ahead.
    Idle,
    Closed(hyper::Result<()>),
    /// What ran out of time, or `None` if the server or an idle client closes.
    Expired(Option<Activity>),
}

impl Shared {
    pub(super) async fn serve_http1<S: App>(
        &self,
        mut transport: Transport,
        mut front: Front<S>,
        watch: &mut Watch,
    ) {
        let connection = watch.connection.clone();
        let mut waker = None;
        let ending = loop {
            if transport.unread.is_empty() {
                match watch.over_bare(!transport.is_tls(), |cx| transport.poll_more(cx)).await {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => break Ending::Expired(None),
                    Err(activity) => break Ending::Expired(activity),
                }
            }
            // The socket cannot tell of bytes that came behind an earlier request.
            connection.has_partial_head.set(!transport.unread.trim_ascii_start().is_empty());
            let is_copying = connection.chunks.are_small();
            connection.is_copying.set(is_copying);
            let builder = if is_copying { &self.http1_copying } else { &self.http1 };
            let http = builder.serve_connection(TokioIo::new(transport), front);
            let mut http = Box::new(http.with_upgrades());
            let ending = watch.over(|cx| {
                let waker = waker.get_or_insert_with(|| wakes::holdable(cx.waker()));
                let cx = &mut Context::from_waker(waker);
                connection.is_polled.set(true);
                let polled = Pin::new(&mut *http).poll(cx).map(Ending::Closed);
                connection.is_polled.set(false);
                request_body::discard_unread(&connection, cx);
                let rests = || {
                    self.registry.len() > CROWD
                        || connection.chunks.are_small() != is_copying
                        // A stop must know whether hyper has read part of a request ahead.
                        || connection.has_order.get()
                };
                match polled {
                    Poll::Pending if connection.is_between_requests() && rests() => {
                        Poll::Ready(Ending::Idle)
                    }
                    polled => polled,
                }
            });
            let mut ending = ending.await.unwrap_or_else(Ending::Expired);
            let Some(parts) = http.into_parts() else {
                // The upgraded socket's owner decides when it is done.
                return self.registry.hold_until_closed(&connection);
            };
            (transport, front) = (parts.io.into_inner(), parts.service);
            // Some clients end a body with a spare line break, which begins no request.
            if !parts.read_buf.trim_ascii_start().is_empty() {
                transport.unread = [parts.read_buf, transport.unread].concat().into();
                if matches!(ending, Ending::Expired(Some(Activity::Idle))) {
                    ending = Ending::Idle;
                }
            }
            if !matches!(ending, Ending::Idle) {
                break ending;
            }
        };
        drop(front);
        connection.is_upgraded.set(false);
        let must_linger = match ending {
            Ending::Closed(Ok(())) => {
                connection.is_unframed.set(false);
                connection.has_unread_input.get()
                    || !transport.unread.is_empty()
                    || connection.has_order.get()
            }
            Ending::Closed(Err(error)) if error.is_parse() => {
                tracing::warn!(help = remedy(&error), "Refused an invalid HTTP request: {error}");
                true
            }
            Ending::Expired(Some(Activity::Head)) => {
                Box::pin(refuse_slow_head(&mut transport, watch)).await
            }
            // TLS clients take a close that is not announced for an attack, or an error.
            Ending::Expired(_) if transport.is_tls() && !connection.is_unframed.get() => {
                _ = Pin::new(&mut transport).poll_shutdown(&mut Context::from_waker(Waker::noop()));
                false
            }
            Ending::Closed(Err(_)) | Ending::Expired(_) | Ending::Idle => false,
        };
        if must_linger {
            linger(transport.socket(), watch).await;
        }
    }
}

#[cold]
fn remedy(error: &hyper::Error) -> Option<&'static str> {
    if error.is_parse_too_large() {
        return Some("see --limit-request-head; a request has at most 100 headers");
    }
    // Only hyper's words tell this one apart.
    (error.to_string() == "invalid URI")
        .then_some("the client must percent-encode <, >, quotes and backticks in a URL")
}

/// Returns whether the refusal went out.
async fn refuse_slow_head(transport: &mut Transport, watch: &mut Watch) -> bool {
    let text = Refusal::SlowHead.announce();
    let reply = format!(
        "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n\
         content-type: text/plain; charset=utf-8\r\ncontent-length: {}\r\n\r\n{text}",
        text.len(),
    );
    watch.begin_linger();
    let mut closing = pin!(async {
        transport.write_all(reply.as_bytes()).await?;
        transport.shutdown().await
    });
    matches!(watch.over(|cx| closing.as_mut().poll(cx)).await, Ok(Ok(())))
}
