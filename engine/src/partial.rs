//! JSON of which only some parts are parsed. Most of a job is pod templates and managedFields, which few rules read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// Which parts of a value are parsed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reach {
    /// For the fields that are not named below, and for the value itself if none is.
    parses: bool,
    named: BTreeMap<String, Reach>,
}

pub(crate) static NOTHING: Reach = Reach::NOTHING;
pub(crate) static WHOLE: Reach = Reach::WHOLE;

impl Reach {
    pub const NOTHING: Self = Self {
        parses: false,
        named: BTreeMap::new(),
    };
    pub const WHOLE: Self = Self {
        parses: true,
        named: BTreeMap::new(),
    };

    /// The values at these paths.
    pub fn only(paths: &[&[&str]]) -> Self {
        paths.iter().fold(Self::NOTHING, |reach, path| {
            reach.or(&Self::WHOLE.below(path))
        })
    }

    /// The same, but for the value at `path`.
    pub fn without(mut self, path: &[&str]) -> Self {
        let Some((key, rest)) = path.split_first() else {
            return Self::NOTHING;
        };
        self.named
            .insert((*key).to_owned(), self.of(key).clone().without(rest));
        self
    }

    /// The same parts of the value at `path`.
    pub fn below(self, path: &[&str]) -> Self {
        path.iter().rfold(self, |inner, key| Self {
            parses: false,
            named: [((*key).to_owned(), inner)].into(),
        })
    }

    /// What either reaches.
    pub fn or(&self, other: &Self) -> Self {
        let parses = self.parses || other.parses;
        let keys = self.named.keys().chain(other.named.keys());
        let named = keys.map(|key| (key.clone(), self.of(key).or(other.of(key))));
        Self {
            parses,
            named: named
                .filter(|(_, it)| !it.named.is_empty() || it.parses != parses)
                .collect(),
        }
    }

    fn of(&self, key: &str) -> &Self {
        self.named
            .get(key)
            .unwrap_or(if self.parses { &WHOLE } else { &NOTHING })
    }

    fn is_nothing(&self) -> bool {
        !self.parses && self.named.is_empty()
    }
}

/// A field's name, borrowed unless it has escapes.
#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The fields of an object that were not parsed.
#[derive(Default)]
pub(crate) struct Rest<'a> {
    texts: Vec<(Key<'a>, &'a RawValue)>,
    /// Of the fields that were parsed in part.
    below: Vec<(Key<'a>, Rest<'a>)>,
}

impl<'a> Rest<'a> {
    /// What is left of the field `key`.
    pub fn of(&self, key: &str) -> Option<&Self> {
        self.below
            .iter()
            .find(|(it, _)| it.0 == key)
            .map(|(_, rest)| rest)
    }
}

/// A value with the rest beside it. It is written with both, and where both have a field, the value's counts.
#[derive(Default)]
pub(crate) struct Partial<'a> {
    pub value: Value,
    pub rest: Rest<'a>,
}

impl<'a> Partial<'a> {
    pub fn parse(text: &'a str, reach: &Reach) -> serde_json::Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let partial = reach.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| partial)
    }

    /// The JSON of both parts.
    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// One field of which something was parsed.
    pub fn into_field(mut self, key: &str) -> Option<Self> {
        let rest = self
            .rest
            .below
            .into_iter()
            .find(|(it, _)| it.0 == key)
            .map(|(_, rest)| rest);
        Some(Self {
            value: self.value.get_mut(key)?.take(),
            rest: rest.unwrap_or_default(),
        })
    }

    /// Parses more of the fields that are still all text.
    pub fn extend(&mut self, reach: &Reach) -> serde_json::Result<()> {
        for (key, text) in self
            .rest
            .texts
            .extract_if(.., |(key, _)| !reach.of(&key.0).is_nothing())
        {
            let Partial { value, rest } = Partial::parse(text.get(), reach.of(&key.0))?;
            crate::object::set(&mut self.value, &[&key.0], value);
            self.rest.below.push((key, rest));
        }
        Ok(())
    }
}

/// Parses no field yet.
impl<'de: 'a, 'a> Deserialize<'de> for Partial<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(&NOTHING)
    }
}

impl<'de> DeserializeSeed<'de> for &Reach {
    type Value = Partial<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Partial<'de>, D::Error> {
        if self.parses && self.named.is_empty() {
            Value::deserialize(deserializer).map(whole)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

fn whole<'a>(value: impl Into<Value>) -> Partial<'a> {
    Partial {
        value: value.into(),
        rest: Rest::default(),
    }
}

/// Only an object has parts. Anything else in its place is parsed whole.
impl<'de> Visitor<'de> for &Reach {
    type Value = Partial<'de>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Partial<'de>, A::Error> {
        let (mut parsed, mut rest) = (Map::new(), Rest::default());
        while let Some(key) = fields.next_key::<Key<'de>>()? {
            let reach = self.of(&key.0);
            if reach.is_nothing() {
                rest.texts.push((key, fields.next_value()?));
                continue;
            }
            let field = fields.next_value_seed(reach)?;
            parsed.insert(key.0.to_string(), field.value);
            if !(field.rest.texts.is_empty() && field.rest.below.is_empty()) {
                rest.below.push((key, field.rest));
            }
        }
        Ok(Partial {
            value: parsed.into(),
            rest,
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Partial<'de>, A::Error> {
        Value::deserialize(SeqAccessDeserializer::new(items)).map(whole)
    }

    fn visit_str<E>(self, value: &str) -> Result<Partial<'de>, E> {
        Ok(whole(value))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Partial<'de>, E> {
        Ok(whole(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Partial<'de>, E> {
        Ok(whole(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Partial<'de>, E> {
        Ok(whole(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Partial<'de>, E> {
        Ok(whole(value))
    }

    fn visit_unit<E>(self) -> Result<Partial<'de>, E> {
        Ok(whole(()))
    }
}

struct Joined<'a>(&'a Value, Option<&'a Rest<'a>>);

impl Serialize for Joined<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Joined(Value::Object(parsed), Some(rest)) = self else {
            return self.0.serialize(serializer);
        };
        // Fields that came in order stay in order, so that a text which is read and written again is the same.
        let mut texts = rest
            .texts
            .iter()
            .filter(|(key, _)| !parsed.contains_key(&*key.0))
            .peekable();
        let mut fields = serializer.serialize_map(None)?;
        for (key, value) in parsed {
            while let Some((earlier, text)) = texts.next_if(|(it, _)| *it.0 < **key) {
                fields.serialize_entry(earlier, text)?;
            }
            fields.serialize_entry(key, &Joined(value, rest.of(key)))?;
        }
        texts.try_for_each(|(key, text)| fields.serialize_entry(key, text))?;
        fields.end()
    }
}

impl Serialize for Partial<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Joined(&self.value, Some(&self.rest)).serialize(serializer)
    }
}
