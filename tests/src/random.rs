//! Seeded random schemas, changes to them, and values that mostly fit.

use fastrand::Rng;
use flink_engine::object::Object;
use serde_json::{Map, Value, json};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const WORDS: [&str; 16] = [
    "",
    "a",
    "ab",
    "abc",
    "Ab",
    "a1",
    "12",
    "a-b",
    "a b",
    "a\nb",
    "é",
    "abcdef",
    "2024-02-29",
    "2023-02-29T00:00:00Z",
    "123e4567-e89b-42d3-a456-426614174000",
    "YWJj",
];
const PATTERNS: [&str; 12] = [
    "^[a-z]+$",
    "^a",
    r"\d",
    "^.*$",
    r"^\w*$",
    "b$",
    r"^\p{L}+$",
    "(?i)^ab?$",
    "^[a-c]{1,3}$",
    r"\bb",
    "^[^-]*$",
    "^(a|ab|[[:digit:]]+)$",
];
const FORMATS: [&str; 6] = ["date", "date-time", "uuid", "uuid4", "byte", "unheard-of"];

/// A source of random things.
pub struct Random(pub Rng);

impl Random {
    /// The same things for the same seed.
    pub fn seeded(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.0.usize(..from.len())].clone()
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    fn number(&mut self, is_whole: bool) -> Value {
        let whole = self.0.i64(-2..9);
        if is_whole || self.chance(60) {
            whole.into()
        } else {
            (whole as f64 + 0.5).into()
        }
    }

    /// A structural schema, which the API server may still refuse for its defaults or rules.
    pub fn schema(&mut self, depth: u8) -> Value {
        let kinds: &[_] = if depth == 0 {
            &["string", "integer", "number", "boolean", "either", "any"]
        } else {
            &["object", "object", "array", "map", "string", "integer"]
        };
        let mut schema = match self.pick(kinds) {
            "object" => return self.object(depth),
            "array" => json!({"type": "array", "items": self.schema(depth - 1)}),
            "map" if self.chance(15) => json!({"type": "object", "additionalProperties": true}),
            "map" => json!({"type": "object", "additionalProperties": self.schema(depth - 1)}),
            "either" => json!({"x-kubernetes-int-or-string": true}),
            "any" => json!({"x-kubernetes-preserve-unknown-fields": true}),
            kind => json!({"type": kind}),
        };
        (0..self.0.u8(..3)).for_each(|_| self.restrict(&mut schema));
        schema
    }

    /// The schema of an object with a few fields.
    pub fn object(&mut self, depth: u8) -> Value {
        let fields: Map<_, _> = NAMES[..self.0.usize(1..4)]
            .iter()
            .map(|name| ((*name).to_owned(), self.schema(depth - 1)))
            .collect();
        let mut schema = json!({"type": "object", "properties": fields});
        (0..self.0.u8(..3)).for_each(|_| self.restrict(&mut schema));
        schema
    }

    /// A keyword that may also stand in a branch.
    fn test(&mut self, schema: &Value) -> Value {
        let size = self.0.u8(..4);
        let name = schema["properties"]
            .as_object()
            .map(|fields| self.pick(&fields.keys().cloned().collect::<Vec<_>>()));
        match (schema.text(&["type"]), self.0.u8(..5), name) {
            ("object", 0..=2, Some(name)) => json!({"required": [name]}),
            ("object", 3, Some(name)) => {
                json!({"properties": {&name: self.test(&schema["properties"][&name])}})
            }
            ("object", ..) => json!({self.pick(&["minProperties", "maxProperties"]): size}),
            ("array", 0, _) => json!({"items": self.test(&schema["items"])}),
            ("array", ..) => json!({self.pick(&["minItems", "maxItems"]): size}),
            ("integer" | "number", 0, _) => json!({"multipleOf": self.pick(&[1, 2, 3, 4])}),
            ("integer" | "number", 1, _) => {
                json!({"minimum": self.number(false), "exclusiveMinimum": self.chance(30)})
            }
            ("integer" | "number", 2, _) => {
                json!({"maximum": self.number(false), "exclusiveMaximum": self.chance(30)})
            }
            ("integer" | "number", ..) => {
                json!({"enum": [self.number(true), self.number(true), 9]})
            }
            ("boolean", ..) => json!({"enum": [self.chance(50)]}),
            (_, 0, _) => json!({self.pick(&["minLength", "maxLength"]): size}),
            (_, 1, _) => json!({"enum": [self.pick(&WORDS), self.pick(&WORDS), "z"]}),
            _ => json!({"pattern": self.pick(&PATTERNS)}),
        }
    }

