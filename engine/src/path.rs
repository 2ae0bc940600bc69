//! The place of one value in an object.

use std::fmt;

use serde_json::Value;

/// One step down from a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    /// A field of an object or a key of a map.
    Key(String),
    /// A position in an array.
    Index(usize),
}

/// The steps from an object's root to one value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(pub Vec<Step>);

impl Path {
    /// The value at this path in `root`.
    pub fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| match step {
            Step::Key(key) if key.contains(['.', '[']) || key.is_empty() => {
                write!(out, "[{key:?}]")
            }
            Step::Key(key) => write!(out, ".{key}"),
            Step::Index(index) => write!(out, "[{index}]"),
        })
    }
}

/// A path kept on the call stack, so that a walk allocates only when it has something to report.
#[derive(Clone, Copy)]
pub(crate) enum Trail<'a> {
    Root,
    Key(&'a Trail<'a>, &'a str),
    Index(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    pub(crate) fn path(&self) -> Path {
        let (parent, step) = match *self {
            Self::Root => return Path::default(),
            Self::Key(parent, key) => (parent, Step::Key(key.to_owned())),
            Self::Index(parent, index) => (parent, Step::Index(index)),
        };
        let mut path = parent.path();
        path.0.push(step);
        path
    }
}
