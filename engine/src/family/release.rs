//! Releases of an operator, and what is known about which one is meant.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One release. Those of one family are ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Release {
    /// A release of GCP's operator, by its position in their order. Spotify's numbers continue from there.
    Gcp(u8),
    /// Major, minor and patch.
    Numbered(u16, u16, u16),
    /// After every release.
    Future,
}

const GCP_TAGS: [&str; 11] = [
    "v1alpha1",
    "v1beta1",
    "v1beta1-2",
    "v1beta1-3",
    "v1beta1-4",
    "v1beta1-5",
    "v1beta1-6",
    "v1beta1-7",
    "v1beta1-8",
    "v1beta1-9",
    "gcp-0.2.1",
];

impl std::str::FromStr for Release {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text
            .trim_start_matches("gcp-")
            .trim_start_matches("flink-operator-");
        let is_last_of_gcp = |tag: &str| bare != text && tag.strip_prefix("gcp-") == Some(bare);
        if let Some(position) = GCP_TAGS
            .iter()
            .position(|tag| *tag == bare || is_last_of_gcp(tag))
        {
            return Ok(Self::Gcp(position as u8));
        }
        let numbers = text
            .trim_start_matches("spotify-")
            .trim_start_matches("release-")
            .trim_start_matches('v');
        let numbers = numbers
            .split(['-', '+', '_'])
            .next()
            .unwrap_or_default()
            .split('.');
        match numbers
            .map(str::parse)
            .collect::<Result<Vec<_>, _>>()
            .as_deref()
        {
            Ok(&[major, minor, patch]) => Ok(Self::Numbered(major, minor, patch)),
            _ => Err("a release reads like 1.15.0, v0.6.0, v1beta1-9 or gcp-0.2.1".to_owned()),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gcp(position) => {
                out.write_str(GCP_TAGS.get(usize::from(*position)).unwrap_or(&"gcp"))
            }
            Self::Numbered(major, minor, patch) => write!(out, "{major}.{minor}.{patch}"),
            Self::Future => out.write_str("a future release"),
        }
    }
}

/// The releases from `first` up to, but without, `below`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The oldest of them.
    pub first: Release,
    /// The oldest release after them.
    pub below: Release,
}

impl Span {
    /// Any release.
    pub const ANY: Self = Self {
        first: Release::Gcp(0),
        below: Release::Future,
    };

    /// `first` and all later ones.
    pub const fn since(first: Release) -> Self {
        Self {
            first,
            below: Release::Future,
        }
    }

    /// Just this release.
    pub const fn only(first: Release) -> Self {
        let below = match first {
            Release::Gcp(position) => Release::Gcp(position.saturating_add(1)),
            Release::Numbered(major, minor, patch) => {
                Release::Numbered(major, minor, patch.saturating_add(1))
            }
            Release::Future => Release::Future,
        };
        Self { first, below }
    }

    /// Whether it holds just one release.
    pub fn is_exact(self) -> bool {
        self == Self::only(self.first)
    }

    /// Whether this span's release is among `other`'s; `None` if that depends on which one it is.
    pub fn lies_in(self, other: Self) -> Option<bool> {
        if other.first <= self.first && self.below <= other.below {
            Some(true)
        } else {
            (self.below <= other.first || other.below <= self.first).then_some(false)
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ANY => out.write_str("an unknown release"),
            span if span.is_exact() => write!(out, "{}", span.first),
            Self {
                first,
                below: Release::Future,
            } => write!(out, "{first} or later"),
            Self { first, below } => write!(out, "{first} or later, before {below}"),
        }
    }
}