    fn rule(&mut self, schema: &Value, this: &str) -> Option<String> {
        let (number, order) = (
            self.0.u8(..5),
            self.pick(&["<", "<=", ">", ">=", "==", "!="]),
        );
        let fields: Vec<_> = schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .cloned()
            .collect();
        Some(match (schema.text(&["type"]), self.0.u8(..4)) {
            ("integer", 0) => format!("{this} % 2 == 0"),
            ("integer", 1) => format!("{this} in [1, 2, {number}]"),
            ("integer" | "number", _) => format!("{this} {order} {number}"),
            ("boolean", _) => format!("!{this}"),
            ("string", 0) => format!("{this}.startsWith('a') || {this} == '12'"),
            ("string", 1) => format!(r"{this}.matches('^\\w+$')"),
            ("array", 2) if schema["items"]["type"].is_string() && this == "self" => {
                format!("self.all(one, self.exists_one(other, one {order} other))")
            }
            ("array", 3) if self.chance(50) => {
                let condition = self.rule(&schema["items"], "it")?;
                format!("{this}.filter(it, {condition}).size() {order} {number}")
            }
            ("array", 0 | 1) => format!(
                "{this}.{}(it, {})",
                self.pick(&["all", "exists", "exists_one"]),
                self.rule(&schema["items"], "it")?
            ),
            ("object", choice) if !fields.is_empty() => {
                match (choice, self.pick(&fields), self.pick(&fields)) {
                    (0, one, other) => {
                        format!(
                            "has({this}.{one}) {} has({this}.{other})",
                            self.pick(&["||", "!=", "=="])
                        )
                    }
                    (1, one, other) => format!(
                        "!has({this}.{one}) || !has({this}.{other}) || {this}.{one} {order} {this}.{other}"
                    ),
                    (2, one, other) if self.chance(40) => self.rule(
                        &schema["properties"][&one],
                        &format!("(has({this}.{one}) ? {this}.{one} : {this}.{other})"),
                    )?,
                    (2, one, _) => {
                        self.rule(&schema["properties"][&one], &format!("{this}.{one}"))?
                    }
                    (_, one, _) => format!(
                        "!has({this}.{one}) || ({})",
                        self.rule(&schema["properties"][&one], &format!("{this}.{one}"))?
                    ),
                }
            }
            ("string" | "array" | "object", _) => format!("size({this}) {order} {number}"),
            _ => return None,
        })
    }

    /// A rule made of several, so that one may imply another.
    fn compound_rule(&mut self, schema: &Value) -> Option<String> {
        let first = self.rule(schema, "self")?;
        let first = match schema["x-kubernetes-validations"][0]["rule"].as_str() {
            Some(earlier) if self.chance(60) => earlier.to_owned(),
            _ => first,
        };
        let second = self.rule(schema, "self")?;
        Some(match self.0.u8(..8) {
            0 | 1 => format!("({first}) || ({second})"),
            2 => format!("({first}) && ({second})"),
            3 => format!("({first}) ? ({second}) : true"),
            4 => format!("(({first}) ? 1 : 0) + (({second}) ? 1 : 0) >= 1"),
            _ => second,
        })
    }

    /// A part of a CRD's version outside its schema, which the API server may refuse.
    pub fn version_setting(&mut self) -> Value {
        let paths = [".spec.a", ".spec.b", ".spec.a.b", ".spec.d", ".status.a"];
        let path = self.pick(&paths);
        match self.0.u8(..6) {
            0 => json!({"selectableFields": [{"jsonPath": path}]}),
            1 => {
                let kind = self.pick(&["string", "date", "object"]);
                json!({"additionalPrinterColumns": [{"name": "A", "type": kind, "jsonPath": path}]})
            }
            2 => json!({"subresources": {"status": {}}}),
            _ => {
                let selector = self.chance(30).then(|| self.pick(&paths));
                let scale = json!({"specReplicasPath": path, "statusReplicasPath": ".status.a", "labelSelectorPath": selector});
                json!({"subresources": {"scale": scale}})
            }
        }
    }

