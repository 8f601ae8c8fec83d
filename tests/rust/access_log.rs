//! A hosted service's access log: `tracing` events, or a writer of the program's own.

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::{Mutex, mpsc};

use axum::{Router, routing::get};
use servery_server::access_log::{Entry, TARGET};
use servery_server::{Config, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

struct Sink(mpsc::Sender<Vec<u8>>);

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.send(line.into()).unwrap();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The access events of one request that came through a proxy, without their durations.
async fn events(config: Config) -> Vec<String> {
    let (sink, lines) = mpsc::channel();
    let subscriber = tracing_subscriber::fmt().without_time().with_writer(Mutex::new(Sink(sink)));
    let _subscribed = tracing::subscriber::set_default(subscriber.finish());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let server = Server::new(config).listen_with(async { Ok(vec![listener.into()]) });
    let handle = server.handle();
    let serving = tokio::spawn(server.serve(Router::new().route("/a", get(async || "hello"))));

    let request = "GET /a?b=c HTTP/1.1\r\nhost: here\r\nuser-agent: test\r\n\
                   x-forwarded-for: 192.0.2.1:50\r\nconnection: close\r\n\r\n";
    client.write_all(request.as_bytes()).await.unwrap();
    client.read_to_end(&mut Vec::new()).await.unwrap();
    drop(client);
    handle.stop();
    let _outcome = serving.await.unwrap();

    let lines = lines.try_iter().map(|line| String::from_utf8(line).unwrap());
    let fields = |line: String| {
        let fields = line.split_once(TARGET)?.1.split_whitespace().skip(1);
        Some(fields.filter(|it| !it.starts_with("duration_us=")).collect::<Vec<_>>().join(" "))
    };
    lines.filter_map(fields).collect()
}

#[tokio::test]
async fn a_response_is_a_tracing_event_unless_a_writer_takes_it() {
    let prefix = "/shop".into();
    let config =
        Config { access_log_details: true, access_log_prefix: prefix, ..Config::default() };
    let expected = "client=\"192.0.2.1:50\" method=\"GET\" path=\"/shop/a\" query=\"b=c\" \
                    http_version=\"1.1\" status=200 length=5 host=\"here\" user_agent=\"test\"";
    assert_eq!(events(config).await, [expected]);

    static WRITTEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let access_log_writer = |entry: &Entry| {
        WRITTEN.lock().unwrap().push(format!("{} {} {}", entry.method, entry.path(), entry.status));
    };
    assert!(events(Config { access_log_writer, ..Config::default() }).await.is_empty());
    assert_eq!(*WRITTEN.lock().unwrap(), ["GET /a 200"]);
}
