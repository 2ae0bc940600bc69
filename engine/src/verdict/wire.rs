//! The messages of `/compatibility`. The plugin answers its own with the same code where there is no webhook.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Judge, Means};
use crate::convert::Route;
use crate::crd::Crd;
use crate::report::{Finding, Report, Waivers, WayBack, rules, with_objects};
use crate::rules::Rules;
use crate::schema::{Budget, Exhausted};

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
    /// Set if a limit ended the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<Exhausted>,
}

/// About the most memory that the question in `body` takes, before any search.
pub fn bytes_to_read(body: &[u8]) -> usize {
    /// A map of schemas allocates room for eleven at once, and a schema may be copied.
    const PROPERTIES: usize = 8_000;
    let cost = |(at, byte): (usize, &u8)| match byte {
        b'{' => 1_100,
        b',' | b'[' => 100,
        b'"' if body[at..].starts_with(b"\"properties\"") => PROPERTIES,
        // The same word can be spelled with escapes.
        b'\\' if body[at..].starts_with(br"\u006") || body[at..].starts_with(br"\u007") => {
            PROPERTIES
        }
        _ => 2,
    };
    body.iter().enumerate().map(cost).sum()
}

impl Question {
    /// Answers with the `own` rules, unless the question brings some. An error says what is wrong with the question.
    pub fn answer(self, own: &Rules, budget: &Budget) -> Result<Answer, String> {
        // Each is freed as soon as it is compiled.
        let compile = |source: Value, side| {
            Crd::within(&source, budget).map_err(|error| format!("{side}: {error}"))
        };
        let old = compile(self.old, "old")?;
        let new = compile(self.new, "new")?;
        let given = self
            .rules
            .map(|text| Rules::parse("rules", text.as_bytes()))
            .transpose()
            .map_err(|it| it.to_string())?;
        let judge = Judge::new(&old, &new, given.as_ref().unwrap_or(own), self.means);
        let mut answer = Answer::of(&judge.within(budget), self.objects, self.objects_only);
        answer.serves_route = answer
            .route
            .as_ref()
            .is_some_and(|route| own.chain(&route.crd).along(route).is_some());
        Ok(answer)
    }
}

impl Answer {
    /// The answer to a question that was not judged.
    pub fn unknown(cause: Exhausted) -> Self {
        let findings = vec![Finding::new(
            &rules::UNKNOWN,
            format!("nothing was compared: {cause}"),
        )];
        let way_back = WayBack::of(&findings);
        Self {
            report: Report::new(findings, way_back, &Waivers::default()),
            route: None,
            converted: Vec::new(),
            serves_route: false,
            cut_short: Some(cause),
        }
    }

    /// Answers a question whose CRDs are compiled.
    pub fn of(judge: &Judge<'_>, objects: Option<Vec<Value>>, objects_only: bool) -> Self {
        let (mut findings, rollback) = if objects_only {
            (Vec::new(), WayBack::of(&[]))
        } else {
            (judge.compare(), judge.way_back())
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
            cut_short: judge.budget.exhausted(),
        }
    }
}
