//! WebSockets, without compression: one of them speaks, and all of them must hear the reply.

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use tokio_websockets::{ClientBuilder, CloseCode, Message, WebSocketStream};

use super::{Io, Script, Then};
use crate::exchange::{Exchange, HOST};

pub struct Room(Vec<WebSocketStream<Box<dyn Io>>>);

impl Room {
    pub async fn open(script: &Script, size: usize) -> Result<Self> {
        let builder = ClientBuilder::new().uri(&format!("ws://{HOST}{}", script.exchange.path))?;
        let mut sockets = Vec::with_capacity(size);
        for _ in 0..size {
            sockets.push(builder.connect_on(script.dial().await?).await?.0);
        }
        Ok(Self(sockets))
    }

    pub(super) async fn run(&mut self, exchange: &Exchange) -> Result<Then> {
        self.0[0].send(Message::binary(exchange.body.clone())).await?;
        for socket in &mut self.0 {
            let message = loop {
                let message =
                    socket.next().await.context("the WebSocket ended with no close")??;
                if !message.is_ping() && !message.is_pong() {
                    break message;
                }
            };
            match message.as_close() {
                Some((CloseCode::SERVICE_RESTART, _)) => return Ok(Then::RepeatElsewhere),
                Some((code, _)) => bail!("the WebSocket was closed with {}", u16::from(code)),
                None => ensure!(message.is_binary(), "a text message instead of a binary one"),
            }
            let mut body = exchange.check_body();
            body.feed(message.as_payload())?;
            body.finish()?;
        }
        Ok(Then::Reuse)
    }
}
