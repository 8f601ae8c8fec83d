//! The settings. A definition here is also the flag, the variables, the key in a file, the Python
//! keyword and the row in `docs/settings.md`. The first sentence is the line in `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use servery_server::{Config, websocket};

use super::choices::*;
use super::kinds::*;
use super::spec::{Extras, Holds, Spec, settings};

static SERVER: LazyLock<Config> = LazyLock::new(Config::default);
static WEBSOCKET: LazyLock<websocket::Config> = LazyLock::new(websocket::Config::default);

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;
const C_INT: u64 = i32::MAX as u64;

settings! {
    "Application" {
        /// The app, as `module:attribute`. The attribute may be dotted.
        app: Option<String> = None => text("APP");
        /// Import the app from here, not the working directory.
        app_dir: Option<PathBuf> = None => path("DIR"), common: true;
        /// Call APP with no arguments to get the app.
        factory: bool = false => SWITCH;
        /// The app's protocol. `auto` tells ASGI 3 from ASGI 2; `wsgi` needs the a2wsgi package.
        interface: Interface = Interface::Auto => Interface::KIND;
        /// The event loop. `auto` is uvloop when it is installed, else asyncio. Also `asyncio`,
        /// `uvloop`, `zuvloop`, `none` (asyncio's policy decides) or a `module:function` that
        /// returns a loop.
        r#loop: String = "auto".into() => LOOP;
        /// Start each request in an empty `contextvars` context.
        reset_contextvars: bool = false => SWITCH;
        /// Add a dotenv file to the environment. Variables that are already set win.
        env_file: Option<PathBuf> = None => FILE, common: true;
        /// Read this TOML file instead of `servery.toml` and `pyproject.toml`.
        config: Option<PathBuf> = None => FILE;
        /// The interpreter that the launcher starts. Without it, that of `VIRTUAL_ENV`, else
        /// `python3`. The installed command always uses its own.
        python: Option<PathBuf> = None => path("PATH");
    }
    "Listening" {
        /// The address to listen on.
        host: String = "127.0.0.1".into() => HOST, common: true;
        /// The port; 0 picks a free one.
        port: u16 = 8000 => whole::<u16, 0, 65535>("PORT"), common: true;
        /// Listen on a Unix socket instead.
        uds: Option<PathBuf> = None => path("PATH");
        /// The permissions of the Unix socket. Without it, those of the socket that it
        /// replaces, else 666.
        uds_mode: Option<u32> = None => FILE_MODE;
        /// Listen on an inherited descriptor instead.
        fd: Option<i32> = None => whole::<i32, 0, C_INT>("FD");
        /// How many connections may wait to be accepted.
        backlog: u32 = 2048 => whole::<u32, 0, C_INT>("N");
        /// Speak HTTP/2, chosen by ALPN or by prior knowledge.
        http2: bool = SERVER.http2 => SWITCH;
    }
    "Start and stop" {
        /// Detect, require or skip lifespan.
        lifespan: Lifespan = Lifespan::Auto => Lifespan::KIND, common: true;
        /// Time for startup, and again for shutdown. Running out of it is fatal.
        /// Importing the app does not count.
        lifespan_timeout: Duration = SERVER.deadlines.lifespan => TIME, common: true;
        /// Startup and shutdown hooks: a `servery.Hooks`, as `module:name`.
        hooks: Option<String> = None => text("MODULE:NAME");
        /// Keep serving this long after a stop signal, with readiness failing. It lets load
        /// balancers catch up.
        drain_delay: Duration = SERVER.deadlines.drain_delay => TIME_OR_ZERO,
            aliases: &["timeout_lame_duck"];
        /// Time for work in flight to finish at a stop. What is left is then cancelled.
        shutdown_timeout: Duration = SERVER.deadlines.shutdown => TIME_OR_ZERO, common: true,
            aliases: &["timeout_graceful_shutdown", "shutdown_timeout_seconds"];
        /// Time for cancelled work to run its `finally` blocks.
        cancel_timeout: Duration = SERVER.deadlines.cancel => TIME_OR_ZERO;
        /// The `Retry-After` of a 503.
        retry_after: Duration = SERVER.retry_after => TIME_OR_ZERO;
        /// Answer this path with 200 while running, else 503. The app never sees it.
        health_path: Option<String> = None => URL_PATH;
        /// Log the stack that blocks the event loop for this long.
        stall_warning: Duration = Duration::from_secs(1) => TIME;
        /// Fail health checks once the event loop is blocked for this long.
        stall_limit: Duration = SERVER.stall_limit => TIME;
    }
    "Workers and reload" {
        /// Run N worker processes, or `auto` for one per CPU. Even 1 starts a supervisor, which
        /// can replace the worker without dropping a request.
        workers: Option<usize> = None => WORKERS, common: true, variable: Some("WEB_CONCURRENCY");
        /// Name the server, for `stop`, `restart` and `status`.
        name: Option<String> = None => NAME, common: true;
        /// Time for a replaced worker to finish its work.
        retire_timeout: Duration = SERVER.deadlines.retire => TIME_OR_ZERO;
        /// Time for a replacement worker to import the app. A busy worker is never killed.
        timeout_worker_healthcheck: Duration = Duration::from_secs(120) => TIME;
        /// Replace a worker after this many requests.
        limit_max_requests: Option<u64> = None => whole::<u64, 1, { u64::MAX / 2 }>("N");
        /// Add up to this many, at random, to each worker's request limit.
        limit_max_requests_jitter: u64 = 0 => whole::<u64, 0, { u64::MAX / 2 }>("N");
        /// Replace a worker whose resident memory passes this.
        limit_worker_memory: Option<u64> = None => size::<u64, MIB, { 16 * TIB }>();
        /// Replace a worker of this age.
        limit_worker_age: Option<Duration> = None => TIME;
        /// Restart when a source file changes.
        reload: bool = false => SWITCH, common: true;
        /// Watch this directory instead of the working directory.
        reload_dirs: Vec<PathBuf> = Vec::new() => DIRECTORIES, flag: Some("reload_dir");
        /// Watch these files as well as `*.py`.
        reload_includes: Vec<String> = Vec::new() => GLOBS, flag: Some("reload_include");
        /// Do not watch these files or directories.
        reload_excludes: Vec<String> = Vec::new() => GLOBS, flag: Some("reload_exclude");
        /// Changes this close together make one restart.
        reload_delay: Duration = Duration::from_millis(50) => TIME_OR_ZERO;
    }
    "Limits" {
        /// Answer 503 beyond this much work in flight, in each worker. Idle connections do not
        /// count.
        limit_concurrency: Option<usize> = SERVER.limits.concurrency
            => whole::<usize, 1, C_INT>("N");
        /// Answer 431 to a longer request line and headers.
        limit_request_head: usize = SERVER.limits.request_head => size::<usize, KIB, { 16 * MIB }>(),
            aliases: &["h11_max_incomplete_event_size"];
        /// Answer 413 to a longer request body.
        limit_request_body: Option<u64> = SERVER.limits.request_body
            => size::<u64, 1, { 1024 * TIB }>();
        /// The first request on a connection older than this is its last.
        limit_connection_max_age: Option<Duration> = SERVER.limits.connection_age => TIME;
        /// The whole time for a TLS handshake, and again for a request's head.
        timeout_request_head: Duration = SERVER.limits.request_head_timeout => TIME;
        /// How long an idle connection stays open. Keep it above the time for which a proxy pools.
        timeout_keep_alive: Duration = SERVER.limits.keep_alive_timeout => TIME_OR_ZERO;
        /// How long an awaited request body, or a write, may make no progress.
        timeout_progress: Duration = SERVER.limits.progress_timeout => TIME;
    }
    "Proxies and headers" {
        /// Believe `X-Forwarded-For` and `X-Forwarded-Proto` from trusted peers.
        proxy_headers: bool = true => SWITCH;
        /// The trusted peers: addresses and networks parted by commas, or `*`.
        forwarded_allow_ips: Vec<String> = vec!["127.0.0.1".into(), "::1".into()] => PROXIES,
            variable: Some("FORWARDED_ALLOW_IPS");
        /// The prefix under which a proxy serves the app: ASGI's `root_path`.
        root_path: String = String::new() => text("PATH");
        /// Put the root path back in front of each request's path. Turn it off when the proxy
        /// keeps the prefix.
        prepend_root_path: bool = true => SWITCH;
        /// Add a header to every response.
        headers: Vec<(String, String)> = Vec::new() => HEADERS, flag: Some("header");
        /// Send `server: servery`.
        server_header: bool = true => SWITCH;
        /// Send `date`.
        date_header: bool = SERVER.date_header => SWITCH;
    }
    "TLS" {
        /// Serve HTTPS with this PEM certificate chain. Renewals are picked up without a restart.
        ssl_certfile: Option<PathBuf> = None => LATE_FILE;
        /// The PEM private key, unless it is in the certificate file.
        ssl_keyfile: Option<PathBuf> = None => LATE_FILE;
        /// The password of an encrypted key.
        ssl_keyfile_password: Option<String> = None => text("TEXT"), secret: true;
        /// Ask clients for a certificate. uvicorn's 0, 1 and 2 mean the same.
        ssl_cert_reqs: ClientCertificates = ClientCertificates::None => ClientCertificates::KIND;
        /// The PEM certificates that vouch for clients.
        ssl_ca_certs: Option<PathBuf> = None => LATE_FILE;
        /// Narrow the TLS 1.2 suites with an OpenSSL cipher string.
        ssl_ciphers: Option<String> = None => text("LIST");
    }
    "WebSockets" {
        /// Close with 1009 on a longer message, counted after inflating.
        ws_max_size: usize = WEBSOCKET.max_size => size::<usize, 1, { 64 * GIB }>();
        /// Time between pings; 0 sends none.
        ws_ping_interval: Option<Duration> = WEBSOCKET.ping_interval => TIME_OR_OFF;
        /// Time for a pong to arrive; 0 waits for ever.
        ws_ping_timeout: Option<Duration> = WEBSOCKET.ping_timeout => TIME_OR_OFF;
        /// Compress messages for clients that offer to.
        ws_per_message_deflate: bool = WEBSOCKET.deflate => BOOLEAN;
    }
    "Logs and metrics" {
        /// Log from this level up.
        log_level: LogLevel = LogLevel::Info => LogLevel::KIND, common: true;
        /// Lines for people, or one JSON object a line.
        log_format: LogFormat = LogFormat::Text => LogFormat::KIND;
        /// Log through Python's `logging`, set up from this JSON, YAML or INI file.
        log_config: Option<PathBuf> = None => FILE;
        /// Colour the log. Without it, only on a terminal.
        use_colors: Option<bool> = None => SWITCH;
        /// Log each response.
        access_log: bool = SERVER.access_log => SWITCH, common: true;
        /// The layout of an access log line.
        access_log_format: Option<String> = None => ACCESS_FORMAT;
        /// Leave this path out of the access log. `/assets/*` is a prefix.
        access_log_skip: Vec<String> = Vec::new() => URL_PATHS;
        /// Serve `/livez`, `/readyz`, `/status` and `/metrics` here. A bare port means loopback.
        admin: Option<SocketAddr> = None => ADDRESS;
    }
    "Optional layers" {
        /// Serve a directory's files under a prefix, without entering Python.
        r#static: Vec<(String, PathBuf)> = Vec::new() => MOUNTS;
        /// Compress responses for clients that accept it.
        compress: bool = false => SWITCH;
        /// Give each request an `x-request-id`, in its headers, its response and the log.
        request_id: bool = false => SWITCH;
        /// Offer the app `http.response.pathsend`. Some middleware breaks on it.
        pathsend: bool = false => SWITCH;
    }
    "Accepted for uvicorn's sake" {
        /// No effect: servery has one HTTP implementation.
        http: Option<String> = None => text("NAME");
        /// `none` turns WebSockets off; other names have no effect.
        ws: Option<String> = None => text("NAME");
        /// No effect: a WebSocket is read only as fast as the app receives.
        ws_max_queue: Option<u64> = None => whole::<u64, 0, C_INT>("N");
        /// Only 17 or 2, which leave the version open: servery offers TLS 1.2 and 1.3.
        ssl_version: Option<String> = None => TLS_VERSION;
    }
}
