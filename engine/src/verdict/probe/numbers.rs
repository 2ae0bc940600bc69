//! Numbers on and around every bound, entry and multiple.

use serde_json::Value;

use super::{Explorer, Node, Sieve};
use crate::manifest::json_number;
use crate::schema::Type;

/// Factors are exact in billionths.
const SCALE: i128 = 1_000_000_000;
const MAX_FACTORS: usize = 5;
const MAX_CANDIDATES: usize = 200_000;
/// Among this many multiples in a row, one is divisible by none of the other factors.
const RUN: usize = 14;

impl Explorer<'_> {
    pub(super) fn numbers(&mut self, node: &Node<'_>, sieve: &mut Sieve<'_>) {
        if sieve.offer(1.into()).valid && node.needs_only_a_sample() {
            return;
        }
        let mut anchors = vec![0.0];
        let mut factors = Vec::new();
        for schema in node.schemas() {
            anchors.extend(
                [schema.minimum, schema.maximum]
                    .into_iter()
                    .flatten()
                    .map(|limit| limit.value),
            );
            anchors.extend(schema.allowed.iter().filter_map(Value::as_f64));
            factors.extend(
                schema
                    .multiple_of
                    .into_iter()
                    .flat_map(|factor| [factor, factor.trunc()])
                    .map(scaled),
            );
        }
        anchors.sort_by(f64::total_cmp);
        anchors.dedup();
        factors.retain(|factor| *factor > 0);
        factors.sort_unstable();
        factors.dedup();
        if factors.len() > MAX_FACTORS {
            self.gap("too many different multipleOf factors meet");
            factors.truncate(MAX_FACTORS);
        }
        let reach = node
            .interest
            .variety
            .max(if factors.is_empty() { 2 } else { RUN }) as i128;
        let mut steps = vec![SCALE];
        for factor in factors {
            let combined: Vec<_> = steps.iter().filter_map(|step| lcm(*step, factor)).collect();
            steps.extend(combined.into_iter().chain([factor]));
        }

        let most_anchors = MAX_CANDIDATES / (steps.len() * (2 * reach as usize + 1)) + 1;
        if anchors.len() > most_anchors {
            self.gap("too many numbers are listed");
            anchors.truncate(most_anchors);
        }
        let mut candidates = Vec::new();
        for distance in (0..=reach).flat_map(|distance| [distance, -distance]) {
            for (step, anchor) in steps
                .iter()
                .flat_map(|step| anchors.iter().map(move |anchor| (step, anchor)))
            {
                candidates.extend(
                    (scaled(*anchor) / step)
                        .saturating_add(distance)
                        .checked_mul(*step)
                        .map(unscaled),
                );
            }
        }
        let between = anchors
            .windows(2)
            .flat_map(|pair| [0.5, 0.37].map(|share| pair[0] + (pair[1] - pair[0]) * share));
        let around = anchors
            .iter()
            .flat_map(|anchor| [0.0, 0.5, -0.5, 0.37, -0.37].map(|offset| anchor + offset));
        candidates.extend(
            around
                .chain(between)
                .chain([1e3, 1e6, -1e6])
                .map(json_number),
        );
        let takes_fractions = !matches!(node.old.kind, Some(Type::Integer | Type::IntOrString));
        sieve.offer_all(
            candidates
                .into_iter()
                .filter(|it| it.is_i64() || (takes_fractions && it.is_f64())),
        );
    }
}

fn scaled(number: f64) -> i128 {
    (number.trunc() as i128)
        .saturating_mul(SCALE)
        .saturating_add((number.fract() * SCALE as f64).round() as i128)
}

fn unscaled(number: i128) -> Value {
    match i64::try_from(number / SCALE) {
        Ok(whole) if number % SCALE == 0 => whole.into(),
        _ => json_number(number as f64 / SCALE as f64),
    }
}

fn lcm(left: i128, right: i128) -> Option<i128> {
    let (mut divisor, mut rest) = (left, right);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (left / divisor).checked_mul(right)
}
