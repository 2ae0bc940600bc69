//! The types and costs of CEL's functions.

use kube_cel::cel::common::ast::operators as op;

use super::types::{Kind, Typed};

pub(super) const TYPE: Kind<'static> = Kind::Library("type");
/// The names that `type()` can be compared with.
pub(super) const TYPES: [&str; 6] = ["bool", "double", "int", "list", "map", "string"];
/// Our interpreter's results may differ from the API server's, for these and for what takes their results.
pub(super) const UNTRUSTED: [&str; 4] = ["quantity", "semver", "isSemver", "findAll"];
/// What the API server assumes of a string whose length it can't tell.
const UNBOUNDED: f64 = u64::MAX as f64;

pub(super) fn optional(inner: Typed<'_>) -> Typed<'_> {
    let size = inner.size;
    Kind::Optional(Box::new(inner)).sized(size)
}

/// The cost of walking over `size` characters.
fn walk(size: f64) -> f64 {
    (size / 10.0).ceil()
}

/// The result and cost of a call. The outer `None` is for a function that we don't run, the inner for wrong types.
pub(super) fn signature<'s>(
    name: &str,
    arguments: &[Typed<'s>],
) -> Option<Option<(Typed<'s>, f64)>> {
    use Kind::{
        Bool, Bytes, Double, Duration, Dynamic, Int, Library, List, Map, Optional, String,
        Timestamp,
    };

    let kinds: Vec<_> = arguments.iter().map(|argument| &argument.kind).collect();
    let size = |index: usize| arguments.get(index).map_or(0.0, |argument| argument.size);
    let takes = |wanted: &[Kind<'_>]| {
        kinds.len() == wanted.len() && kinds.iter().zip(wanted).all(|(is, wanted)| *is == wanted)
    };
    let test = |fits: bool, cost: f64| fits.then_some((Bool.scalar(), cost));
    let text = |fits: bool, cost: f64| fits.then_some((String.sized(size(0)), cost));
    let parsed = |kind| takes(&[String]).then(|| (Library(kind).scalar(), walk(size(0))));
    let method =
        |of, result: Kind<'s>| takes(&[Library(of)]).then(|| (result.sized(UNBOUNDED), 1.0));
    let search = walk(size(0) + 1.0) * (size(1) / 4.0).ceil();
    let two_strings = takes(&[String, String]);
    Some(match name {
        op::LOGICAL_AND | op::LOGICAL_OR => test(takes(&[Bool, Bool]), 0.0),
        op::LOGICAL_NOT | op::NOT_STRICTLY_FALSE => test(takes(&[Bool]), 1.0),
        op::EQUALS | op::NOT_EQUALS => test(
            matches!(kinds[..], [left, right] if left.agrees_with(right)),
            walk(size(0).min(size(1))),
        ),
        op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS => match kinds[..] {
            [String, String] | [Bytes, Bytes] => test(true, walk(size(0).min(size(1)))),
            [Int | Double, Int | Double]
            | [Bool, Bool]
            | [Duration, Duration]
            | [Timestamp, Timestamp] => test(true, 1.0),
            _ => None,
        },
        op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO => {
            match (name, &kinds[..]) {
                (op::MODULO, [Double, Double]) => None,
                (_, [left, right]) if left.is_number() && left == right => {
                    Some(((*left).clone().scalar(), 1.0))
                }
                (op::ADD, [String, String]) => {
                    Some((String.sized(size(0) + size(1)), walk(size(0) + size(1))))
                }
                (op::ADD, [left @ List(..), right]) if left.agrees_with(right) => {
                    Some(((*right).clone().sized(size(0) + size(1)), 1.0))
                }
                (op::ADD | op::SUBSTRACT, [Duration, Duration])
                | (op::SUBSTRACT, [Timestamp, Timestamp]) => Some((Duration.scalar(), 1.0)),
                (op::ADD | op::SUBSTRACT, [Timestamp, Duration])
                | (op::ADD, [Duration, Timestamp]) => Some((Timestamp.scalar(), 1.0)),
                _ => None,
            }
        }
        op::NEGATE => arguments
            .first()
            .filter(|it| it.kind.is_number())
            .map(|it| (it.clone(), 1.0)),
        op::IN => match kinds[..] {
            [needle, List(item, _)] => test(needle.agrees_with(&item.kind), size(1)),
            [String, Map(_)] => test(true, 1.0),
            _ => None,
        },
        op::INDEX | op::OPT_INDEX => match kinds[..] {
            [List(element, _), Int] | [Map(element), String] => Some((
                if name == op::INDEX {
                    (**element).clone()
                } else {
                    optional((**element).clone())
                },
                1.0,
            )),
            _ => None,
        },
        "size" => {
            matches!(kinds[..], [String | Bytes | List(..) | Map(_)]).then_some((Int.scalar(), 1.0))
        }
        "matches" => test(two_strings, search),
        "find" => text(two_strings, search),
        "findAll" => (two_strings || takes(&[String, String, Int])).then(|| {
            (
                List(Box::new(String.sized(size(0))), false).sized(size(0)),
                search,
            )
        }),
        "charAt" => takes(&[String, Int]).then_some((String.sized(UNBOUNDED), 1.0)),
        "indexOf" | "lastIndexOf" => match kinds[..] {
            [String, String] | [String, String, Int] => Some((Int.scalar(), walk(size(0)))),
            [List(item, _), needle] if item.kind.agrees_with(needle) => {
                Some((Int.scalar(), size(0) * (1.0 + walk(item.size))))
            }
            _ => None,
        },
        "join" => match kinds[..] {
            [List(item, _)] | [List(item, _), String] if item.kind == String => {
                let length = size(0) * (item.size + size(1));
                Some((String.sized(length), walk(length)))
            }
            _ => None,
        },
        "type" => (kinds.len() == 1).then_some((TYPE.scalar(), 1.0)),
        "url" => parsed("url"),
        "getScheme" | "getHost" | "getHostname" | "getPort" | "getEscapedPath" => {
            method("url", String)
        }
        "ip" => parsed("ip").or_else(|| method("cidr", Library("ip"))),
        "family" => method("ip", Int),
        "isLoopback"
        | "isUnspecified"
        | "isGlobalUnicast"
        | "isLinkLocalUnicast"
        | "isLinkLocalMulticast" => method("ip", Bool),
        "cidr" => parsed("cidr"),
        "prefixLength" => method("cidr", Int),
        "masked" => method("cidr", Library("cidr")),
        "containsIP" | "containsCIDR" => test(
            matches!(
                kinds[..],
                [Library("cidr"), String | Library("ip" | "cidr")]
            ),
            7.0 + walk(size(1)),
        ),
        "quantity" => parsed("quantity"),
        "semver" => parsed("semver"),
        "isInteger" => method("quantity", Bool),
        "asInteger" | "sign" => method("quantity", Int),
        "asApproximateFloat" => method("quantity", Double),
        "major" | "minor" | "patch" => method("semver", Int),
        "isGreaterThan" | "isLessThan" | "compareTo" => {
            let fits = matches!(kinds[..], [left @ Library("quantity" | "semver"), right] if left == right);
            let result = if name == "compareTo" { Int } else { Bool };
            fits.then_some((result.scalar(), 1.0))
        }
        "contains" => test(two_strings, walk(size(0)) * walk(size(1))),
        "startsWith" | "endsWith" => test(two_strings, walk(size(1))),
        "lowerAscii" | "upperAscii" | "trim" => text(takes(&[String]), walk(size(0))),
        "substring" => text(
            takes(&[String, Int]) || takes(&[String, Int, Int]),
            walk(size(0)),
        ),
        "replace" => (takes(&[String, String, String]) || takes(&[String, String, String, Int]))
            .then(|| {
                let growth = (size(2) / size(1).max(1.0)).max(1.0);
                (String.sized(size(0) * growth), walk(2.0 * size(0)))
            }),
        "split" => (two_strings || takes(&[String, String, Int])).then(|| {
            (
                List(Box::new(String.sized(size(0))), false).sized(size(0)),
                walk(2.0 * size(0)),
            )
        }),
        "isURL" => test(takes(&[String]), 1.0),
        "isIP" | "isCIDR" | "isQuantity" | "isSemver" => test(takes(&[String]), walk(size(0))),
        "isSorted" => test(matches!(kinds[..], [List(..)]), size(0)),
        "sum" | "min" | "max" => match kinds[..] {
            [List(item, _)] => Some(((**item).clone(), size(0))),
            _ => None,
        },
        "int" | "double" => matches!(kinds[..], [Int | Double | String | Timestamp])
            .then(|| (if name == "int" { Int } else { Double }.scalar(), 1.0)),
        "string" => {
            (kinds.len() == 1 && *kinds[0] != Dynamic).then(|| (String.sized(UNBOUNDED), 1.0))
        }
        "duration" => (takes(&[String]) || takes(&[Duration])).then_some((Duration.scalar(), 1.0)),
        "timestamp" => (kinds.len() == 1).then_some((Timestamp.scalar(), 1.0)),
        "hasValue" => test(matches!(kinds[..], [Optional(_)]), 1.0),
        "value" | "orValue" => match kinds[..] {
            [Optional(inner)] if name == "value" => Some(((**inner).clone(), 1.0)),
            [Optional(inner), other] if inner.kind.agrees_with(other) => {
                Some(((**inner).clone(), 1.0))
            }
            _ => None,
        },
        _ => return None,
    })
}
