//! Loops over a stored list, by naming the few elements that decide them.

use kube_cel::cel::common::ast::operators as op;
use serde_json::Value;

use super::{Evaluation, Fault, Known, Named, Reckoned, both};
use crate::schema::cel::proof::cases::{Case, Open};
use crate::schema::cel::proof::term::{Domain, Term};

impl Evaluation<'_> {
    /// What tells one run of a loop from all others.
    fn loop_name(&self, parts: &[Term]) -> Result<String, Open> {
        let variables: Vec<_> = self.variables.iter().map(Reckoned::name).collect();
        let text = format!("{parts:?}{variables:?}");
        self.spend(text.len() / 64)?;
        Ok(crate::object::digest(&text.into()))
    }

    /// A loop's result is that of its worst element, so one named element stands for all.
    pub(super) fn all(&self, parts: &[Term; 3], ends_at_fault: bool) -> Result<Option<bool>, Open> {
        let [range, size, condition] = parts;
        let range = match self.value(range)? {
            Named(name, _) => name,
            Known(Value::Array(items)) => {
                return items.into_iter().try_fold(Some(true), |result, item| {
                    Ok(both(result, self.with([Known(item)]).truth(condition)?))
                });
            }
            _ => return Ok(None),
        };
        if self.is_zero(size)? {
            return Ok(Some(true));
        }
        let own = self.loop_name(parts)?;
        let named = self.case.elements(&range);

        let mut result = Some(true);
        for other in named
            .iter()
            .filter(|it| self.compares_elements && **it != own)
        {
            result = both(result, self.beside(other).truth(condition)?);
            if result == Some(false) || (ends_at_fault && result.is_none()) {
                return Ok(result);
            }
        }
        let worst = if named.contains(&own) {
            self.at(&own).truth(condition)?
        } else if self.names_elements {
            return Err(Case::naming(range, own));
        } else {
            self.truth_of(self.opaque(format!("all {own}"))?)?
        };
        Ok(both(result, worst))
    }

    fn at(&self, element: &str) -> Self {
        self.with([Named(element.to_owned(), Domain::Dynamic)])
    }

    /// At an element that another loop has named.
    fn beside(&self, element: &str) -> Self {
        Self {
            names_elements: false,
            ..self.at(element)
        }
    }

    /// Two named elements decide `exists_one`: one that fails or else passes, and another that passes.
    pub(super) fn one(&self, parts: &[Term; 3], key: Option<&str>) -> Result<Option<bool>, Open> {
        let [range, size, condition] = parts;
        let range = match self.value(range)? {
            Named(name, _) => name,
            Known(Value::Array(items)) => {
                let mut count = Some(0);
                for item in items {
                    let passes = self.with([Known(item)]).truth(condition)?;
                    count = count
                        .zip(passes)
                        .map(|(count, passes)| count + usize::from(passes));
                }
                return Ok(count.map(|count| count == 1));
            }
            _ => return Ok(None),
        };
        if self.is_zero(size)? {
            return Ok(Some(false));
        }
        let name = self.loop_name(parts)?;
        let named = self.case.elements(&range);
        let own = [format!("first {name}"), format!("second {name}")];
        let missing = own.iter().find(|it| !named.contains(it));
        if let Some(element) = missing.filter(|_| self.names_elements) {
            return Err(Case::naming(range, element.clone()));
        }
        let are_distinct = |elements: [&String; 2]| {
            let identities = elements.map(|it| format!("{it}{}", key.unwrap_or(" itself")));
            Ok(!self.are_equal(identities)?)
        };
        if missing.is_none() && !self.compares_elements {
            let [first, second] = &own;
            match self.beside(first).truth(condition)? {
                None => return Ok(None),
                Some(true) => {
                    let passes = self.beside(second).truth(condition)? == Some(true);
                    let has_second = passes && are_distinct([first, second])?;
                    return Ok(Some(!has_second));
                }
                // Another named element may show that this can't be.
                Some(false) => {}
            }
        }
        let mut passing: Vec<&String> = Vec::new();
        for element in &named {
            match self.beside(element).truth(condition)? {
                Some(true) => passing.push(element),
                Some(false) => {}
                None => return Ok(None),
            }
        }
        let result = match missing {
            Some(_) => self.truth_of(self.opaque(format!("one {name}"))?)?,
            None => Some(!passing.is_empty()),
        };
        for (index, one) in passing.iter().enumerate() {
            for other in &passing[..index] {
                if are_distinct([one, other])? {
                    return Ok(result.map(|_| false));
                }
            }
        }
        Ok(result)
    }

    fn is_zero(&self, size: &Term) -> Result<bool, Open> {
        let zero = Known(0.into());
        Ok(self.comparison(op::EQUALS, &self.value(size)?, &zero)? == Some(true))
    }

    pub(super) fn fold(&self, parts: &[Term; 4]) -> Result<Reckoned, Open> {
        let [range, start, step, result] = parts;
        let changes_nothing = *step == Term::Variable(self.variables.len());
        let items = match self.value(range)? {
            Fault => return Ok(Fault),
            Known(Value::Array(items)) => items,
            _ if changes_nothing => Vec::new(),
            _ => return self.opaque(self.loop_name(parts)?),
        };
        let mut running = self.value(start)?;
        for item in items {
            running = self.with([running, Known(item)]).value(step)?;
        }
        self.with([running, Fault]).value(result)
    }
}
