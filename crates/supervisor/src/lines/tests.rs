//! Every kind of message, damaged in seeded ways, through both readers.

use std::fmt::Debug;
use std::io::BufReader;

use serde_json::json;

use super::*;
use crate::Problem;
use crate::control::{Reply, Request};
use crate::fleet::Dismissal;
use crate::link::{Assignment, Note, Order};

/// What each line of `bytes` gives. Both readers must agree, and come to an end.
async fn outcomes<T: DeserializeOwned + Serialize>(bytes: &[u8]) -> Vec<Option<Vec<u8>>> {
    let plain = |result: io::Result<Option<T>>| {
        result.map(|message| message.as_ref().map(encode)).map_err(|error| error.kind())
    };
    let (mut blocking, mut waiting, mut outcomes) = (bytes, bytes, Vec::new());
    loop {
        let outcome = plain(read(&mut blocking));
        assert_eq!(outcome, plain(read_async(&mut waiting).await));
        match outcome {
            Ok(None) => return outcomes,
            Ok(message) => outcomes.push(message),
            Err(ErrorKind::InvalidData) => outcomes.push(None),
            Err(kind) => panic!("{kind}"),
        }
        assert!(outcomes.len() <= bytes.len(), "a read consumed nothing");
    }
}

fn damage(line: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    const PIECES: [&[u8]; 8] =
        [b"\n", b"\0", b"\xff", b"\"", b"\\ud800", b"-1", b"1e999", b"99999999999999999999"];
    let mut damaged = line.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=damaged.len());
        let end = random.usize(start..=damaged.len().min(start + 8));
        let piece = match random.u8(..8) {
            0 => b"[".repeat(10_000),
            1..4 => (0..random.usize(..20)).map(|_| random.u8(..)).collect(),
            _ => random.choice(PIECES).unwrap().to_vec(),
        };
        damaged.splice(start..end, piece);
    }
    damaged
}

async fn check<T: DeserializeOwned + Serialize + Debug>(messages: &[T]) {
    let mut random = fastrand::Rng::with_seed(8);
    for line in messages.iter().map(encode) {
        for length in 1..line.len() {
            assert_eq!(outcomes::<T>(&line[..length]).await, [None]);
        }
        for _ in 0..200 {
            let bytes = [&damage(&line, &mut random)[..], b"\n", &line].concat();
            let found = outcomes::<T>(&bytes).await;
            assert_eq!(found.len(), bytes.iter().filter(|byte| **byte == b'\n').count());
            assert_eq!(found.last(), Some(&Some(line.clone())), "the next message was lost");
        }
    }
}

#[tokio::test]
async fn a_damaged_line_costs_only_itself() {
    let problem = Problem::new("two\nlines \u{2028}").help("none");
    let value = json!({"a": [1, 0.5, null, {"b": "c"}]});
    check(&[Request::Status, Request::Stop, Request::Restart]).await;
    check(&[
        Reply::Status(value.clone()),
        Reply::Begun,
        Reply::Restarted(Err(problem.clone())),
        Reply::Ended(1),
    ])
    .await;
    check(&[
        Order::Begin(Assignment { job: value.clone(), changed: vec!["main.py".into()] }),
        Order::Go,
        Order::Serve,
        Order::Dismiss(Dismissal::Retire),
        Order::Report(7),
    ])
    .await;
    check(&[
        Note::Imported,
        Note::Ready,
        Note::Problem(problem),
        Note::BadCode,
        Note::SpareArguments(vec!["fastapi".into()]),
        Note::Spent("is old".into()),
        Note::Report { survey: u64::MAX, memory: Some(1), report: value },
    ])
    .await;
}

#[tokio::test]
async fn a_line_without_an_end_is_given_up() {
    let blocking = read::<Order>(&mut BufReader::new(io::repeat(b' '))).map(drop);
    let mut endless = tokio::io::BufReader::new(tokio::io::repeat(b' '));
    for result in [blocking, read_async::<Note>(&mut endless).await.map(drop)] {
        assert_eq!(result.unwrap_err().to_string(), "a message is cut short, or is over 64 MiB");
    }
}
