//! What the two schemas say about the parts that a rule reads.

use kube_cel::cel::common::ast::operators as op;
use serde_json::Value;

use super::term::{Bounds, Domain, Place, Term};
use crate::schema::cel::types;
use crate::schema::{Additional, ListType, Outcome, Schema, Size, Type};

/// Of more values than these, only those that a rule names are told apart.
const MAX_LISTED: usize = 8;

/// Whether rules see the same under both schemas in any value that the old one accepts.
pub(super) fn looks_the_same(old: &Schema, new: &Schema) -> bool {
    if old.is_implied() || new.is_implied() || std::ptr::eq(old, new) {
        return std::ptr::eq(old, new);
    }
    let same = |was, is| is_kept(was, is) && looks_the_same(was, is);
    let keeps_fields = old.properties.iter().all(|(name, was)| {
        let is = new.properties.get(name);
        is.is_some_and(|is| same(was, is))
    });
    let adds_nothing = new.properties.iter().all(|(name, is)| {
        old.properties.contains_key(name) || (is.default.is_none() && old.field(name).is_none())
    });
    let keeps_others = match (old.other_fields(), new.other_fields()) {
        (Some(was), Some(is)) => same(was, is),
        (was, is) => was.is_none() && is.is_none(),
    };
    has_same_type(old, new)
        && old.list_type == new.list_type
        && keeps_fields
        && adds_nothing
        && keeps_others
        && same(old.item(), new.item())
}

/// Whether a part is present under both schemas or under neither.
fn is_kept(was: &Schema, is: &Schema) -> bool {
    was.nullable == is.nullable && was.default == is.default
}

fn has_same_type(old: &Schema, new: &Schema) -> bool {
    old.kind == new.kind
        && types::parsed_format(old) == types::parsed_format(new)
        && is_map(old) == is_map(new)
        && old.omits_empty == new.omits_empty
}

pub(super) fn is_map(schema: &Schema) -> bool {
    matches!(schema.additional, Additional::Schema(_))
}

fn is_text(schema: &Schema) -> bool {
    schema.kind == Some(Type::String) && types::parsed_format(schema).is_none()
}

/// A part of the stored value that is present and not null, with both its schemas.
#[derive(Clone)]
pub(super) struct Stored<'s> {
    pub place: Place,
    pub old: &'s Schema,
    new: &'s Schema,
}

