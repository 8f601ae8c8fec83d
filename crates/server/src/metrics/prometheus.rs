//! Prometheus's text format. No label comes from a client or names a worker, so series are few.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::{LATENCY_BOUNDS, Overview, Report};
use crate::Phase::{Delaying, Quitting, Retiring, Running, Starting, Stopped, Stopping};

impl Overview {
    /// The figures as Prometheus scrapes them.
    pub fn to_prometheus(&self) -> String {
        let mut page = Page::default();
        self.write_present(&mut page);
        self.write_totals(&mut page);
        page.text
    }

    fn write_present(&self, page: &mut Page) {
        let sum = |figure: fn(&Report) -> usize| self.reports().map(figure).sum::<usize>();
        page.gauge("phase", "1 for the phase that the server is in.");
        for phase in [Starting, Running, Delaying, Retiring, Stopping, Quitting, Stopped] {
            page.sample("", &[("phase", phase.as_str())], u8::from(self.phase == phase.as_str()));
        }
        page.gauge("workers_ready", "Workers that are ready.").value(sum(|r| r.ready.into()));
        page.gauge("work_in_flight", "Requests, WebSockets and background tasks in flight.")
            .value(sum(|report| report.in_flight));
        page.gauge("connections_open", "Open connections.").value(sum(|r| r.connections));
        page.gauge("websockets_open", "Open WebSockets.").value(sum(|r| r.websockets));
        page.gauge("loop_lag_seconds", "The longest that an event loop has now been blocked.")
            .value(self.reports().map(|report| report.loop_lag_seconds).fold(0.0, f64::max));

        let mut slowest = BTreeMap::new();
        for step in self.reports().flat_map(|report| &report.steps) {
            let seconds = slowest.entry((&step.name, &step.step)).or_insert(0.0);
            *seconds = step.seconds.max(*seconds);
        }
        page.gauge("hook_duration_seconds", "The time of each hook and of the app's lifespan.");
        for ((name, step), seconds) in slowest {
            page.sample("", &[("hook", name), ("step", step)], seconds);
        }
    }

    fn write_totals(&self, page: &mut Page) {
        let totals = &self.totals;
        let seconds = |micros: u64| micros as f64 / 1e6;
        page.counter("requests_total", "Requests by the status of their response.");
        for (status, count) in &totals.responses {
            page.sample("", &[("status", status)], count);
        }

        page.family("request_duration_seconds", "histogram", "From request head to response head.");
        let bounds = LATENCY_BOUNDS.iter().map(|&bound| seconds(bound).to_string());
        let mut count = 0;
        for (bound, in_bucket) in bounds.chain(["+Inf".into()]).zip(totals.latency_buckets) {
            count += in_bucket;
            page.sample("_bucket", &[("le", &bound)], count);
        }
        page.sample("_sum", &[], seconds(totals.latency_us));
        page.sample("_count", &[], count);

        page.counter("refusals_total", "Requests that the gate answered with 503.");
        page.sample("", &[("reason", "limit")], totals.refused_full);
        page.sample("", &[("reason", "stopping")], totals.refused_stopping);
        page.counter("cancellations_total", "Work cancelled at a deadline.")
            .value(totals.cancelled);
        page.counter("websockets_total", "WebSockets accepted.")
            .value(totals.responses.get("101").unwrap_or(&0));
        page.counter("loop_blocked_seconds_total", "Time that event loops spent blocked.")
            .value(seconds(totals.loop_blocked_us));
        page.counter("log_lines_dropped_total", "Log lines that could not be written.")
            .value(totals.log_lines_dropped);
        page.counter("worker_restarts_total", "Workers replaced.");
        for (cause, count) in &self.restarts {
            page.sample("", &[("cause", cause)], count);
        }
    }
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "gauge", help)
    }

    fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "counter", help)
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        _ = writeln!(self.text, "# HELP servery_{name} {help}\n# TYPE servery_{name} {kind}");
        self
    }

    fn value(&mut self, value: impl Display) {
        self.sample("", &[], value);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let pair = |(name, text): &(&str, &str)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{name}=\"{text}\"")
        };
        let labels = match labels.iter().map(pair).collect::<Vec<_>>().join(",") {
            pairs if pairs.is_empty() => pairs,
            pairs => format!("{{{pairs}}}"),
        };
        _ = writeln!(self.text, "servery_{}{suffix}{labels} {value}", self.family);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::metrics::{Overview, Report, Worker};
    use crate::{Config, Server, Timing};

    #[test]
    fn two_workers_and_one_that_is_gone() {
        let handle = Server::new(Config::default()).handle();
        let (metrics, took) = (handle.metrics(), Duration::from_millis(1));
        metrics.count_response(200, took);
        metrics.count_response(101, Duration::from_secs(60));
        metrics.note_step(&Timing { name: "a \"b\"\\\n".into(), step: "startup", took });
        let report = Report::of(&handle);
        let workers = [1, 2].map(|pid| Worker { pid, report: report.clone() });
        let mut overview = Overview::new("running", workers.into(), report.totals);
        overview.restarts.insert("rolled", 1);
        insta::assert_snapshot!(overview.to_prometheus());
    }
}
