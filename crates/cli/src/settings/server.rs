//! Hands the settings to `servery-server`, in its own types.

use http::{HeaderMap, header};
use servery_server::{Config, Limits, TrustedProxies};

use super::{Settings, SettingsError, kinds};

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
            http2: self.http2,
            trusted_proxies: self.trusted_proxies().map_err(SettingsError)?,
            headers: self.response_headers().map_err(SettingsError)?,
            date_header: self.date_header,
            health_path: self.health_path.clone(),
            retry_after: self.retry_after,
            access_log: self.access_log,
        })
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