/// What an expression stands for, while its schema still matters.
#[derive(Clone)]
pub(super) enum Operand<'s> {
    Stored(Stored<'s>),
    /// A default of the new schema, or a part of one.
    Default(Value, &'s Schema),
    Either(Term, Box<[Operand<'s>; 2]>),
    Plain(Term),
}

impl<'s> From<Stored<'s>> for Operand<'s> {
    fn from(stored: Stored<'s>) -> Self {
        if has_same_type(stored.old, stored.new) {
            Self::Stored(stored)
        } else {
            Self::Plain(stored.changed("type"))
        }
    }
}

impl<'s> Stored<'s> {
    pub fn variable(variable: usize, old: &'s Schema, new: &'s Schema) -> Self {
        let path = String::new();
        let place = Place { variable, path };
        Self { place, old, new }
    }

    fn below(&self, step: &str, old: &'s Schema, new: &'s Schema) -> Self {
        let mut place = self.place.clone();
        place.path += &format!(".{step:?}");
        Self { place, old, new }
    }

    /// Something that depends on this part in a way that is not known.
    fn changed(&self, how: &str) -> Term {
        let value = Term::At(self.place.clone(), Domain::Dynamic);
        Term::call(&format!("changed {how}"), [value])
    }

    pub fn whole(&self) -> Term {
        if !looks_the_same(self.old, self.new) {
            return self.changed("content");
        }
        let old = self.old;
        let is_listed = is_text(old) && (1..=MAX_LISTED).contains(&old.allowed.len());
        let domain = match old.kind {
            Some(Type::Boolean) => Domain::Listed(vec![true.into(), false.into()]),
            Some(Type::String) if is_listed => Domain::Listed(old.allowed.clone()),
            Some(Type::Integer) => Domain::Integer((
                old.minimum
                    .map_or(i64::MIN, |it| it.value.floor() as i64)
                    .into(),
                old.maximum
                    .map_or(i64::MAX, |it| it.value.ceil() as i64)
                    .into(),
            )),
            Some(Type::IntOrString) | None => Domain::Dynamic,
            Some(_) => Domain::Typed,
        };
        Term::At(self.place.clone(), domain)
    }

    pub fn size(&self) -> Option<Term> {
        let size = match self.old.kind? {
            Type::Array => self.old.item_count,
            Type::String if is_text(self.old) => self.old.length,
            Type::Object if is_map(self.old) => {
                let values = self.old.other_fields().zip(self.new.other_fields());
                values.filter(|(was, is)| is_kept(was, is))?;
                self.old.property_count
            }
            _ => return None,
        };
        Some(Term::Size(self.place.clone(), bounds(size)))
    }

    /// The schemas of a list's items, unless an item may be null.
    pub fn items(&self) -> Option<(&'s Schema, &'s Schema)> {
        let (was, is) = (self.old.item(), self.new.item());
        let is_plain = self.old.kind == Some(Type::Array) && is_kept(was, is) && !was.nullable;
        is_plain.then_some((was, is))
    }

    /// The path in an item of the one scalar that no two items of this list share.
    pub fn key(&self) -> Option<String> {
        let item = Self::variable(0, self.old.item(), self.new.item());
        let key = match &self.old.list_type {
            ListType::Set => item,
            ListType::Map(keys) if keys.len() == 1 => {
                let field = item.old.properties.get(&keys[0])?;
                item.below(&keys[0], field, field)
            }
            _ => return None,
        };
        is_text(key.old).then_some(key.place.path)
    }

    /// Whether the field is present, and what it then is.
    pub fn field(&self, name: &str) -> Option<(Term, Operand<'s>)> {
        let (name, is) = types::field(self.new, name)?;
        let default = is.default.clone().map(|mut default| {
            is.apply_defaults(&mut default);
            Operand::Default(default, is)
        });
        let Some(was) = self.old.field(name) else {
            let present = Term::constant(default.is_some());
            return Some((present, default.unwrap_or(FAULT)));
        };
        if was.is_implied() {
            return None;
        }
        let field = self.below(name, was, is);
        let is_filled = was.default.is_some() || self.old.required.iter().any(|it| it == name);
        let present = if is_filled && !was.nullable {
            Term::constant(true)
        } else {
            Term::Present(field.place.clone())
        };
        if is_kept(was, is) {
            return Some((present, field.into()));
        }
        let is_first_default = was.default.is_none() && !was.nullable && !is.nullable;
        let default = default.filter(|_| is_first_default)?;
        let value = Operand::either(present, field.into(), default);
        Some((Term::constant(true), value))
    }
}

fn bounds(size: Size) -> Bounds {
    let most = size.max.unwrap_or(u32::MAX as usize);
    (size.min as i128, most as i128)
}

pub(super) const FAULT: Operand<'static> = Operand::Plain(Term::Fault);

impl<'s> Operand<'s> {
    pub fn either(condition: Term, yes: Self, no: Self) -> Self {
        match condition.truth() {
            Some(true) => yes,
            Some(false) => no,
            None => Self::Either(condition, Box::new([yes, no])),
        }
    }

    /// Applies `change` to each alternative that is no fault.
    pub fn map(self, change: &mut dyn FnMut(Self) -> Option<Self>) -> Option<Self> {
        match self {
            Self::Either(condition, sides) => {
                let [yes, no] = *sides;
                Some(Self::either(condition, yes.map(change)?, no.map(change)?))
            }
            Self::Plain(Term::Fault) => Some(FAULT),
            other => change(other),
        }
    }

    pub fn into_term(self) -> Term {
        match self {
            Self::Stored(stored) => stored.whole(),
            Self::Default(value, schema) => {
                let is_scalar = matches!(schema.kind, Some(Type::Boolean | Type::Integer));
                if is_scalar || is_text(schema) {
                    Term::Constant(value)
                } else {
                    // To a rule, the same JSON is another value under another schema.
                    Term::call(&format!("default of {schema:p}"), [Term::Constant(value)])
                }
            }
            Self::Either(condition, sides) => {
                let [yes, no] = *sides;
                condition.choose(yes.into_term(), no.into_term())
            }
            Self::Plain(term) => term,
        }
    }

    /// Whether one alternative has the field, and what it then is.
    pub fn field(self, name: &str) -> (Term, Self) {
        let known = match &self {
            Self::Stored(stored) => stored.field(name),
            Self::Default(value, schema) => types::field(schema, name).map(|(name, below)| {
                let field = value.get(name).filter(|it| !it.is_null());
                let field = field.map(|it| Self::Default(it.clone(), below));
                (Term::constant(field.is_some()), field.unwrap_or(FAULT))
            }),
            _ => None,
        };
        known.unwrap_or_else(|| {
            let parent = self.into_term();
            let present = Term::call(&format!("has .{name}"), [parent.clone()]);
            let value = Term::call(&format!(".{name}"), [parent]);
            (present, Self::Plain(value))
        })
    }

    pub fn item(self, index: i64) -> Self {
        if let Self::Stored(list) = &self
            && let Some((size, (was, is))) = list.size().zip(list.items())
            && index >= 0
        {
            let exists = Term::call(op::GREATER, [size, Term::constant(index)]);
            return Self::either(
                exists,
                list.below(&index.to_string(), was, is).into(),
                FAULT,
            );
        }
        Self::Plain(Term::call(
            op::INDEX,
            [self.into_term(), Term::constant(index)],
        ))
    }

    pub fn size(&self) -> Term {
        let known = match self {
            Self::Stored(stored) => stored.size(),
            Self::Default(Value::Array(items), _) => Some(Term::constant(items.len())),
            _ => None,
        };
        known.unwrap_or_else(|| Term::call("size", [self.clone().into_term()]))
    }

    pub fn equals(self, constant: &Value) -> Term {
        match self {
            Self::Stored(Stored { old, .. })
                if is_text(old) && old.outcome(constant) == Outcome::Failed =>
            {
                Term::constant(false)
            }
            other => other.into_term().equals(Term::Constant(constant.clone())),
        }
    }
}
