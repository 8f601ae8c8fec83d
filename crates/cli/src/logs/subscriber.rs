//! Turns `tracing` events into messages. Spans are not used.

use std::fmt::Debug;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata};

use super::{DIVERSION, Level, Message, relay, with_sink};

pub struct Subscriber;

fn least_level(is_access: bool) -> Option<Level> {
    relay::level(is_access).or_else(|| with_sink(|sink| sink.level))
}

impl tracing::Subscriber for Subscriber {
    /// `tracing` keeps the answer for each call site until the settings or the routes change.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let (target, level) = (metadata.target(), Level::from(*metadata.level()));
        let is_ours = target.starts_with("servery") || target.starts_with("_native");
        !metadata.is_span()
            && (is_ours || level >= Level::ERROR)
            && least_level(false).is_some_and(|least| level >= least)
    }

    /// It spares a request the making of an access line that nobody wants.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        let least = least_level(true).min(least_level(false))?;
        Some(if least > Level::INFO { LevelFilter::WARN } else { LevelFilter::TRACE })
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = Message::new(Level::from(*event.metadata().level()), String::new());
        event.record(&mut message);
        if let Some(divert) = DIVERSION.read().as_ref().filter(|_| message.level == Level::ERROR) {
            let [detail, help] =
                [&*message.detail, &*message.help].map(|text| Some(text).filter(|t| !t.is_empty()));
            return divert(&message.text, detail, help);
        }
        match relay::level(false) {
            Some(_) => relay::push(relay::Event::Message(message)),
            None => super::write_message(&message),
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

impl Visit for Message {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.text = value.into(),
            "detail" => self.detail = value.into(),
            "help" => self.help = value.into(),
            name => self.fields.push((name.into(), value.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
