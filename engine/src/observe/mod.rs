//! What a decision sees of the cluster, and what it can ask for.
//!
//! A decision is a function of an [`Observation`] that returns [`Until`]. It reads like a script:
//! each `?` is a point at which the cluster must show something, or else the caller is told what
//! comes [`Next`]. The caller answers a question and calls again. After an action or a wait it
//! starts with an empty observation, so nothing that was seen before is believed afterwards.

mod action;
pub mod flink;
pub mod pods;

use serde_json::Value;

pub use self::action::{Action, Edit, Removal, Reply};
use crate::address::Address;
use crate::object::Object;

/// The advice for a write that a webhook or a policy has denied.
pub const AFTER_DENIAL: &str =
    "Your rights are not the cause: meet the rule of that webhook or policy, or ask its owner.";

/// Milliseconds, of a duration or since 1970.
pub type Millis = i64;

/// A result, or what must happen until there is one.
pub type Until<T> = Result<T, Next>;

/// What the caller of a decision is to do before it calls again.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Add the answer to the observation.
    Ask(Box<Question>),
    /// Do these in order, up to the first that is not done.
    Do(Vec<Action>),
    /// Pause, for this reason.
    Wait(String),
    /// Give up.
    Fail(Fault),
}

impl Next {
    /// A wait.
    pub fn wait(reason: impl Into<String>) -> Self {
        Self::Wait(reason.into())
    }
}

impl From<Action> for Next {
    fn from(action: Action) -> Self {
        Self::Do(vec![action])
    }
}

impl From<Fault> for Next {
    fn from(fault: Fault) -> Self {
        Self::Fail(fault)
    }
}

/// Passes if there is nothing to do.
pub fn done_after(actions: Vec<Action>) -> Until<()> {
    if actions.is_empty() {
        Ok(())
    } else {
        Err(Next::Do(actions))
    }
}

/// Passes if `condition` holds, and waits otherwise.
pub fn wait_for(condition: bool, otherwise: &str) -> Until<()> {
    if condition {
        Ok(())
    } else {
        Err(Next::wait(otherwise))
    }
}

/// Why a goal was not reached.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// What happened.
    pub message: String,
    /// What the user can do.
    pub advice: String,
    /// What it says about the plan.
    pub kind: FaultKind,
}

/// What a fault says about the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The plan does not work.
    Failed,
    /// Nothing: someone has stepped in, or it takes longer. The run stays as it is.
    Held,
    /// The user's input is wrong.
    Input,
}

impl Fault {
    fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            advice: String::new(),
            kind,
        }
    }

    /// A fault of the plan.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Failed, message)
    }

    /// A fault that leaves the run as it is.
    pub fn held(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Held, message)
    }

    /// A fault of the input.
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Input, message)
    }

    /// The same, leaving the run as it is.
    pub fn holding(self) -> Self {
        Self {
            kind: FaultKind::Held,
            ..self
        }
    }

    /// The same with this advice.
    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self {
            advice: advice.into(),
            ..self
        }
    }
}

/// How far something has come that others do.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress<T> {
    /// With what is still awaited.
    Waiting(String),
    /// With its result.
    Done(T),
    /// With the cause.
    Failed(String),
}

impl<T> Progress<T> {
    /// A wait.
    pub fn waiting(reason: impl Into<String>) -> Self {
        Self::Waiting(reason.into())
    }

    /// The same with another result.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Progress<U> {
        match self {
            Self::Waiting(reason) => Progress::Waiting(reason),
            Self::Done(result) => Progress::Done(change(result)),
            Self::Failed(cause) => Progress::Failed(cause),
        }
    }

    /// Its result, once there is one.
    pub fn awaited(self) -> Until<T> {
        match self {
            Self::Waiting(reason) => Err(Next::Wait(reason)),
            Self::Done(result) => Ok(result),
            Self::Failed(cause) => Err(Fault::failed(cause).into()),
        }
    }
}

/// Something to find out. No question changes anything.
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// One object.
    Object(Address),
    /// The objects of a collection, as an array.
    List {
        /// The collection.
        collection: Address,
        /// A label selector.
        labels: String,
    },
    /// What Flink's REST API says at a path.
    Flink(flink::Endpoint, String),
    /// The end of a container's log, as a string.
    Log {
        /// The pod.
        pod: Address,
        /// Its container.
        container: String,
        /// Whether the one before its last restart is meant.
        is_previous: bool,
    },
    /// What the API server would store if this object were created.
    TrialCreate(Address, Value),
    /// The same, if it replaced the one that is there.
    TrialReplace(Address, Value),
}

/// What was found out.
#[derive(Clone, Debug)]
pub enum Answer {
    /// This.
    Found(Value),
    /// There is no such thing, or Flink does not tell.
    Absent,
    /// The API server refuses: a list for lack of rights, or a trial.
    Refused(Fault),
}

/// The answers that one look at the cluster has gathered.
#[derive(Debug)]
pub struct Observation {
    /// When the look began.
    pub now: Millis,
    answers: Vec<(Question, Answer)>,
}

impl Observation {
    /// A look that has seen nothing yet.
    pub fn at(now: Millis) -> Self {
        Self {
            now,
            answers: Vec::new(),
        }
    }

    /// Adds an answer.
    pub fn learn(&mut self, question: Question, answer: Answer) {
        self.answers.push((question, answer));
    }

    fn answer(&self, question: Question) -> Until<&Answer> {
        let known = self.answers.iter().find(|(asked, _)| *asked == question);
        known
            .map(|(_, answer)| answer)
            .ok_or_else(|| Next::Ask(Box::new(question)))
    }

    fn found(&self, question: Question) -> Until<Option<&Value>> {
        match self.answer(question)? {
            Answer::Found(value) => Ok(Some(value)),
            Answer::Absent => Ok(None),
            Answer::Refused(fault) => Err(fault.clone().into()),
        }
    }

    /// The object at `address`, if there is one.
    pub fn object(&self, address: &Address) -> Until<Option<&Value>> {
        self.found(Question::Object(address.clone()))
    }

    /// The objects in `collection` that have these labels.
    pub fn list(&self, collection: &Address, labels: &str) -> Until<&[Value]> {
        let listed = self.found(Question::List {
            collection: collection.clone(),
            labels: labels.to_owned(),
        })?;
        Ok(listed.map_or(&[], |objects| objects.list(&[])))
    }

    /// What the API server would make of a write, or why it would refuse it.
    pub fn trial(&self, question: Question) -> Until<Result<&Value, Fault>> {
        Ok(match self.answer(question)? {
            Answer::Found(stored) => Ok(stored),
            Answer::Absent => Err(Fault::held("the job was deleted meanwhile")),
            Answer::Refused(fault) => Err(fault.clone()),
        })
    }
}

/// A duration as people say it.
pub fn spoken(duration: Millis) -> String {
    match duration.max(0) / 1000 {
        seconds @ ..120 => format!("{seconds} seconds"),
        seconds @ ..7200 => format!("{} minutes", seconds / 60),
        seconds @ ..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
