//! Evaluates a term in a case, or says what must be assumed first.

mod loops;

use std::cell::Cell;

use kube_cel::cel::common::ast::operators as op;
use serde_json::Value;

use super::cases::{Case, Open, Question, in_every};
use super::term::{Bounds, DEFINED, Domain, LIST, Place, Term};

/// Names grow with each call around them.
const MAX_NAME: usize = 1 << 16;
/// Tests that fail for no argument of the right type.
const TOTAL: [&str; 9] = [
    op::LESS,
    op::LESS_EQUALS,
    op::GREATER,
    op::GREATER_EQUALS,
    op::IN,
    ".startsWith",
    ".endsWith",
    ".contains",
    "isIP",
];

#[derive(Clone, Debug, PartialEq)]
enum Reckoned {
    Known(Value),
    /// Equal names stand for equal values.
    Named(String, Domain),
    Fault,
}
use Reckoned::{Fault, Known, Named};

impl Reckoned {
    fn name(&self) -> String {
        match self {
            Known(value) => value.to_string(),
            Named(name, _) => name.clone(),
            Fault => "fault".to_owned(),
        }
    }

    fn bounds(&self) -> Option<Bounds> {
        match self {
            Known(value) => value.as_i64().map(|it| (it.into(), it.into())),
            Named(_, Domain::Integer(bounds)) => Some(*bounds),
            _ => None,
        }
    }
}

/// `None` is an error.
fn boolean(truth: Option<bool>) -> Reckoned {
    truth.map_or(Fault, |truth| Known(truth.into()))
}

fn both(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    match (left, right) {
        (Some(false), _) | (_, Some(false)) => Some(false),
        _ => left.and(right),
    }
}

#[derive(Clone)]
pub(super) struct Evaluation<'a> {
    case: &'a Case,
    steps: &'a Cell<usize>,
    variables: Vec<Reckoned>,
    /// Whether a loop also looks at the elements that other loops have named.
    compares_elements: bool,
    /// Off inside such a look, or there would be no end of elements.
    names_elements: bool,
}

impl<'a> Evaluation<'a> {
    pub fn new(case: &'a Case, steps: &'a Cell<usize>) -> Self {
        Self {
            case,
            steps,
            variables: vec![Named("self".to_owned(), Domain::Typed)],
            compares_elements: false,
            names_elements: true,
        }
    }

    pub fn comparing_elements(mut self) -> Self {
        self.compares_elements = true;
        self
    }

    fn with(&self, variables: impl IntoIterator<Item = Reckoned>) -> Self {
        let mut inner = self.clone();
        inner.variables.extend(variables);
        inner
    }

    /// Whether a whole rule holds. For that, an error is as good as `false`.
    pub fn holds(&self, rule: &Term) -> Result<bool, Open> {
        let result = match rule {
            Term::All(parts) => self.all(parts, true)?,
            other => self.truth(other)?,
        };
        Ok(result == Some(true))
    }

    /// `None` is an error.
    fn truth(&self, term: &Term) -> Result<Option<bool>, Open> {
        self.truth_of(self.value(term)?)
    }

    fn truth_of(&self, value: Reckoned) -> Result<Option<bool>, Open> {
        match value {
            Known(value) => Ok(value.as_bool()),
            Named(name, _) if self.is(name.clone(), true.into())? => Ok(Some(true)),
            Named(name, _) => Ok(self.is(name, false.into())?.then_some(false)),
            Fault => Ok(None),
        }
    }

    fn is(&self, name: String, value: Value) -> Result<bool, Open> {
        self.case.answer(Question::Equals(name, value))
    }

    fn spend(&self, steps: usize) -> Result<(), Open> {
        let left = self.steps.get().checked_sub(steps);
        self.steps.set(left.unwrap_or(0));
        left.map(drop).ok_or(Open::TooLarge)
    }

    fn name(&self, place: &Place) -> String {
        self.variables[place.variable].name() + &place.path
    }

