//! The ASGI lifespan protocol with one app, and the policy for apps that do not speak it.

use std::fmt;

use crate::{Problem, Verdict};

/// Whether the app must speak the lifespan protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Use it if the app does.
    #[default]
    Auto,
    /// An app that does not is an error.
    On,
    /// Never call the app with a lifespan scope.
    Off,
}

/// A message from the app, by its `type`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// `lifespan.startup.complete`
    StartupComplete,
    /// `lifespan.startup.failed`, with its text.
    StartupFailed(String),
    /// `lifespan.shutdown.complete`
    ShutdownComplete,
    /// `lifespan.shutdown.failed`, with its text.
    ShutdownFailed(String),
    /// Any other type, such as `http.response.start`.
    Foreign(String),
}

impl Message {
    /// Reads a message's `type` and `message` keys.
    pub fn new(kind: &str, text: String) -> Self {
        [
            Self::StartupComplete,
            Self::StartupFailed(text.clone()),
            Self::ShutdownComplete,
            Self::ShutdownFailed(text),
        ]
        .into_iter()
        .find(|message| message.to_string() == kind)
        .unwrap_or_else(|| Self::Foreign(kind.to_owned()))
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::StartupComplete => "lifespan.startup.complete",
            Self::StartupFailed(_) => "lifespan.startup.failed",
            Self::ShutdownComplete => "lifespan.shutdown.complete",
            Self::ShutdownFailed(_) => "lifespan.shutdown.failed",
            Self::Foreign(kind) => kind,
        })
    }
}

/// Something that the app did, or that the server asks of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AppEvent {
    /// The app took `lifespan.startup` from `receive()`.
    Received,
    /// The app called `send()`.
    Sent(Message),
    /// The app's task ended, with the traceback if it raised.
    Ended(Option<String>),
    /// The server gave up on startup, and is cancelling the task.
    Abandon,
    /// The server queued `lifespan.shutdown`.
    ShutDown,
}

/// What follows from an [`AppEvent`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reaction {
    /// The answer to the pending startup or shutdown. Between the two, it is the app's death.
    pub verdict: Option<Verdict>,
    /// The text of the error that `send()` raises.
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Called,
    Starting,
    Abandoned,
    Serving,
    Stopping,
    Over,
}

/// One app's side of the lifespan protocol. Deadlines belong to [`Lifecycle`](crate::Lifecycle).
#[derive(Debug)]
pub struct Lifespan {
    required: bool,
    state: State,
}

impl Lifespan {
    /// For an app that is about to be called, with `lifespan.startup` queued. `None` when it is not to be.
    pub fn new(mode: Mode) -> Option<Self> {
        (mode != Mode::Off).then_some(Self { required: mode == Mode::On, state: State::Called })
    }

    /// Whether startup completed and shutdown is still to come.
    pub fn is_serving(&self) -> bool {
        self.state == State::Serving
    }

    /// Takes one event. This is the whole protocol.
    pub fn handle_event(&mut self, event: AppEvent) -> Reaction {
        use AppEvent::{Abandon, Ended, Received, Sent, ShutDown};
        use Message::{Foreign, ShutdownComplete, ShutdownFailed, StartupComplete, StartupFailed};
        use State::{Abandoned, Called, Over, Serving, Starting, Stopping};

        let fatal = |problem| ending(Verdict::Fatal(problem));
        let (state, reaction) = match (self.state, event) {
            (Called, Received) => (Starting, Reaction::default()),
            (Called | Starting, Abandon) => (Abandoned, Reaction::default()),
            (Called | Starting | Abandoned, Sent(StartupComplete)) => {
                (Serving, Verdict::Done.into())
            }
            (Called | Starting, Sent(StartupFailed(text))) => fatal(Problem::StartupFailed(text)),
            (Called | Starting, Sent(message @ (ShutdownComplete | ShutdownFailed(_)))) => {
                out_of_order(message, "while startup was still pending")
            }
            (Called | Starting, Sent(Foreign(kind))) => {
                let cause = format!("the app sent `{kind}`, which is no lifespan message");
                (
                    Over,
                    Reaction {
                        verdict: Some(self.unsupported(cause.clone())),
                        refusal: Some(cause),
                    },
                )
            }
            (Called | Starting, Ended(cause)) => ending(self.unsupported(or_returned(cause))),
            (
                Abandoned,
                Sent(StartupFailed(_) | ShutdownComplete | ShutdownFailed(_) | Foreign(_))
                | Ended(_),
            ) => ending(Verdict::Absent(None)),

            (Serving, ShutDown) => (Stopping, Reaction::default()),
            // Starlette's way to say that a task inside the lifespan crashed.
            (Serving, Sent(ShutdownFailed(text))) => fatal(Problem::Died(text)),
            (
                Serving,
                Sent(
                    message @ (StartupComplete | StartupFailed(_) | ShutdownComplete | Foreign(_)),
                ),
            ) => out_of_order(message, "while the server was running"),
            (Serving, Ended(cause)) => fatal(Problem::Died(or_returned(cause))),

            (Stopping, Sent(ShutdownComplete)) => ending(Verdict::Done),
            (Stopping, Sent(ShutdownFailed(text))) => fatal(Problem::ShutdownFailed(text)),
            (Stopping, Sent(message @ (StartupComplete | StartupFailed(_) | Foreign(_)))) => {
                out_of_order(message, "while shutdown was pending")
            }
            (Stopping, Ended(cause)) => fatal(Problem::ShutdownFailed(or_returned(cause))),

            (Over, Sent(message)) => {
                let refusal = format!("the app sent `{message}` after its lifespan was over");
                (Over, Reaction { verdict: None, refusal: Some(refusal) })
            }
            // Starlette sends `.failed` and then raises; the first says it all.
            (Over, Ended(_))
            | (Starting | Abandoned | Serving | Stopping | Over, Received)
            | (Abandoned | Serving | Stopping | Over, Abandon)
            | (Called | Starting | Abandoned | Stopping | Over, ShutDown) => {
                (self.state, Reaction::default())
            }
        };
        self.state = state;
        reaction
    }

    fn unsupported(&self, cause: String) -> Verdict {
        if self.required {
            Verdict::Fatal(Problem::Required(cause))
        } else {
            // An app that took `lifespan.startup` probably meant to answer it.
            Verdict::Absent((self.state == State::Starting).then_some(Problem::Unanswered(cause)))
        }
    }
}

impl From<Verdict> for Reaction {
    fn from(verdict: Verdict) -> Self {
        Self { verdict: Some(verdict), refusal: None }
    }
}

fn or_returned(traceback: Option<String>) -> String {
    traceback
        .unwrap_or_else(|| "the app returned without sending the message that was due".to_owned())
}

fn ending(verdict: Verdict) -> (State, Reaction) {
    (State::Over, verdict.into())
}

fn out_of_order(message: Message, when: &'static str) -> (State, Reaction) {
    let problem = Problem::OutOfOrder { message, when };
    let refusal = Some(format!("the app {problem}"));
    (State::Over, Reaction { verdict: Some(Verdict::Fatal(problem)), refusal })
}
