//! An axum `Router` with hooks, typed state, background work and a stop that loses nothing.
//!
//! `cargo run -p servery-server --example router`, post to `/orders`, and press Ctrl-C at once:
//! the receipt is still sent before the shutdown hook runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::{Extension, Router, routing::post};
use servery_server::{Config, Handle, Hook, Outcome, Server, State};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Default)]
struct Shop {
    orders: AtomicU64,
    receipts: AtomicU64,
}

impl Hook for Shop {
    async fn on_shutdown(&self) -> Result<(), tower::BoxError> {
        let (orders, receipts) = (self.orders.load(Relaxed), self.receipts.load(Relaxed));
        println!("closing with {orders} orders and {receipts} receipts");
        Ok(())
    }
}

async fn order(
    Extension(shop): Extension<State<Shop>>,
    Extension(server): Extension<Handle>,
) -> String {
    let number = shop.orders.fetch_add(1, Relaxed) + 1;
    // Unlike `tokio::spawn`, this is work that a stop waits for.
    server.background("receipt", async move {
        tokio::time::sleep(Duration::from_secs(1)).await;
        shop.receipts.fetch_add(1, Relaxed);
    });
    format!("order {number}\n")
}

#[tokio::main]
async fn main() -> std::io::Result<Outcome> {
    tracing_subscriber::fmt().init();
    let shop = Arc::new(Shop::default());
    let server = Server::new(Config::default()).state(shop.clone()).hook("shop", shop);

    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, handle) = (signal(kind)?, server.handle());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                handle.stop();
            }
        });
    }
    let app = Router::new().route("/orders", post(order)).layer(Extension(server.handle()));
    Ok(server.serve(app).await)
}