    fn value(&self, term: &Term) -> Result<Reckoned, Open> {
        self.spend(1)?;
        Ok(match term {
            Term::Constant(value) => Known(value.clone()),
            Term::Fault => Fault,
            Term::Variable(number) => self.variables[*number].clone(),
            Term::Present(place) => boolean(Some(
                self.is(format!("has {}", self.name(place)), true.into())?,
            )),
            Term::At(place, Domain::Listed(values)) => self.one_of(&self.name(place), values)?,
            Term::At(place, domain) => Named(self.name(place), domain.clone()),
            Term::Size(place, bounds) => Named(
                format!("size {}", self.name(place)),
                Domain::Integer(*bounds),
            ),
            Term::Not(inner) => boolean(self.truth(inner)?.map(|truth| !truth)),
            Term::And(sides) => match self.truth(&sides[0])? {
                Some(false) => boolean(Some(false)),
                left => boolean(both(left, self.truth(&sides[1])?)),
            },
            Term::If(parts) => match self.truth(&parts[0])? {
                Some(true) => self.value(&parts[1])?,
                Some(false) => self.value(&parts[2])?,
                None => Fault,
            },
            Term::Call(name, arguments) => match self.call(name, arguments) {
                Err(open) => self.by_bounds(name, arguments).ok_or(open)?,
                Ok(value) => value,
            },
            Term::All(parts) => boolean(self.all(parts, false)?),
            Term::One(parts, key) => boolean(self.one(parts, key.as_deref())?),
            Term::Fold(parts) => self.fold(parts)?,
        })
    }

    fn one_of(&self, name: &str, values: &[Value]) -> Result<Reckoned, Open> {
        let mut values = values.iter().peekable();
        while let Some(value) = values.next() {
            if values.peek().is_none() || self.is(name.to_owned(), value.clone())? {
                return Ok(Known(value.clone()));
            }
        }
        Ok(Fault)
    }

    /// A result of which nothing is known, not even that there is one.
    fn opaque(&self, name: String) -> Result<Reckoned, Open> {
        self.spend(name.len() / 64)?;
        if name.len() > MAX_NAME {
            return Err(Open::TooLarge);
        }
        let fails = self.case.answer(Question::Fails(name.clone()))?;
        Ok(if fails {
            Fault
        } else {
            Named(name, Domain::Dynamic)
        })
    }

    fn call(&self, function: &str, arguments: &[Term]) -> Result<Reckoned, Open> {
        let mut values = Vec::new();
        for argument in arguments {
            match self.value(argument)? {
                Fault => return Ok(Fault),
                value => values.push(value),
            }
        }
        if let Some(result) = computed(function, &values) {
            return Ok(result);
        }
        if let [left, right] = &values[..]
            && let Some(truth) = self.comparison(function, left, right)?
        {
            return Ok(boolean(Some(truth)));
        }
        let names: Vec<_> = values.iter().map(Reckoned::name).collect();
        let name = format!("{function}({})", names.join(","));
        let is_dynamic = |value: &Reckoned| matches!(value, Named(_, Domain::Dynamic));
        if TOTAL.contains(&function) && !values.iter().any(is_dynamic) {
            return Ok(boolean(Some(self.is(name, true.into())?)));
        }
        self.opaque(name)
    }

    /// `None` if `function` is no comparison that is understood.
    fn comparison(
        &self,
        function: &str,
        left: &Reckoned,
        right: &Reckoned,
    ) -> Result<Option<bool>, Open> {
        if let (Some(of_left), Some(of_right)) = (left.bounds(), right.bounds()) {
            let bounds = if left == right {
                (0, 0)
            } else {
                (of_left.0 - of_right.1, of_left.1 - of_right.0)
            };
            // Questions about one integer share its name, whatever constant it is compared with.
            let (name, offset) = match right {
                Known(_) => (left.name(), of_right.0),
                _ => (format!("{}-{}", left.name(), right.name()), 0),
            };
            return by_difference(function, &|most| match at_most(bounds, most) {
                Some(answer) => Ok(answer),
                None => self
                    .case
                    .answer(Question::AtMost(name.clone(), most + offset)),
            });
        }
        if function != op::EQUALS {
            return Ok(None);
        }
        match (left, right) {
            (Named(name, _), Known(value)) | (Known(value), Named(name, _))
                if value.is_string() || value.is_boolean() =>
            {
                self.is(name.clone(), value.clone()).map(Some)
            }
            // NaN differs from itself, but only arithmetic makes one, and its results are dynamic.
            (Named(_, Domain::Typed), _) if left == right => Ok(Some(true)),
            _ => self.are_equal([left.name(), right.name()]).map(Some),
        }
    }

