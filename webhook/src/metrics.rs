//! What `/metrics` reports.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    registry: Registry,
    pub reviews: Family<[(&'static str, &'static str); 2], Counter>,
    pub denials: Family<[(&'static str, String); 1], Counter>,
    pub seconds: Family<[(&'static str, &'static str); 1], Histogram>,
    pub certificate_expiry: Gauge,
    pub rules_valid: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("flink_webhook"),
            reviews: Family::default(),
            denials: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0001, 4.0, 10))
            }),
            certificate_expiry: Gauge::default(),
            rules_valid: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register(
            "reviews",
            "Requests by endpoint and outcome",
            metrics.reviews.clone(),
        );
        registry.register("denials", "Denials by rule", metrics.denials.clone());
        registry.register(
            "review_duration_seconds",
            "Time to answer, by endpoint",
            metrics.seconds.clone(),
        );
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When the served certificate ends",
            metrics.certificate_expiry.clone(),
        );
        registry.register(
            "rules_valid",
            "0 if the last rules given were refused",
            metrics.rules_valid.clone(),
        );
        metrics.rules_valid.set(1);
        metrics
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
