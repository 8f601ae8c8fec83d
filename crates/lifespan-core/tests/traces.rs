//! What the machines do for each way that a start and a stop can go.

mod support;

use std::fmt::Write;
use std::time::Duration;

use insta::assert_snapshot;
use servery_lifespan_core::*;
use support::Simulation;

const UP: &str = "receives; sends startup.complete; bound";

fn check(mode: Mode, hooks: usize, script: &str) -> String {
    check_with(Deadlines::default(), mode, hooks, script)
}

/// Plays a script of steps, and lists each with the actions that it led to.
fn check_with(deadlines: Deadlines, mode: Mode, hooks: usize, script: &str) -> String {
    let mut simulation = Simulation::new(mode, hooks, deadlines);
    let mut trace = String::new();
    for step in ["begin"].into_iter().chain(script.split("; ")) {
        let refusal =
            play(&mut simulation, step).refusal.map(|text| format!("send() raises: {text}"));
        let actions = simulation.actions.drain(..).map(|(time, action)| describe(time, action));
        let effects = refusal.into_iter().chain(actions).collect::<Vec<_>>().join(", ");
        writeln!(trace, "{}", format!("{step:<26}{effects}").trim_end()).unwrap();
    }
    trace
}

fn play(simulation: &mut Simulation, step: &str) -> Reaction {
    let problem = || Problem::StartupFailed("oops".into());
    let event = match step.split(' ').collect::<Vec<_>>()[..] {
        ["begin"] => return Reaction::default(),
        ["wait", seconds] => {
            simulation.advance(Duration::from_secs(seconds.parse().unwrap()));
            return Reaction::default();
        }
        ["receives"] => return simulation.app_does(AppEvent::Received),
        ["raises"] => return simulation.app_does(AppEvent::Ended(Some("Traceback".into()))),
        ["returns"] => return simulation.app_does(AppEvent::Ended(None)),
        ["sends", kind] => {
            let kind =
                if kind.starts_with("http") { kind.into() } else { format!("lifespan.{kind}") };
            return simulation.app_does(AppEvent::Sent(Message::new(&kind, "oops".into())));
        }
        ["hook", index, "done"] => Event::Answered(index.parse().unwrap(), Verdict::Done),
        ["hook", index, "errs"] => {
            Event::Answered(index.parse().unwrap(), Verdict::Erred(problem()))
        }
        ["hook", index, "fatal"] => {
            Event::Answered(index.parse().unwrap(), Verdict::Fatal(problem()))
        }
        ["bound"] => Event::Bound,
        ["port", "taken"] => Event::BindFailed("the port is taken".into()),
        ["stop"] => Event::Leave(Leave::Stop),
        ["retire"] => Event::Leave(Leave::Retire),
        ["quit"] => Event::Leave(Leave::Quit),
        ["hurry"] => Event::Hurry,
        ["drained"] => Event::Drained,
        _ => panic!("no such step: {step}"),
    };
    simulation.tell(event);
    Reaction::default()
}

fn describe(time: Duration, action: Action) -> String {
    let text = match action {
        Action::Warn(fault) => format!("Warn({})", fault.problem),
        Action::Fail(fault) => format!("Fail({})", fault.problem),
        action => format!("{action:?}"),
    };
    if time.is_zero() { text } else { format!("{text} at {time:?}") }
}