    /// Adds or replaces one keyword.
    fn restrict(&mut self, schema: &mut Value) {
        let kind = schema.text(&["type"]).to_owned();
        let keywords = match (self.0.u8(..16), kind.as_str()) {
            (0, _) => json!({"nullable": true}),
            (1 | 2, _) => json!({"default": self.value(schema, 0)}),
            (3, _) => {
                json!({self.pick(&["allOf", "anyOf", "oneOf"]): [self.test(schema), self.test(schema)]})
            }
            (4, _) => json!({"not": self.test(schema)}),
            (5 | 6 | 10 | 11, _) => match self.compound_rule(schema) {
                Some(rule) => {
                    let field = self
                        .chance(10)
                        .then(|| self.pick(&[".a", ".d", "['b']", ".a.a"]));
                    json!({"x-kubernetes-validations": [{"rule": rule, "fieldPath": field}]})
                }
                None => json!({}),
            },
            (7, "string") => json!({"format": self.pick(&FORMATS)}),
            (7, "object" | "array") => json!({"x-kubernetes-preserve-unknown-fields": true}),
            (8 | 9, "array") if schema["items"]["properties"].is_object() => {
                schema["items"]["required"] = json!(["a"]);
                json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"]})
            }
            (8 | 9, "array") => json!({"x-kubernetes-list-type": "set"}),
            _ => Value::Object(
                self.test(schema)
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| !["properties", "items"].contains(&key.as_str()))
                    .map(|(key, it)| (key.clone(), it.clone()))
                    .collect(),
            ),
        };
        schema
            .as_object_mut()
            .expect("a schema is an object")
            .extend(keywords.as_object().cloned().unwrap_or_default());
    }

    /// Changes one thing somewhere in `schema`.
    pub fn change(&mut self, schema: &mut Value) {
        let name = self.pick(&NAMES);
        let inner = [
            format!("/properties/{name}"),
            "/items".to_owned(),
            "/additionalProperties".to_owned(),
        ];
        let inner = inner
            .iter()
            .find(|pointer| schema.pointer(pointer).is_some_and(Value::is_object));
        let keywords: Vec<_> = schema
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .filter(|key| !["type", "properties", "items"].contains(&key.as_str()))
            .cloned()
            .collect();
        match (self.0.u8(..12), inner) {
            (0..=6, Some(pointer)) => {
                self.change(schema.pointer_mut(pointer).expect("it was just there"))
            }
            (7, Some(pointer)) => {
                *schema.pointer_mut(pointer).expect("it was just there") = self.schema(1)
            }
            (8, _) if schema["properties"].is_object() => {
                let fields = schema["properties"]
                    .as_object_mut()
                    .expect("it was just checked");
                if fields.len() == 1 || fields.remove(name).is_none() {
                    fields.insert(name.to_owned(), self.schema(1));
                }
            }
            (0 | 1 | 9, _) if !keywords.is_empty() => drop(flink_engine::object::remove(
                schema,
                &[&self.pick(&keywords)],
            )),
            _ => self.restrict(schema),
        }
    }

    /// A value for `schema`, which `sloppiness` percent of the time is null or has an unknown field.
    pub fn value(&mut self, schema: &Value, sloppiness: u8) -> Value {
        if self.chance(sloppiness) {
            return Value::Null;
        }
        if !schema.list(&["enum"]).is_empty() && !self.chance(sloppiness * 4) {
            return self.pick(schema.list(&["enum"]));
        }
        let any: &[_] = if schema["x-kubernetes-int-or-string"] == true {
            &["string", "integer"]
        } else {
            &["string", "integer", "boolean", "object"]
        };
        match schema["type"].as_str().unwrap_or_else(|| self.pick(any)) {
            "string" => self.pick(&WORDS).into(),
            "boolean" => self.chance(50).into(),
            "array" => (0..self.0.u8(..4))
                .map(|_| self.value(&schema["items"], sloppiness))
                .collect(),
            "object" => {
                let mut fields = Map::new();
                let declared = schema["properties"].as_object().into_iter().flatten();
                // Large real schemas get few fields a level, or objects would be huge.
                let share = (400 / declared.clone().count().max(1)).clamp(10, 70) as u8;
                for (name, field) in declared {
                    if schema.texts(&["required"]).contains(&name.as_str()) || self.chance(share) {
                        fields.insert(name.clone(), self.value(field, sloppiness));
                    }
                }
                let is_open = !schema["additionalProperties"].is_null()
                    || schema["x-kubernetes-preserve-unknown-fields"] == true;
                for name in ["b", "d", "k"] {
                    if schema["properties"].get(name).is_none()
                        && self.chance(if is_open { 40 } else { sloppiness / 2 })
                    {
                        fields.insert(
                            name.to_owned(),
                            self.value(&schema["additionalProperties"], sloppiness),
                        );
                    }
                }
                fields.into()
            }
            kind => self.number(kind == "integer"),
        }
    }
}
