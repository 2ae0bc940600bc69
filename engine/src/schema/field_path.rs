//! The paths by which rules and field selectors name a field.

use super::{Additional, Schema};

impl Schema {
    /// The schema at a path such as `.spec.labels['a.b']`, if the API server takes that path.
    pub(crate) fn at_field_path(&self, path: &str) -> Option<&Schema> {
        let mut schema = self;
        let mut rest = path;
        while !rest.is_empty() {
            let (name, after) = first_name(rest)?;
            schema = match &schema.additional {
                Additional::Schema(values) if schema.properties.is_empty() => values,
                _ => schema.properties.get(&name)?,
            };
            rest = after;
        }
        Some(schema)
    }
}

fn first_name(path: &str) -> Option<(String, &str)> {
    if let Some(dotted) = path.strip_prefix('.') {
        let (name, rest) = dotted.split_at(dotted.find(['.', '[', ']']).unwrap_or(dotted.len()));
        return (!name.is_empty()).then(|| (name.to_owned(), rest));
    }
    let (quoted, rest) = path.strip_prefix("['")?.split_once("']")?;
    Some((quoted.replace(r"\'", "'").replace(r"\\", r"\"), rest))
}
