//! The messages of `/compatibility`. The plugin answers its own with the same code where there is no webhook.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Judge, Means};
use crate::convert::Route;
use crate::crd::Crd;
use crate::report::{Report, Waivers, WayBack, with_objects};
use crate::rules::Rules;

/// A question about one CRD. It holds all that is needed, so the answer tells nothing about the cluster.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    /// The CRD as it is.
    pub old: Value,
    /// The CRD as it will be.
    pub new: Value,
    /// Objects to judge too.
    pub objects: Option<Vec<Value>>,
    /// Set for the later batches of objects, to skip the comparison of the schemas.
    #[serde(default)]
    pub objects_only: bool,
    /// A rules file to use in place of the webhook's.
    pub rules: Option<String>,
    /// What an upgrade would do beyond replacing the CRD.
    #[serde(flatten)]
    pub means: Means,
}

/// The answer to a [`Question`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// The verdict and the findings.
    #[serde(flatten)]
    pub report: Report,
    /// How objects are converted, if they are.
    pub route: Option<Route>,
    /// The objects that are rewritten on that route.
    pub converted: Vec<String>,
    /// Whether the answering server's own rules have that route, so that it can convert on apply.
    pub serves_route: bool,
}

impl Question {
    /// Answers with the `own` rules, unless the question brings some. An error says what is wrong with the question.
    pub fn answer(self, own: &Rules) -> Result<Answer, String> {
        let old = Crd::new(&self.old).map_err(|error| format!("old: {error}"))?;
        let new = Crd::new(&self.new).map_err(|error| format!("new: {error}"))?;
        let given = self
            .rules
            .map(|text| Rules::parse("rules", text.as_bytes()))
            .transpose()
            .map_err(|it| it.to_string())?;
        let mut answer = answer(
            &old,
            &new,
            given.as_ref().unwrap_or(own),
            self.means,
            self.objects,
            self.objects_only,
        );
        answer.serves_route = answer
            .route
            .as_ref()
            .is_some_and(|route| own.chain(&route.crd).along(route).is_some());
        Ok(answer)
    }
}

/// Answers a question whose CRDs are compiled.
pub fn answer(
    old: &Crd,
    new: &Crd,
    rules: &Rules,
    means: Means,
    objects: Option<Vec<Value>>,
    objects_only: bool,
) -> Answer {
    let judge = Judge::new(old, new, rules, means);
    let (mut findings, rollback) = if objects_only {
        (Vec::new(), WayBack::of(&[]))
    } else {
        (judge.compare(), judge.way_back(rules, means))
    };
    let (mut converted, judged_objects) = (Vec::new(), objects.as_ref().map(Vec::len));
    if let Some(objects) = objects {
        let count = objects.len();
        let examined = judge.examine(objects);
        (findings, converted) = (
            with_objects(findings, examined.findings, count),
            examined.converted,
        );
    }
    Answer {
        report: Report {
            judged_objects,
            ..Report::new(findings, rollback, &Waivers::default())
        },
        route: judge.route().cloned(),
        converted,
        serves_route: false,
    }
}
