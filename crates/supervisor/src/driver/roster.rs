//! What is known of each worker, and the surveys that refresh it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::process::Process;
use super::{Report, Restarts, Snapshot, WorkerSnapshot};
use crate::Problem;
use crate::fleet::{Fleet, Offence, Stage, WorkerId};
use crate::link::Order;

const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Member<R> {
    pub process: Process,
    /// Errors from its startup, held back until it is known whether they are news.
    pub problems: Vec<Problem>,
    pub bad_code: bool,
    pub offence: Option<Offence>,
    /// How it ended, like "exited with status 1", unless that was with status 0.
    pub failure: Option<String>,
    born: Instant,
    asked: u64,
    answered: u64,
    memory: Option<u64>,
    report: Option<R>,
}

struct Survey<R> {
    number: u64,
    deadline: Instant,
    reply: oneshot::Sender<Snapshot<R>>,
}

#[derive(Default)]
pub(super) struct Roster<R> {
    pub members: BTreeMap<WorkerId, Member<R>>,
    pub restarts: Restarts,
    departed: R,
    surveys: VecDeque<Survey<R>>,
    surveys_begun: u64,
}

impl<R: Report> Member<R> {
    pub fn record(&mut self, survey: u64, memory: Option<u64>, report: Value) {
        // Two of the worker's threads report at its exit, and the farewell must win.
        if survey >= self.answered {
            (self.answered, self.memory) = (survey, memory);
            self.report = serde_json::from_value(report).ok();
        }
    }
}

impl<R: Report> Roster<R> {
    pub fn enrol(&mut self, id: WorkerId, process: Process) {
        let member = Member {
            process,
            problems: Vec::new(),
            bad_code: false,
            offence: None,
            failure: None,
            born: Instant::now(),
            asked: 0,
            answered: 0,
            memory: None,
            report: None,
        };
        self.members.insert(id, member);
    }

    pub fn by_pid(&mut self, pid: u32) -> Option<(WorkerId, &mut Member<R>)> {
        self.members.iter_mut().find(|(_, m)| m.process.pid == pid).map(|(id, m)| (*id, m))
    }

    pub fn remove(&mut self, id: WorkerId) -> Option<Member<R>> {
        let mut member = self.members.remove(&id)?;
        if let Some(report) = member.report.take() {
            self.departed.absorb(report);
        }
        Some(member)
    }

    pub fn begin_survey(&mut self, fleet: &Fleet, reply: oneshot::Sender<Snapshot<R>>) {
        self.surveys_begun += 1;
        let number = self.surveys_begun;
        for (id, member) in &mut self.members {
            if fleet.stage(*id) != Some(Stage::Importing) {
                member.asked = number;
                member.process.send(Order::Report(number), Vec::new());
            }
        }
        self.surveys.push_back(Survey { number, deadline: Instant::now() + SURVEY_TIMEOUT, reply });
    }

    pub fn survey_deadline(&self) -> Option<Instant> {
        self.surveys.front().map(|survey| survey.deadline)
    }

    pub fn finish_surveys(&mut self, fleet: &Fleet) {
        while let Some(survey) = self.surveys.pop_front_if(|survey| {
            let answered = |member: &Member<R>| member.answered >= member.asked.min(survey.number);
            survey.deadline <= Instant::now() || self.members.values().all(answered)
        }) {
            _ = survey.reply.send(self.snapshot(fleet));
        }
    }

    fn snapshot(&self, fleet: &Fleet) -> Snapshot<R> {
        let workers = self.members.iter().map(|(id, member)| WorkerSnapshot {
            id: *id,
            pid: member.process.pid,
            stage: fleet.stage(*id).unwrap_or(Stage::Leaving),
            uptime: member.born.elapsed(),
            memory: member.memory,
            report: member.report.clone(),
        });
        Snapshot {
            phase: fleet.phase(),
            workers: workers.collect(),
            departed: self.departed.clone(),
            restarts: self.restarts,
        }
    }
}
