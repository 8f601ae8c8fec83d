//! Scripts of events, and what the fleet does about them.

use std::fmt::Write;
use std::time::Duration;

use insta::assert_snapshot;
use servery_supervisor::fleet::{Action, Event, Exit, Fleet, Policy, WorkerId};

const ONE: &str = "imported 1; ready 1; bound";
const TWO: &str = "imported 1; imported 2; ready 1; ready 2; bound";

fn workers(workers: usize) -> Policy {
    Policy { workers, ..Policy::default() }
}

fn reload() -> Policy {
    Policy { reload: Some(Duration::from_millis(100)), ..Policy::default() }
}

/// Plays `before` in silence, then traces `script`. The step `wait` jumps to the next timeout.
fn check(policy: Policy, before: &str, script: &str) -> String {
    let mut fleet = Fleet::new(policy);
    let mut now = Duration::ZERO;
    let mut play = |script: &str| {
        let mut trace = String::new();
        for step in script.split("; ").filter(|step| !step.is_empty()) {
            let (verb, id) = step.split_once(' ').unwrap_or((step, "0"));
            let id = WorkerId(id.parse().unwrap());
            let event = match verb {
                "imported" => Event::Imported(id),
                "ready" => Event::Ready(id),
                "spent" => Event::Spent(id),
                "exits" => Event::Exited(id, Exit::Clean),
                "fails" => Event::Exited(id, Exit::Failed),
                "bad-code" => Event::Exited(id, Exit::BadCode),
                "bound" => Event::Bound,
                "bind-fails" => Event::BindFailed,
                "roll" => Event::Roll,
                "grow" => Event::Grow,
                "shrink" => Event::Shrink,
                "stop" => Event::Stop,
                "start" => Event::Timeout,
                "wait" => {
                    now = fleet.poll_timeout().expect("there is something to wait for");
                    Event::Timeout
                }
                _ => panic!("unknown step {step}"),
            };
            fleet.handle_event(event, now);
            let actions: Vec<Action> = std::iter::from_fn(|| fleet.poll_action()).collect();
            let actions = format!("{actions:?}").replace("WorkerId(", "#").replace("), ", ", ");
            let actions = actions.replace(['[', ']', ')'], "").replace('(', " ");
            let line = format!("{:<7} {step:<11} {actions}", format!("{now:?}"));
            writeln!(trace, "{}", line.trim_end()).unwrap();
        }
        trace
    };
    play(before);
    play(script)
}