    fn are_equal(&self, mut names: [String; 2]) -> Result<bool, Open> {
        names.sort();
        let [one, other] = names;
        self.case.answer(Question::Same(one, other))
    }

    /// Compares a sum by the bounds of its terms, whose cases would otherwise multiply.
    fn by_bounds(&self, function: &str, arguments: &[Term]) -> Option<Reckoned> {
        let [sum @ Term::Call(name, _), Term::Constant(limit)] = arguments else {
            return None;
        };
        let limit = i128::from(limit.as_i64().filter(|_| name == op::ADD)?);
        let (least, most) = self.bounds(sum)?;
        let difference = (least - limit, most - limit);
        let decide = |most| at_most(difference, most).ok_or(Open::TooLarge);
        Some(boolean(Some(by_difference(function, &decide).ok()??)))
    }

    /// The bounds of an integer over all cases, if it fails in none.
    fn bounds(&self, term: &Term) -> Option<Bounds> {
        if let Term::Call(name, arguments) = term
            && let (op::ADD, [left, right]) = (name.as_str(), &arguments[..])
        {
            return sum(self.bounds(left)?, self.bounds(right)?);
        }
        let mut hull = (i128::MAX, i128::MIN);
        let is_integer = in_every(self.case, &mut |case| {
            let refined = Evaluation {
                case,
                ..self.clone()
            };
            let Some((least, most)) = refined.value(term)?.bounds() else {
                return Ok(false);
            };
            hull = (hull.0.min(least), hull.1.max(most));
            Ok(true)
        });
        is_integer.then_some(hull)
    }
}

/// The result of a call that needs no assumption.
fn computed(function: &str, values: &[Reckoned]) -> Option<Reckoned> {
    /// Lists are copied whole at each step.
    const MAX_LIST: usize = 64;
    let scalar = |value: &Reckoned| match value {
        Known(value) if !value.is_array() => Some(value.clone()),
        _ => None,
    };
    Some(match (function, values) {
        (DEFINED, _) => Known(true.into()),
        (
            ".startsWith" | ".endsWith" | ".contains",
            [Known(Value::String(text)), Known(Value::String(part))],
        ) => boolean(Some(match function {
            ".startsWith" => text.starts_with(part),
            ".endsWith" => text.ends_with(part),
            _ => text.contains(part),
        })),
        (LIST, _) => Known(values.iter().map(scalar).collect::<Option<_>>()?),
        ("size", [Known(Value::Array(items))]) => Known(items.len().into()),
        ("size", [Known(Value::String(text))]) => Known(text.chars().count().into()),
        (op::EQUALS, [Known(left), Known(right)]) => Known((left == right).into()),
        (op::ADD, [Known(Value::Array(left)), Known(Value::Array(right))]) => {
            let joined = [&left[..], right].concat();
            (joined.len() <= MAX_LIST).then(|| Known(joined.into()))?
        }
        (op::ADD, [left, right]) => match sum(left.bounds()?, right.bounds()?)? {
            (least, most) if least == most => Known(i64::try_from(least).ok()?.into()),
            bounds => {
                let name = format!("({}+{})", left.name(), right.name());
                Named(name, Domain::Integer(bounds))
            }
        },
        _ => return None,
    })
}

/// `None` if it may overflow.
fn sum(left: Bounds, right: Bounds) -> Option<Bounds> {
    let (least, most) = (left.0 + right.0, left.1 + right.1);
    let fits = i64::try_from(least).is_ok() && i64::try_from(most).is_ok();
    fits.then_some((least, most))
}

fn at_most((least, most): Bounds, limit: i128) -> Option<bool> {
    (most <= limit || least > limit).then_some(most <= limit)
}

/// Compares two integers, given whether the first less the second is at most some number.
fn by_difference(
    function: &str,
    at_most: &dyn Fn(i128) -> Result<bool, Open>,
) -> Result<Option<bool>, Open> {
    Ok(Some(match function {
        op::LESS => at_most(-1)?,
        op::LESS_EQUALS => at_most(0)?,
        op::GREATER => !at_most(0)?,
        op::GREATER_EQUALS => !at_most(-1)?,
        op::EQUALS => at_most(0)? && !at_most(-1)?,
        _ => return Ok(None),
    }))
}
