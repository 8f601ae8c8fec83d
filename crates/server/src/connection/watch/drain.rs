//! A connection's part in a drain: how long it is waited for, and whether it moves to a successor.

use coarsetime::{Duration, Instant};
use rustix::io::Errno;
use servery_lifespan_core::Leave;

use super::{Activity, UNSENT_CHECK, Watch};
use crate::listen::handover::{self, Past};

/// A stop waits this long after a connection's last response, as a busy client reuses it at once.
const WARM_MILLIS: u64 = 50;
/// A stop waits this long for a client that is likely to send more, as with a refused upload.
const PAUSE_MILLIS: u64 = 500;
/// A retiring worker waits this long for an idle connection to be used once more.
const RETIRE_GRACE_SECONDS: u64 = 2;
/// The longest wait between tries to hand a connection over.
const RETRY_MILLIS: u64 = 1000;
/// While a stop waits for other work, an idle connection stays this long, to answer with 503.
const STOP_GRACE_SECONDS: u64 = 3;

pub(super) enum Part {
    /// Another server has the socket, so nothing more may be read from it or written to it.
    HandedOver,
    /// It must be looked at again by then, even if nothing happens on it.
    Stays { until: Option<Instant> },
}

impl Watch {
    /// Hands the connection over, or tells the drain whether to wait for it.
    #[cold]
    pub(super) fn drain(
        &mut self,
        leave: Leave,
        began: Instant,
        now: Instant,
        deadline: &mut Option<Instant>,
    ) -> Part {
        if let Some(part) = self.hand_over(leave, began, now) {
            self.shared.registry.set_holding(&self.connection, true);
            return part;
        }
        self.connection.is_draining.set(true);
        let mut release = self.release(leave, began);
        if release.is_some() && self.connection.has_unsent_output() {
            (self.since, self.was_awaited) = (now, true);
            (*deadline, release) = (None, Some(now + UNSENT_CHECK.into()));
        }
        if release.is_some_and(|release| now >= release) && self.connection.has_waiting_input() {
            release = Some(now + UNSENT_CHECK.into());
        }
        self.was_awaited |= release.is_none();
        let next_look = release.filter(|release| now < *release);
        let holds = release.is_none() || next_look.is_some();
        self.shared.registry.set_holding(&self.connection, holds);
        if leave == Leave::Stop && !holds {
            let end = began + Duration::from_secs(STOP_GRACE_SECONDS);
            *deadline = deadline.map(|deadline| deadline.min(end));
        }
        Part::Stays { until: next_look }
    }

    /// Passes an unused connection on, when it is time. `None` if that cannot be done.
    fn hand_over(&self, leave: Leave, began: Instant, now: Instant) -> Option<Part> {
        let sender = self.shared.registry.handover.get().filter(|_| self.is_bare)?;
        let was_used = match self.seen.0 {
            Activity::Silent => false,
            Activity::Idle => true,
            _ => return None,
        };
        let due = match leave {
            Leave::Stop => return None,
            Leave::Retire => self.release(leave, began)?,
            Leave::Quit => now,
        };
        if now < due {
            return Some(Part::Stays { until: Some(due) });
        }
        let past = Past { was_used, idle: now - self.since, age: now - self.opened };
        match handover::send(sender, self.connection.socket(), past) {
            Ok(()) => Some(Part::HandedOver),
            // In a reload nobody makes room until this server has gone.
            Err(Errno::AGAIN | Errno::TOOMANYREFS) if leave == Leave::Retire => {
                // At random, or thousands would try together and find room for a few.
                let pause = fastrand::u64(..=(now - due).as_millis().min(RETRY_MILLIS));
                let until = now + UNSENT_CHECK.into() + Duration::from_millis(pause);
                Some(Part::Stays { until: Some(until) })
            }
            Err(_) => None,
        }
    }

    /// Goes on with a connection that another server handed over.
    pub(in crate::connection) fn resume(&mut self, past: Past) {
        if past.was_used {
            self.connection.advances.beat();
        }
        self.seen = (self.activity(), self.connection.advances.get());
        (self.since, self.opened) = (self.opened - past.idle, self.opened - past.age);
    }

    /// When a drain may stop waiting for this connection, if it stays as it is.
    fn release(&self, leave: Leave, began: Instant) -> Option<Instant> {
        Some(match (self.seen.0, leave) {
            (Activity::Head | Activity::Busy | Activity::Sending, _) => return None,
            (Activity::Discarding, _)
                if self.last_read > self.since || self.connection.has_unread_input.get() =>
            {
                self.last_read + Duration::from_millis(PAUSE_MILLIS)
            }
            (Activity::Silent | Activity::Idle, Leave::Retire) => {
                let longest = Duration::from(self.shared.config.deadlines.retire / 2);
                self.since.max(began) + Duration::from_secs(RETIRE_GRACE_SECONDS).min(longest)
            }
            // Its client may still be reading, and fails if it cannot acknowledge what it reads.
            (Activity::Idle | Activity::Discarding, _) if self.is_http2 && self.was_awaited => {
                self.since.max(self.last_read) + Duration::from_millis(PAUSE_MILLIS)
            }
            // A reload should fail no request, but has only a second.
            (Activity::Silent | Activity::Idle, Leave::Quit) => {
                self.since + Duration::from_millis(PAUSE_MILLIS)
            }
            (Activity::Silent | Activity::Idle | Activity::Discarding, _) => {
                self.since + Duration::from_millis(WARM_MILLIS)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::super::tests::watch;
    use super::*;
    use crate::Config;
    use crate::connection::state::Connection;
    use crate::listen::{Handover, Listener};

    #[tokio::test]
    async fn a_connection_keeps_its_deadlines_when_it_moves() {
        let (queue, (ours, _theirs)) = (Handover::new().unwrap(), UnixStream::pair().unwrap());
        let listener = Listener::from_handover(queue.receiver).unwrap();
        let mut old = watch(Config::default());
        old.shared.registry.handover.set(queue.sender).unwrap();
        old.connection = Connection::new(ours.as_raw_fd(), Default::default()).into();
        let [idle, age] = [2, 3].map(Duration::from_secs);
        let now = old.opened + age;
        (old.is_bare, old.seen.0, old.since) = (true, Activity::Idle, now - idle);
        assert!(matches!(old.hand_over(Leave::Quit, now, now), Some(Part::HandedOver)));

        let mut new = watch(Config::default());
        let arrived = new.opened;
        new.resume(*listener.accept_now().unwrap().0.past.unwrap());
        assert_eq!(new.deadline(), Some(arrived - idle + new.keep_alive));
        assert_eq!(new.opened, arrived - age);
    }

    #[tokio::test]
    async fn a_reload_waits_longer_than_a_stop_for_a_client_that_cannot_be_handed_over() {
        let mut watch = watch(Config::default());
        for activity in [Activity::Silent, Activity::Idle] {
            watch.seen.0 = activity;
            let wait = |leave| watch.release(leave, watch.since).unwrap() - watch.since;
            assert_eq!(wait(Leave::Quit), Duration::from_millis(PAUSE_MILLIS));
            assert!(wait(Leave::Stop) < wait(Leave::Quit));
        }
    }
}