#[test]
fn the_first_workers_start_together() {
    assert_snapshot!(check(workers(2), "", &format!("start; {TWO}")), @"
    0ns     start       Spawn #1, Spawn #2
    0ns     imported 1
    0ns     imported 2  Go #1, Go #2
    0ns     ready 1
    0ns     ready 2     Bind
    0ns     bound       Serve #1, Serve #2, Enter Running
    ");
}

#[test]
fn one_failed_first_worker_stops_all() {
    assert_snapshot!(check(workers(2), "imported 1; imported 2", "ready 1; fails 2; exits 1"), @"
    0ns     ready 1
    0ns     fails 2     Bury #2, FailedToStart, Enter Stopping, Dismiss #1, Stop
    0ns     exits 1     Bury #1, Left, Enter Stopped, Exit 3
    ");
}

#[test]
fn a_failed_bind_shuts_the_workers_down() {
    assert_snapshot!(check(workers(1), "imported 1", "ready 1; bind-fails; exits 1"), @"
    0ns     ready 1     Bind
    0ns     bind-fails  Enter Stopping, Dismiss #1, Stop
    0ns     exits 1     Bury #1, Left, Enter Stopped, Exit 3
    ");
}

#[test]
fn a_roll_replaces_one_at_a_time() {
    let script = "roll; imported 3; ready 3; exits 1; imported 4; ready 4";
    assert_snapshot!(check(workers(2), TWO, script), @"
    0ns     roll        Spawn #3
    0ns     imported 3  Go #3
    0ns     ready 3     Serve #3, Dismiss #1, Retire, Replaced #1, NewCode, Spawn #4
    0ns     exits 1     Bury #1, Left
    0ns     imported 4  Go #4
    0ns     ready 4     Serve #4, Dismiss #2, Retire, Replaced #2, NewCode, RollDone
    ");
}

#[test]
fn a_bad_deploy_leaves_the_old_workers() {
    assert_snapshot!(check(workers(2), TWO, "roll; imported 3; fails 3; wait"), @"
    0ns     roll        Spawn #3
    0ns     imported 3  Go #3
    0ns     fails 3     Bury #3, FailedToStart, RollFailed
    100ms   wait
    ");
}

#[test]
fn a_stuck_import_is_overtaken_or_killed() {
    assert_snapshot!(check(workers(1), ONE, "roll; roll; exits 2; wait; fails 3"), @"
    0ns     roll        Spawn #2
    0ns     roll        Dismiss #2, Stop, Spawn #3
    0ns     exits 2     Bury #2, Left
    120s    wait        Kill #3, SlowImport
    120s    fails 3     Bury #3, FailedToStart, RollFailed
    ");
}

#[test]
fn recycling_keeps_trying() {
    let script = "spent 1; fails 2; wait; imported 3; ready 3";
    assert_snapshot!(check(workers(1), ONE, script), @"
    0ns     spent 1     Spawn #2
    0ns     fails 2     Bury #2, FailedToStart
    100ms   wait        Spawn #3
    100ms   imported 3  Go #3
    100ms   ready 3     Serve #3, Dismiss #1, Retire, Replaced #1, Spent
    ");
}

#[test]
fn crashes_back_off_and_clients_are_refused_meanwhile() {
    let script = "fails 1; wait; fails 2; wait; fails 3; wait; imported 4; ready 4; bound";
    assert_snapshot!(check(workers(1), ONE, script), @"
    0ns     fails 1     Bury #1, Died 100ms
    100ms   wait        Spawn #2
    100ms   fails 2     Bury #2, FailedToStart, Unbind
    300ms   wait        Spawn #3
    300ms   fails 3     Bury #3, FailedToStart
    700ms   wait        Spawn #4
    700ms   imported 4  Go #4
    700ms   ready 4     Bind
    700ms   bound       Serve #4
    ");
}

#[test]
fn the_number_of_workers_can_change() {
    assert_snapshot!(check(workers(1), ONE, "grow; imported 2; ready 2; shrink; shrink"), @"
    0ns     grow        Spawn #2
    0ns     imported 2  Go #2
    0ns     ready 2     Serve #2
    0ns     shrink      Dismiss #1, Retire
    0ns     shrink
    ");
}

#[test]
fn a_stop_takes_over_a_roll() {
    let script = "stop; exits 4; exits 3; exits 2; wait; fails 1";
    assert_snapshot!(check(workers(2), &format!("{TWO}; roll; imported 3; ready 3"), script), @"
    0ns     stop        Enter Stopping, Unbind, Dismiss #1, Stop, Dismiss #2, Stop, Dismiss #3, Stop, Dismiss #4, Stop
    0ns     exits 4     Bury #4, Left
    0ns     exits 3     Bury #3, Left
    0ns     exits 2     Bury #2, Left
    20s     wait        Kill #1, Outstayed
    20s     fails 1     Bury #1, Left, Enter Stopped, Exit 1
    ");
}

#[test]
fn repeated_stops_hurry_and_then_kill() {
    assert_snapshot!(check(workers(1), ONE, "stop; stop; stop; fails 1"), @"
    0ns     stop        Enter Stopping, Unbind, Dismiss #1, Stop
    0ns     stop        Dismiss #1, Hurry
    0ns     stop        Kill #1, Forced
    0ns     fails 1     Bury #1, Left, Enter Stopped, Exit 1
    ");
}

#[test]
fn a_reload_folds_saves_and_never_overlaps_startups() {
    let script = "roll; roll; exits 2; imported 3; wait; exits 1; ready 3";
    assert_snapshot!(check(reload(), ONE, script), @"
    0ns     roll        Spawn #2
    0ns     roll        Dismiss #2, Quit, Spawn #3
    0ns     exits 2     Bury #2, Left
    0ns     imported 3
    100ms   wait        Dismiss #1, Quit, Replaced #1, NewCode
    100ms   exits 1     Bury #1, Left, Go #3
    100ms   ready 3     Serve #3, RollDone
    ");
}

#[test]
fn a_syntax_error_leaves_the_old_child() {
    assert_snapshot!(check(reload(), ONE, "roll; bad-code 2; wait; roll"), @"
    0ns     roll        Spawn #2
    0ns     bad-code 2  Bury #2, FailedToStart, RollFailed
    100ms   wait
    100ms   roll        Spawn #3
    ");
}

#[test]
fn another_import_error_is_tried_once_more_alone() {
    let script = "roll; fails 2; exits 1; fails 3; roll; imported 4; wait; ready 4; bound";
    assert_snapshot!(check(reload(), ONE, script), @"
    0ns     roll        Spawn #2
    0ns     fails 2     Bury #2, Crowded, Dismiss #1, Quit, Replaced #1, NewCode
    0ns     exits 1     Bury #1, Left, Spawn #3
    0ns     fails 3     Bury #3, FailedToStart, RollFailed, Unbind
    0ns     roll        Spawn #4
    0ns     imported 4
    100ms   wait        Go #4
    100ms   ready 4     Bind
    100ms   bound       Serve #4, RollDone
    ");
}
