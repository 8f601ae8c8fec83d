//! Access lines that one thread gathers and queues together, so that each takes no lock.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Access, Level, SINK, Sink};

/// More than this is queued without waiting for the end of the batch.
const MOST_BYTES: usize = 16 << 10;

thread_local! {
    static GATHERED: RefCell<Gathered> =
        const { RefCell::new(Gathered { is_open: false, sink: None, lines: Vec::new() }) };
}

struct Gathered {
    is_open: bool,
    /// The one that laid out `lines`.
    sink: Option<Arc<Sink>>,
    lines: Vec<u8>,
}

impl Gathered {
    fn queue(&mut self) {
        if let Some(sink) = self.sink.take().filter(|_| !self.lines.is_empty()) {
            sink.access.stream.write_later(&self.lines);
            self.lines.clear();
        }
    }
}

/// Holds back this thread's access lines until it is dropped.
#[must_use]
pub struct Batch(PhantomData<*const ()>);

impl Batch {
    /// Begins one. It should last no longer than a few milliseconds.
    #[inline]
    pub fn begin() -> Self {
        GATHERED.with_borrow_mut(|gathered| gathered.is_open = true);
        Self(PhantomData)
    }
}

impl Drop for Batch {
    #[inline]
    fn drop(&mut self) {
        GATHERED.with_borrow_mut(|gathered| {
            gathered.is_open = false;
            gathered.queue();
        });
    }
}

/// Writes a line, if the sink's level lets it through.
#[inline]
pub(super) fn write(access: &Access<'_>) {
    GATHERED.with_borrow_mut(|gathered| {
        if gathered.sink.is_none() {
            gathered.sink = SINK.read().clone();
        }
        if let Some(sink) = gathered.sink.as_ref().filter(|sink| sink.level <= Level::INFO) {
            sink.format.render(access, sink.access.style, &mut gathered.lines);
        }
        if !gathered.is_open || gathered.lines.len() > MOST_BYTES {
            gathered.queue();
        }
    });
}
