//! The names and serializers with which a stream of state begins.
//!
//! ```text
//! header = i32 version, [u8 compressed], [snapshot of the key], i16 count, state...
//! state  = str name, i32 kind, [str option, str value], [str role, snapshot]
//! ```
//!
//! A snapshot is its class's name, and then bytes that only this class can measure. So a header can't be parsed; it is
//! searched for what begins a state and for the names of such classes, which finds nested snapshots too.

use std::collections::BTreeSet;

use super::input::decode;

/// The first key after a state's name, for operator state and for keyed state. Timers have no option.
const FIRST_KEYS: [&str; 5] = [
    "OPERATOR_STATE_DISTRIBUTION_MODE",
    "KEYED_STATE_TYPE",
    "VALUE_SERIALIZER",
    "KEY_SERIALIZER",
    "NAMESPACE_SERIALIZER",
];
/// Longer names are taken for other bytes. That also keeps the search linear.
const LONGEST_CLASS: usize = 512;
/// A backend without any state writes a version, a flag and two counts.
const LONGEST_EMPTY: usize = 16;

#[derive(Default)]
pub(super) struct Header {
    pub key_serializers: BTreeSet<String>,
    pub states: Vec<(String, BTreeSet<String>)>,
    pub is_understood: bool,
}

pub(super) fn scan(bytes: &[u8]) -> Header {
    let mut header = Header::default();
    let mut rest = bytes;
    while let Some((_, next)) = rest.split_first() {
        if let Some((name, after)) = state(rest) {
            header.states.push((decode(name), BTreeSet::new()));
            rest = after;
        } else if let Some((class, after)) = snapshot(rest) {
            let serializers = match header.states.last_mut() {
                Some((_, serializers)) => serializers,
                None => &mut header.key_serializers,
            };
            serializers.insert(decode(class));
            rest = after;
        } else {
            rest = next;
        }
    }
    let has_parts = !header.states.is_empty() || !header.key_serializers.is_empty();
    header.is_understood = has_parts || bytes.len() <= LONGEST_EMPTY;
    header
}

fn text(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*length).into())
}

fn small_int(bytes: &[u8]) -> Option<(u8, &[u8])> {
    match bytes {
        [0, 0, 0, number, rest @ ..] => Some((*number, rest)),
        _ => None,
    }
}

/// The name of the state that begins here, and what follows its first key.
fn state(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, rest) = text(bytes)?;
    let (_kind, rest) = small_int(rest).filter(|(kind, _)| *kind <= 4)?;
    let (options, mut rest) = small_int(rest)?;
    if options == 0 {
        (_, rest) = small_int(rest)?;
    }
    let (key, rest) = text(rest)?;
    let is_known = FIRST_KEYS.iter().any(|known| known.as_bytes() == key);
    // A length read from other bytes may end at a real state by chance. Java writes no zero byte in a text.
    (is_known && !name.is_empty() && !name.contains(&0)).then_some((name, rest))
}

/// The class of the snapshot that begins here, and what follows its name.
fn snapshot(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (class, rest) = text(bytes).filter(|(class, _)| class.len() <= LONGEST_CLASS)?;
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._$".contains(byte);
    let is_class = class.iter().all(is_in_name) && class.contains(&b'.');
    let is_snapshot = is_class && class.windows(8).any(|word| word == b"Snapshot");
    is_snapshot.then_some((class, rest))
}
