//! A rule, restated over the stored value.

use kube_cel::cel::common::ast::operators as op;
use serde_json::Value;

/// A part of the stored value: a path from `self`, which is variable 0, or from the variable of a loop.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    pub variable: usize,
    pub path: String,
}

/// The least and the greatest value of an integer.
pub(super) type Bounds = (i128, i128);

/// What the old schema says of the values at a place.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Domain {
    Listed(Vec<Value>),
    Integer(Bounds),
    /// Of one type, which is not null.
    Typed,
    Dynamic,
}

/// Variables are numbered by depth, so their names don't matter.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    Constant(Value),
    /// An error, such as that of reading an absent field.
    Fault,
    Variable(usize),
    Present(Place),
    /// Stands only where the place is present, as does `Size`.
    At(Place, Domain),
    Size(Place, Bounds),
    Not(Box<Term>),
    And(Box<[Term; 2]>),
    If(Box<[Term; 3]>),
    /// Any function that fails when an argument does.
    Call(String, Vec<Term>),
    /// A range, its size, and what must hold for each element, which is the next variable.
    All(Box<[Term; 3]>),
    /// The same for `exists_one`, with the path of what tells the elements apart, if one thing does.
    One(Box<[Term; 3]>, Option<String>),
    /// A range, a start, a step and a result. The next two variables are the running value and the element.
    Fold(Box<[Term; 4]>),
}

/// The name of the call that makes a list of its arguments.
pub(super) const LIST: &str = "[]";

/// The name of the call that is true unless an argument fails.
pub(super) const DEFINED: &str = "@defined";

impl Term {
    pub fn constant(value: impl Into<Value>) -> Self {
        Self::Constant(value.into())
    }

    pub fn call(name: &str, arguments: impl Into<Vec<Term>>) -> Self {
        Self::Call(name.to_owned(), arguments.into())
    }

    pub fn truth(&self) -> Option<bool> {
        match self {
            Self::Constant(value) => value.as_bool(),
            _ => None,
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Constant(Value::Bool(truth)) => Self::constant(!truth),
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }

    /// In CEL, `false` on either side wins over an error on the other.
    pub fn and(self, other: Self) -> Self {
        match (self.truth(), other.truth()) {
            (Some(false), _) | (_, Some(true)) => self,
            (Some(true), _) | (_, Some(false)) => other,
            _ => Self::And(Box::new([self, other])),
        }
    }

    pub fn or(self, other: Self) -> Self {
        self.negated().and(other.negated()).negated()
    }

    pub fn choose(self, yes: Self, no: Self) -> Self {
        match self.truth() {
            Some(true) => yes,
            Some(false) => no,
            None => Self::If(Box::new([self, yes, no])),
        }
    }

    pub fn equals(self, other: Self) -> Self {
        match self {
            Self::Fault => Self::Fault,
            _ => Self::call(op::EQUALS, [self, other]),
        }
    }
}
