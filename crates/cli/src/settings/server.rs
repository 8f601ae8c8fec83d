//! Hands the settings to `servery-server`, in its own types.

use http::{HeaderMap, header};
use servery_server::extras::StaticDir;
use servery_server::listen::Listen;
use servery_server::tls::{ClientAuth, Tls, TlsFiles};
use servery_server::{Config, Deadlines, Limits, TrustedProxies, websocket};

use super::{ClientCertificates, LogFormat, Settings, SettingsError, kinds};
use crate::logs::{AccessFormat, log_entry};

impl Settings {
    /// The server's share of the settings. This reads the TLS files.
    pub fn server_config(&self) -> Result<Config, SettingsError> {
        Ok(Config {
            limits: Limits {
                request_head: self.limit_request_head,
                request_body: self.limit_request_body,
                concurrency: self.limit_concurrency,
                request_head_timeout: self.timeout_request_head,
                keep_alive_timeout: self.timeout_keep_alive,
                progress_timeout: self.timeout_progress,
                connection_age: self.limit_connection_max_age,
            },
            deadlines: self.deadlines(),
            stall_limit: self.stall_limit,
            tls: self.tls()?,
            http2: self.http2,
            trusted_proxies: self.trusted_proxies().map_err(SettingsError)?,
            headers: self.response_headers().map_err(SettingsError)?,
            date_header: self.date_header,
            health_path: self.health_path.clone(),
            retry_after: self.retry_after,
            access_log: self.access_log,
            access_log_writer: log_entry,
            access_log_skip: self.access_log_skip.clone(),
            access_log_prefix: self.path_prefix().into(),
            access_log_details: self.log_format == LogFormat::Json
                || self.access_format().needs_details(),
            request_id: self.request_id,
            metrics: self.admin.is_some(),
            static_dirs: (self.r#static.iter().map(|(prefix, dir)| StaticDir::new(prefix, dir)))
                .collect::<Result<_, _>>()
                .map_err(|error| SettingsError(format!("--static: {error}")))?,
            compress: self.compress,
        })
    }

    /// What goes before each request's path: `--root-path`, unless the proxy leaves that in.
    pub fn path_prefix(&self) -> &str {
        if self.prepend_root_path { &self.root_path } else { "" }
    }

    /// The layout of access lines as text.
    pub fn access_format(&self) -> AccessFormat {
        self.access_log_format.as_ref().and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    /// The bounds on a start and a stop.
    pub fn deadlines(&self) -> Deadlines {
        Deadlines {
            lifespan: self.lifespan_timeout,
            drain_delay: self.drain_delay,
            shutdown: self.shutdown_timeout,
            cancel: self.cancel_timeout,
            retire: self.retire_timeout,
        }
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.ssl_certfile.is_some() { "https" } else { "http" }
    }

    /// Where to listen.
    pub fn listen(&self) -> Listen {
        let backlog = self.backlog;
        match (self.fd, self.uds.clone()) {
            (Some(fd), _) => Listen::Fd(fd),
            (None, Some(path)) => Listen::Unix { path, mode: self.uds_mode, backlog },
            (None, None) => Listen::Tcp { host: self.host.clone(), port: self.port, backlog },
        }
    }

    /// Reads the TLS files, if there are any.
    pub fn tls(&self) -> Result<Option<Tls>, SettingsError> {
        let Some(certfile) = self.ssl_certfile.clone() else { return Ok(None) };
        let files = TlsFiles {
            certfile,
            keyfile: self.ssl_keyfile.clone(),
            password: self.ssl_keyfile_password.clone(),
            client_auth: match self.ssl_cert_reqs {
                ClientCertificates::None => ClientAuth::None,
                ClientCertificates::Optional => ClientAuth::Optional,
                ClientCertificates::Required => ClientAuth::Required,
            },
            ca_certs: self.ssl_ca_certs.clone(),
            ciphers: self.ssl_ciphers.clone(),
        };
        let tls = Tls::load(files, self.http2);
        tls.map(Some).map_err(|error| SettingsError(format!("{error}\n  help: {}", error.help())))
    }

    /// How WebSockets behave.
    pub fn websocket(&self) -> websocket::Config {
        websocket::Config {
            max_size: self.ws_max_size,
            ping_interval: self.ws_ping_interval,
            ping_timeout: self.ws_ping_timeout,
            deflate: self.ws_per_message_deflate,
        }
    }

    fn trusted_proxies(&self) -> Result<TrustedProxies, String> {
        Ok(match &self.forwarded_allow_ips[..] {
            _ if !self.proxy_headers => TrustedProxies::Networks(Vec::new()),
            [all] if all == "*" => TrustedProxies::All,
            listed => TrustedProxies::Networks(
                listed.iter().map(|text| kinds::network(text)).collect::<Result<_, _>>()?,
            ),
        })
    }

    fn response_headers(&self) -> Result<HeaderMap, String> {
        let given = self.headers.iter().map(|(name, value)| kinds::header(name, value));
        let mut headers = given.collect::<Result<HeaderMap, _>>()?;
        if self.server_header && !headers.contains_key(header::SERVER) {
            headers.extend(Config::default().headers);
        }
        Ok(headers)
    }
}
