//! The messages of a response, checked and handed to the exchange.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use pyo3::{intern, prelude::*};

use super::Call;
use crate::backlog;
use crate::exchange::{Outbound, Stage, State};
use crate::lock::Locked;
use crate::message::{self, Message, refuse};
use crate::sending::Sender;
use crate::turns::Turns;
use crate::vectorcall::Entry;

/// Room for these at once spares an HTTP/2 response's map from growing twice.
const USUAL_HEADERS: usize = 6;

impl Sender for Call {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    #[inline]
    fn turns(&self) -> &Turns {
        &self.host.get().turns
    }

    #[inline]
    fn push(&self, message: &Bound<'_, PyAny>) -> PyResult<bool> {
        let message = Message::new(message)?;
        match message.kind()? {
            "http.response.start" => self.start_response(&message)?,
            "http.response.body" => return self.send_body(&message),
            "http.response.trailers" => self.send_trailers(&message)?,
            "http.response.pathsend" if self.host.get().settings.pathsend => {
                self.send_path(&message)?
            }
            kind => return refuse(format_args!("{kind:?} is no message of an HTTP response")),
        }
        Ok(false)
    }
}

impl Call {
    /// Locks the exchange if a message of this kind is due. `None` if the client has gone.
    #[inline]
    fn expect(&self, stage: Stage, message: &Message<'_>) -> PyResult<Option<Locked<'_, State>>> {
        let state = self.exchange.state.lock();
        if state.is_gone || state.outbound.stage == stage {
            return Ok((!state.is_gone).then_some(state));
        }
        let situation = match state.outbound.stage {
            Stage::Start => "before 'http.response.start'",
            Stage::Body => "where 'http.response.body' was due",
            Stage::Trailers => "where 'http.response.trailers' was due",
            Stage::Complete | Stage::Aborted => "after the response was over",
        };
        drop(state);
        refuse(format_args!("the app sent '{}' {situation}", message.kind()?))
    }

    #[inline]
    pub(super) fn publish(&self, py: Python<'_>, mut state: Locked<'_, State>) -> PyResult<()> {
        let has_news = self.exchange.publish(&mut state);
        drop(state);
        if has_news { self.turns().request(py) } else { Ok(()) }
    }

    #[inline]
    pub fn start_response(&self, message: &Message<'_>) -> PyResult<()> {
        let status = message.status()?;
        let mut headers = self.spare_headers.lock().take().unwrap_or_default();
        headers.reserve(USUAL_HEADERS);
        let length = message.headers(&mut headers)?;
        let has_trailers = message.flag(intern!(message.py(), "trailers"))?;
        let log_context = crate::logs::access_context(message.py(), self.exchange.mailbox);
        let Some(mut state) = self.expect(Stage::Start, message)? else { return Ok(()) };
        begin(&mut state.outbound, status, headers, self.is_head);
        if let (Some(context), Some(head)) = (log_context, &mut state.outbound.head) {
            head.extensions_mut().insert(context);
        }
        state.outbound.promised = length.filter(|_| !state.outbound.is_bodiless);
        state.outbound.has_trailers = has_trailers;
        self.publish(message.py(), state)
    }

    /// Whether the client still waits for a response. It raises if one has begun.
    pub fn is_answerable(&self, message: &Message<'_>) -> PyResult<bool> {
        Ok(self.expect(Stage::Start, message)?.is_some())
    }

    /// Sends a whole response of the server's making, unless it is too late for one.
    pub fn answer(&self, py: Python<'_>, response: Response<String>) -> PyResult<()> {
        let mut state = self.exchange.state.lock();
        if !state.is_gone && state.outbound.stage == Stage::Start {
            let (head, text) = response.into_parts();
            complete(&mut state.outbound, head.status, head.headers, &text, self.is_head);
        }
        self.publish(py, state)
    }

    /// Returns whether the sender must wait.
    #[inline]
    pub fn send_body(&self, message: &Message<'_>) -> PyResult<bool> {
        let py = message.py();
        let body = message
            .get(intern!(py, "body"))?
            .map(|body| message::bytes(body, "body"))
            .transpose()?;
        let has_more = message.flag(intern!(py, "more_body"))?;
        let bytes = body.as_ref().map_or(&[][..], |body| body.as_bytes());
        let lent = body.as_ref().and_then(message::lend);
        let mut is_full = false;
        if let Some(mut state) = self.expect(Stage::Body, message)? {
            if has_more && self.overflows(state.outbound.queued(), bytes.len()) {
                self.exchange.disconnect(&mut state);
                drop(state);
                backlog::report();
                return self.must_yield(py);
            }
            let outbound = &mut state.outbound;
            if let Err(reason) = account(outbound, bytes.len() as u64, has_more) {
                return refuse(reason);
            }
            match lent {
                _ if outbound.is_bodiless => {}
                Some(lent) => outbound.lend(lent),
                None => outbound.copy(bytes),
            }
            is_full = outbound.is_full();
            self.publish(py, state)?;
        }
        if !has_more {
            return Ok(false);
        }
        if is_full {
            self.turns().flush(py)?;
            is_full = self.exchange.state.lock().outbound.is_full();
        }
        Ok(is_full || self.must_yield(py)?)
    }

    fn send_trailers(&self, message: &Message<'_>) -> PyResult<()> {
        let mut trailers = HeaderMap::new();
        message.headers(&mut trailers)?;
        let has_more = message.flag(intern!(message.py(), "more_trailers"))?;
        let Some(mut state) = self.expect(Stage::Trailers, message)? else { return Ok(()) };
        if !state.outbound.drops_trailers {
            let all = state.outbound.trailers.get_or_insert_default();
            if trailers.iter().any(|(name, value)| all.try_append(name, value.clone()).is_err()) {
                return refuse("the response has too many trailers");
            }
        }
        if !has_more {
            state.outbound.stage = Stage::Complete;
        }
        self.publish(message.py(), state)
    }

    /// The file is opened here, since a background task may delete it as soon as `send()` returns.
    fn send_path(&self, message: &Message<'_>) -> PyResult<()> {
        let path: PathBuf = message.require(intern!(message.py(), "path"))?.extract()?;
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{path:?}: {error}"));
        // ASGI asks for an absolute path, but Starlette passes on whatever its user gave.
        if !path.metadata().map_err(named)?.is_file() {
            return refuse(format_args!("{path:?} is not a regular file"));
        }
        let file = File::open(&path).map_err(named)?;
        let length = file.metadata()?.len();
        let Some(mut state) = self.expect(Stage::Body, message)? else { return Ok(()) };
        // A file that grew since the app measured it is sent as it was.
        let length = state.outbound.promised.map_or(length, |promised| promised.min(length));
        if let Err(reason) = account(&mut state.outbound, length, false) {
            return refuse(reason);
        }
        state.outbound.file = (!state.outbound.is_bodiless).then_some((file, length));
        self.publish(message.py(), state)
    }
}

#[inline]
fn begin(outbound: &mut Outbound, status: StatusCode, headers: HeaderMap, is_head: bool) {
    let mut head = Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (status, headers);
    outbound.head = Some(head);
    outbound.stage = Stage::Body;
    outbound.is_bodiless =
        is_head || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
}

pub(super) fn answer_500(outbound: &mut Outbound, is_head: bool) {
    let headers = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (CONNECTION, "close")];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    let status = StatusCode::INTERNAL_SERVER_ERROR;
    complete(outbound, status, HeaderMap::from_iter(headers), "Internal Server Error", is_head);
}

fn complete(
    outbound: &mut Outbound,
    status: StatusCode,
    headers: HeaderMap,
    text: &str,
    is_head: bool,
) {
    begin(outbound, status, headers, is_head);
    outbound.copy(text.as_bytes());
    outbound.stage = Stage::Complete;
}

/// Holds the body to its `content-length`. hyper would cut a surplus silently, or misframe it.
#[inline]
fn account(outbound: &mut Outbound, length: u64, has_more: bool) -> Result<(), String> {
    match outbound.promised {
        Some(promised) if length > promised => {
            return Err(format!(
                "the response is {} bytes longer than its content-length",
                length - promised
            ));
        }
        Some(promised) if length < promised && !has_more => {
            return Err(format!(
                "the response is {} bytes shorter than its content-length",
                promised - length
            ));
        }
        promised => outbound.promised = promised.map(|promised| promised - length),
    }
    if !has_more {
        outbound.stage = if outbound.has_trailers { Stage::Trailers } else { Stage::Complete };
    }
    Ok(())
}
