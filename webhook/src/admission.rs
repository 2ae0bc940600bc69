//! `/validate` and `/mutate`: AdmissionReview v1.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::catalogue;
use flink_engine::crd::is_crd;
use flink_engine::family::settings::Settings;
use flink_engine::family::{Family, Job, Lookup};
use flink_engine::guard::hooks::Audience;
use flink_engine::guard::{self, Request, hooks, templates};
use flink_engine::object::Object;
use flink_engine::report::{Finding, Severity};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use crate::server::{Refusal, Reply};
use crate::state::State;
use crate::{crd_guard, exemptions};

/// For the look-ups of facts, and again for those of exemptions, so that a review ends before the API server gives up.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(hooks::TIMEOUT / 2 - 1);
/// What those two leave, with room to answer.
const DEFAULTS_TIMEOUT: Duration = Duration::from_millis(1500);
/// The findings that one answer spells out.
const MOST_LINES: usize = 12;

fn lookups(state: &State, audience: Option<Audience>) -> Option<Api> {
    audience
        .and(state.api.as_ref())
        .map(|api| api.with_timeout(LOOKUP_TIMEOUT))
}

/// Whether the answer may tell of other objects. Anyone in `audience` could have made the review up.
async fn may_tell(
    api: &Api,
    audience: Option<Audience>,
    request: &Request,
) -> flink_api::Result<bool> {
    let subject = request.subject();
    if audience == Some(Audience::Administrators) || subject.kind() == "Namespace" {
        return Ok(audience == Some(Audience::Administrators));
    }
    if Family::of_group(subject.group()).is_none() || request.old_object.is_null() {
        return Ok(audience == Some(Audience::DeclaredWriters));
    }
    // Only someone who can see a job knows its UID.
    let collection = Address::new(
        subject.text(&["apiVersion"]),
        &format!("{}s", subject.kind().to_lowercase()),
    );
    let stored = api
        .list(
            &collection.within(subject.namespace()),
            Query::ALL.metadata(),
        )
        .await?;
    let is_subject = |it: &Value| {
        [subject, &request.old_object]
            .iter()
            .all(|told| (it.uid(), it.id()) == (told.uid(), told.id()))
    };
    Ok(stored.iter().any(is_subject))
}

pub async fn validate(
    state: &Arc<State>,
    body: Bytes,
    audience: Option<Audience>,
) -> Result<Reply, Refusal> {
    let (rules, api) = (state.rules.get(), lookups(state, audience));
    let mut request = state.read(body, Request::parse).await?;
    if let Some(address) = request.scaled() {
        match scaled_job(api.as_ref(), &address, &request).await {
            Ok(job) => request = request.as_edit_of(job),
            Err(unseen) => {
                return Ok(decide(state, &request, api.as_ref(), vec![unseen], None).await);
            }
        }
    }
    let request = Arc::new(request);
    if is_crd(request.subject()) {
        let is_guarded = rules.guards(request.subject().name()) && !request.old_object.is_null();
        let is_ours = exemptions::is_run(&request, api.as_ref()).await;
        let findings = if is_guarded && !is_ours {
            let api = api
                .as_ref()
                .filter(|_| audience == Some(Audience::Administrators));
            crd_guard::review(state, &request, api).await?
        } else {
            Vec::new()
        };
        return Ok(decide(state, &request, api.as_ref(), findings, None).await);
    }
    let (facts, unseen) = match look_up(
        api.as_ref(),
        audience,
        &request,
        guard::lookups(&request, &rules),
    )
    .await
    {
        Ok(facts) => (facts, None),
        Err(unseen) => (Vec::new(), Some(unseen)),
    };
    let mut findings = guard::review(&request, &rules, &facts, &Settings::NONE);
    // Only a denial is worth the look at the operator's defaults.
    if findings
        .iter()
        .any(|finding| finding.severity == Severity::Error)
        && let Some(job) = with_defaults(api.as_ref(), &request.old_object).await
    {
        findings = guard::review(&request, &rules, &facts, &job.settings);
    }
    findings.extend(unseen);
    let reply = decide(state, &request, api.as_ref(), findings, None).await;
    if let (Some(api), "allowed", false) = (api, reply.outcome, request.dry_run == Some(true)) {
        pin_later(api, templates::waiting_for_pin(&request, &rules, &facts));
    }
    Ok(reply)
}