#[test]
fn a_clean_life() {
    assert_snapshot!(check(Mode::Auto, 0, &format!("{UP}; stop; drained; drained; receives; sends shutdown.complete")), @"
    begin                     Start(0)
    receives
    sends startup.complete    Bind
    bound                     Enter(Running)
    stop                      Drain(Stop), Enter(Stopping)
    drained                   Cancel
    drained                   ShutDown(0)
    receives
    sends shutdown.complete   Enter(Stopped), Exit(Clean, 12s)
    ");
}

#[test]
fn auto_serves_an_app_without_lifespan_and_owes_it_no_shutdown() {
    assert_snapshot!(check(Mode::Auto, 0, "raises; bound; stop; drained; drained"), @"
    begin                     Start(0)
    raises                    Bind
    bound                     Enter(Running)
    stop                      Drain(Stop), Enter(Stopping)
    drained                   Cancel
    drained                   Enter(Stopped), Exit(Clean, 12s)
    ");
    assert_snapshot!(check(Mode::Auto, 0, "sends http.response.start; raises"), @"
    begin                     Start(0)
    sends http.response.start send() raises: the app sent `http.response.start`, which is no lifespan message, Bind
    raises
    ");
}

#[test]
fn auto_warns_of_an_app_that_took_the_startup_message() {
    assert_snapshot!(check(Mode::Auto, 0, "receives; returns"), @"
    begin                     Start(0)
    receives
    returns                   Warn(did not answer `lifespan.startup`, so the app is served without lifespan or state), Bind
    ");
}

#[test]
fn on_rejects_an_app_without_lifespan() {
    assert_snapshot!(check(Mode::On, 0, "sends http.response.start; drained"), @"
    begin                     Start(0)
    sends http.response.start send() raises: the app sent `http.response.start`, which is no lifespan message, Fail(did not complete startup), Enter(Stopping), Cancel
    drained                   Enter(Stopped), Exit(NeverReady, 1s)
    ");
}

#[test]
fn off_never_calls_the_app() {
    assert_snapshot!(check(Mode::Off, 0, "sends startup.failed; bound"), @"
    begin                     Bind
    sends startup.failed
    bound                     Enter(Running)
    ");
}

#[test]
fn a_failed_startup_is_reported_once_and_never_binds() {
    assert_snapshot!(check(Mode::Auto, 0, "receives; sends startup.failed; raises; drained"), @"
    begin                     Start(0)
    receives
    sends startup.failed      Fail(failed to start), Enter(Stopping), Cancel
    raises
    drained                   Enter(Stopped), Exit(NeverReady, 1s)
    ");
}

#[test]
fn a_hung_startup_is_bounded() {
    assert_snapshot!(check(Mode::Auto, 0, "receives; wait 60"), @"
    begin                     Start(0)
    receives
    wait 60                   Fail(was still starting after 5.0s) at 5s, Enter(Stopping) at 5s, Abandon(0) at 5s, Cancel at 6s, Enter(Stopped) at 7s, Exit(NeverReady, 8s) at 7s
    ");
}

#[test]
fn a_startup_that_completes_as_it_is_cancelled_is_shut_down() {
    assert_snapshot!(check(Mode::Auto, 0, "receives; stop; sends startup.complete; drained; sends shutdown.complete"), @"
    begin                     Start(0)
    receives
    stop                      Enter(Stopping), Abandon(0)
    sends startup.complete    Cancel
    drained                   ShutDown(0)
    sends shutdown.complete   Enter(Stopped), Exit(NeverReady, 1s)
    ");
}

#[test]
fn messages_out_of_order_are_fatal() {
    assert_snapshot!(check(Mode::Auto, 0, "sends shutdown.complete; drained"), @"
    begin                     Start(0)
    sends shutdown.complete   send() raises: the app sent `lifespan.shutdown.complete` while startup was still pending, Fail(sent `lifespan.shutdown.complete` while startup was still pending), Enter(Stopping), Cancel
    drained                   Enter(Stopped), Exit(NeverReady, 1s)
    ");
    assert_snapshot!(check(Mode::Auto, 0, &format!("{UP}; sends startup.complete; drained; drained")), @"
    begin                     Start(0)
    receives
    sends startup.complete    Bind
    bound                     Enter(Running)
    sends startup.complete    send() raises: the app sent `lifespan.startup.complete` while the server was running, Fail(sent `lifespan.startup.complete` while the server was running), Drain(Stop), Enter(Stopping)
    drained                   Cancel
    drained                   Enter(Stopped), Exit(Failed, 12s)
    ");
}

#[test]
fn a_failed_bind_runs_shutdown_first() {
    assert_snapshot!(check(Mode::Auto, 0, "sends startup.complete; port taken; drained; sends shutdown.complete"), @"
    begin                     Start(0)
    sends startup.complete    Bind
    port taken                Enter(Stopping), Cancel
    drained                   ShutDown(0)
    sends shutdown.complete   Fail(the port is taken), Enter(Stopped), Exit(NeverReady, 1s)
    ");
}

#[test]
fn an_early_exit_stops_the_server_and_still_runs_the_hooks() {
    assert_snapshot!(check(Mode::Auto, 1, &format!("hook 0 done; {UP}; returns; drained; drained; hook 0 done")), @"
    begin                     Start(0)
    hook 0 done               Start(1)
    receives
    sends startup.complete    Bind
    bound                     Enter(Running)
    returns                   Fail(ended while the server was running), Drain(Stop), Enter(Stopping)
    drained                   Cancel
    drained                   ShutDown(0)
    hook 0 done               Enter(Stopped), Exit(Failed, 17s)
    ");
}

#[test]
fn a_failed_shutdown_is_reported() {
    assert_snapshot!(check(Mode::Auto, 0, &format!("{UP}; hurry; drained; sends shutdown.failed; raises")), @"
    begin                     Start(0)
    receives
    sends startup.complete    Bind
    bound                     Enter(Running)
    hurry                     Drain(Stop), Enter(Stopping), Cancel
    drained                   ShutDown(0)
    sends shutdown.failed     Fail(failed to shut down), Enter(Stopped), Exit(Failed, 7s)
    raises
    ");
}

#[test]
fn hooks_go_on_past_an_error_and_are_undone_after_a_fatal_one() {
    assert_snapshot!(check(Mode::Auto, 3, "hook 0 done; hook 1 errs; hook 2 fatal; drained; hook 1 done; hook 0 done"), @"
    begin                     Start(0)
    hook 0 done               Start(1)
    hook 1 errs               Warn(failed to start), Start(2)
    hook 2 fatal              Fail(failed to start), Enter(Stopping), Cancel
    drained                   ShutDown(1)
    hook 1 done               ShutDown(0)
    hook 0 done               Enter(Stopped), Exit(NeverReady, 1s)
    ");
}

#[test]
fn a_stop_in_which_everything_hangs() {
    let deadlines = Deadlines { drain_delay: Duration::from_secs(2), ..Deadlines::default() };
    assert_snapshot!(check_with(deadlines, Mode::Auto, 2, &format!("hook 0 done; hook 1 done; {UP}; stop; wait 2; wait 5; wait 1; wait 5; wait 5; wait 1")), @"
    begin                     Start(0)
    hook 0 done               Start(1)
    hook 1 done               Start(2)
    receives
    sends startup.complete    Bind
    bound                     Enter(Running)
    stop                      Enter(Delaying)
    wait 2                    Drain(Stop) at 2s, Enter(Stopping) at 2s
    wait 5                    Cancel at 7s
    wait 1                    ShutDown(2) at 8s
    wait 5                    Fail(was still shutting down after 5.0s) at 13s, Abandon(2) at 13s, ShutDown(1) at 13s
    wait 5                    Fail(was still shutting down after 5.0s) at 18s, Abandon(1) at 18s, ShutDown(0) at 18s
    wait 1                    Fail(was still shutting down after 250.0ms) at 18.25s, Abandon(0) at 18.25s, Enter(Stopped) at 18.25s, Exit(Failed, 19.25s) at 18.25s
    ");
}

#[test]
fn a_stop_takes_over_from_a_retirement() {
    assert_snapshot!(check(Mode::Off, 0, "bound; retire; wait 30; stop; retire; wait 5"), @"
    begin                     Bind
    bound                     Enter(Running)
    retire                    Drain(Retire), Enter(Retiring)
    wait 30
    stop                      Drain(Stop) at 30s, Enter(Stopping) at 30s
    retire
    wait 5                    Cancel at 35s
    ");
    assert_snapshot!(check(Mode::Off, 0, "bound; quit; stop; wait 1"), @"
    begin                     Bind
    bound                     Enter(Running)
    quit                      Drain(Quit), Enter(Quitting)
    stop                      Drain(Stop), Enter(Stopping)
    wait 1                    Cancel at 1s
    ");
}