/// The job at `address`, which a review of its `/scale` does not hold.
async fn scaled_job(
    api: Option<&Api>,
    address: &Address,
    request: &Request,
) -> Result<Value, Finding> {
    let unseen = Finding::new(
        &catalogue::NOT_LOOKED_UP,
        "the job that is scaled could not be read",
    );
    let Some(api) = api else { return Err(unseen) };
    let job = api.get(address).await.ok().flatten();
    // Only someone who can see a job knows its UID.
    job.filter(|job| job.uid() == request.object.uid())
        .ok_or(Finding {
            severity: Severity::Error,
            fix: "Try again.".to_owned(),
            ..unseen
        })
}

async fn with_defaults(api: Option<&Api>, object: &Value) -> Option<Job> {
    let api = api.filter(|_| Family::of_group(object.group()).is_some_and(Family::has_defaults))?;
    Job::under(
        object,
        &timeout(DEFAULTS_TIMEOUT, api.operators())
            .await
            .ok()?
            .ok()?,
    )
}

/// A referrer that was created before its template gets its pin from `/mutate`, on a write that changes nothing.
fn pin_later(api: Api, referrers: Vec<Address>) {
    if referrers.is_empty() {
        return;
    }
    tokio::spawn(async move {
        // The template is stored only after its review.
        for pause in [200, 3000].map(Duration::from_millis) {
            tokio::time::sleep(pause).await;
            for referrer in &referrers {
                if let Err(error) = api.patch(referrer, &json!({})).await {
                    tracing::warn!(%error, "could not pin a template");
                }
            }
        }
    });
}

async fn look_up(
    api: Option<&Api>,
    audience: Option<Audience>,
    request: &Request,
    lookups: Vec<Lookup>,
) -> Result<Vec<Value>, Finding> {
    let (mut facts, deadline) = (Vec::new(), Instant::now() + LOOKUP_TIMEOUT);
    for Lookup { address, labels } in lookups {
        let unseen = |cause: String| {
            Finding::new(
                &catalogue::NOT_LOOKED_UP,
                format!(
                    "this write was not checked against {}: {cause}",
                    address.plural
                ),
            )
        };
        let api = api.ok_or_else(|| unseen("the webhook can't look them up".to_owned()))?;
        // With credentials, a failure is an outage, and the guard fails closed. Namespaces aren't ours to hold up.
        let severity = if labels.is_empty() {
            Severity::Error
        } else {
            Severity::Warning
        };
        let list = async {
            match may_tell(api, audience, request).await? {
                true => api.list(&address, Query::labelled(labels)).await.map(Some),
                false => Ok(None),
            }
        };
        let listed = match timeout_at(deadline, list).await {
            Ok(Ok(None)) => Err("it is not about a stored object".to_owned()),
            Ok(listed) => listed
                .map(Option::unwrap_or_default)
                .map_err(|error| error.to_string()),
            Err(_) => Err("the API server did not list them in time".to_owned()),
        };
        facts.extend(listed.map_err(|cause| Finding {
            severity,
            ..unseen(cause)
        })?);
    }
    Ok(facts)
}

pub async fn mutate(
    state: &Arc<State>,
    body: Bytes,
    audience: Option<Audience>,
    shapes: &[&str],
) -> Result<Reply, Refusal> {
    let (request, rules, api) = (
        state.read(body, Request::parse).await?,
        state.rules.get(),
        lookups(state, audience),
    );
    let (mut object, mut findings) = (request.object.clone(), Vec::new());
    if object.is_object() {
        guard::keep_stash(&request, &mut object);
        if let [from, to] = shapes {
            findings = guard::convert_on_apply(&mut object, &rules, [from, to]);
        }
    }
    if let Some(address) = templates::template_to_pin(&request, &rules) {
        let template = match api
            .as_ref()
            .filter(|_| audience != Some(Audience::JobWriters))
        {
            Some(api) => api.get(&address).await.map_err(|error| {
                Refusal(
                    axum::http::StatusCode::SERVICE_UNAVAILABLE,
                    error.to_string(),
                )
            })?,
            None => None,
        };
        templates::pin(&request, &rules, template.as_ref(), &mut object);
    }
    let patch = Some(json_patch::diff(&request.object, &object)).filter(|patch| !patch.is_empty());
    Ok(decide(
        state,
        &request,
        api.as_ref(),
        findings,
        patch.map(|patch| json!(patch)),
    )
    .await)
}

async fn decide(
    state: &State,
    request: &Request,
    api: Option<&Api>,
    mut findings: Vec<Finding>,
    patch: Option<Value>,
) -> Reply {
    let (subject, user) = (request.subject(), request.user());
    let is_error = |finding: &Finding| finding.severity == Severity::Error;
    let overrides = request.overrides();
    for finding in findings
        .iter_mut()
        .filter(|it| is_error(it) && overrides.contains(&it.rule.as_str()))
    {
        tracing::warn!(
            rule = finding.rule,
            user,
            object = subject.title(),
            dry_run = request.dry_run,
            "rule overridden"
        );
        (finding.severity, finding.fix) =
            (Severity::Warning, "Overridden for this write.".to_owned());
    }
    if findings.iter().any(is_error) {
        match timeout(LOOKUP_TIMEOUT, exemptions::of(state, request, api))
            .await
            .ok()
            .flatten()
        {
            Some(exemptions::Exemption::Own) => findings.clear(),
            Some(exemptions::Exemption::Audit) => findings
                .iter_mut()
                .filter(|it| is_error(it))
                .for_each(|finding| {
                    tracing::warn!(
                        rule = finding.rule,
                        user,
                        object = subject.title(),
                        "would be denied"
                    );
                    (finding.severity, finding.message) = (
                        Severity::Warning,
                        format!("{}; denied but for audit mode", finding.message),
                    );
                }),
            None => {}
        }
    }
    let (errors, warnings): (Vec<_>, Vec<_>) = findings.into_iter().partition(is_error);
    let lines = |findings: &[Finding]| {
        findings
            .iter()
            .take(MOST_LINES)
            .map(guard::line)
            .collect::<Vec<_>>()
    };
    let mut response = json!({"uid": request.uid, "allowed": errors.is_empty()});
    if !warnings.is_empty() {
        response["warnings"] = lines(&warnings).into();
    }
    if errors.is_empty() {
        if let Some(patch) = patch {
            (response["patchType"], response["patch"]) = (
                "JSONPatch".into(),
                BASE64_STANDARD.encode(patch.to_string()).into(),
            );
        }
    } else {
        let rules: std::collections::BTreeSet<_> =
            errors.iter().map(|finding| finding.rule.as_str()).collect();
        let mut message = lines(&errors);
        message.extend(
            (errors.len() > MOST_LINES).then(|| format!("and {} more.", errors.len() - MOST_LINES)),
        );
        if rules.iter().all(|rule| !catalogue::FIRM.contains(rule)) {
            let names = rules.iter().copied().collect::<Vec<_>>().join(", ");
            message.push(format!(
                "To do it anyway, add the annotation {}: \"{names}: YOUR REASON\"",
                guard::OVERRIDE
            ));
        }
        response["status"] = json!({"code": 403, "reason": "Forbidden", "message": format!("\n{}", message.join("\n"))});
        for rule in rules {
            state
                .metrics
                .denials
                .get_or_create(&[("rule", rule.to_owned())])
                .inc();
            tracing::info!(
                rule,
                user,
                object = subject.title(),
                operation = request.operation,
                "denied"
            );
        }
    }
    let review = format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{response}}}"#
    );
    Reply {
        outcome: if errors.is_empty() {
            "allowed"
        } else {
            "denied"
        },
        body: review.into(),
    }
}
