//! The reader on files that are written here. `tests/operators/restores.rs` gives it those of real Flink.

use std::io::{self, Read};

use super::*;

const KRYO: &str = "org.apache.flink.api.java.typeutils.runtime.kryo.KryoSerializerSnapshot";
const INT: &str = "org.apache.flink.api.common.typeutils.base.IntSerializer$IntSerializerSnapshot";

#[derive(Clone, Default)]
struct Output(Vec<u8>);

impl Output {
    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
    fn ints(self, numbers: &[i32]) -> Self {
        numbers
            .iter()
            .fold(self, |out, it| out.raw(&it.to_be_bytes()))
    }
    fn long(self, number: usize) -> Self {
        self.raw(&(number as u64).to_be_bytes())
    }
    fn text(self, text: &str) -> Self {
        self.raw(&(text.len() as u16).to_be_bytes())
            .raw(text.as_bytes())
    }
    fn inline(self, bytes: &[u8]) -> Self {
        self.raw(&[1])
            .text("name")
            .ints(&[bytes.len() as i32])
            .raw(bytes)
    }
}

fn header() -> Output {
    let key = Output::default()
        .ints(&[6])
        .raw(&[0])
        .ints(&[2])
        .text(INT)
        .ints(&[3]);
    let state = key.raw(&[0, 1]).text("account").ints(&[0, 1]);
    let state = state.text("KEYED_STATE_TYPE").text("VALUE").ints(&[1]);
    state
        .text("VALUE_SERIALIZER")
        .ints(&[2])
        .text(KRYO)
        .ints(&[2])
}

/// A subtask with canonical keyed state, in `stream`, whose second key group follows the header.
fn subtask(stream: Output) -> Output {
    let offsets = Output::default().ints(&[0, 0, 0]).raw(&[7]).ints(&[0, 2]);
    let keyed = offsets.long(0).long(header().0.len()).raw(&stream.0);
    keyed.raw(&[0]).ints(&[0, 0])
}

fn inline_subtask(padding: usize) -> Output {
    let values = header()
        .text("a.stored.ValueSnapshot")
        .raw(&vec![7; padding]);
    subtask(Output::default().inline(&values.0))
}

/// A file with one operator, up to its subtasks.
fn opening(version: i32, subtasks: i32) -> Output {
    let mut file = Output::default()
        .ints(&[0x4960_672d, version])
        .long(9)
        .ints(&[0, 1]);
    if version >= 5 {
        file = file.text("Deposit").text("");
    }
    file.raw(&[0xab; 16])
        .ints(&[2, 128])
        .raw(&[0])
        .ints(&[subtasks])
}

fn file(version: i32) -> Vec<u8> {
    opening(version, 1).raw(&inline_subtask(0).0).0
}

#[test]
fn reads_names_and_serializers_but_no_stored_value() {
    for version in 3..=6 {
        let savepoint = Savepoint::read(&file(version)[..]).unwrap();
        let operator = &savepoint.operators[0];
        assert_eq!(savepoint.is_of_flink_1(), version < 5);
        assert_eq!(operator.id, "ab".repeat(16));
        assert_eq!(
            operator.name.as_deref(),
            (version >= 5).then_some("Deposit")
        );
        assert_eq!(Vec::from_iter(&operator.key_serializers), [INT]);
        assert_eq!(Vec::from_iter(&operator.states["account"]), [KRYO]);
    }
}

#[test]
fn notes_one_header_for_subtasks_whose_state_is_in_files() {
    let in_file = subtask(Output::default().raw(&[6]).text("part").long(1 << 30));
    let file = opening(4, 2).raw(&in_file.0).raw(&in_file.0);
    let operator = Savepoint::read(&file.0[..]).unwrap().operators.remove(0);
    assert_eq!(operator.holdings(), "2.0 GiB of state");
    let [header] = &operator.headers[..] else {
        panic!("{:?}", operator.headers)
    };
    assert_eq!(header.file.uri("s3://b/one/_metadata"), "s3://b/one/part");
    assert_eq!(header.length, self::header().0.len() as u64);
}

#[test]
fn a_state_that_only_a_later_subtask_has_is_found() {
    let mut other = inline_subtask(0).0;
    let name = other.windows(7).position(|it| it == b"account").unwrap();
    other[name] = b'A';
    let file = opening(4, 2).raw(&inline_subtask(0).0).raw(&other);
    let operator = Savepoint::read(&file.0[..]).unwrap().operators.remove(0);
    assert_eq!(
        Vec::from_iter(operator.states.keys()),
        ["Account", "account"]
    );
}

#[test]
fn a_header_of_an_unknown_form_is_not_checked() {
    let mut operator = Operator::default();
    operator.add_header(&[9; 200]);
    assert!(operator.not_checked.is_some());
}

#[test]
fn refuses_other_files_other_versions_and_every_truncation() {
    assert!(matches!(
        Savepoint::read(&b"PK\x03\x04"[..]),
        Err(Error::Foreign)
    ));
    assert!(matches!(
        Savepoint::read(&file(7)[..]),
        Err(Error::Version(7))
    ));
    let whole = file(6);
    for length in 0..whole.len() {
        assert!(Savepoint::read(&whole[..length]).is_err(), "{length}");
    }
}

#[test]
fn decodes_the_texts_of_java() {
    let bytes = b"a\xc0\x80\xc3\xa9\xed\xa0\xbd\xed\xb8\x80";
    assert_eq!(input::decode(bytes), "a\0é😀");
}

#[test]
fn an_endless_list_of_operators_is_refused() {
    let opening = Output::default()
        .ints(&[0x4960_672d, 4])
        .long(1)
        .ints(&[0, i32::MAX]);
    let endless = opening.0.chain(io::repeat(0));
    assert!(matches!(Savepoint::read(endless), Err(Error::TooLarge)));
}

#[test]
fn a_hundred_megabytes_take_less_than_two_seconds() {
    const SUBTASKS: usize = 5000;
    let subtasks = inline_subtask(20_000).0.repeat(SUBTASKS);
    let file = opening(4, SUBTASKS as i32).0;
    let started = std::time::Instant::now();
    let savepoint = Savepoint::read(file.chain(&subtasks[..])).unwrap();
    assert!(started.elapsed().as_secs() < 2, "{:?}", started.elapsed());
    assert!(savepoint.operators[0].bytes > 100_000_000);
}

#[test]
fn mutated_files_are_read_or_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    const ROUNDS: usize = 10_000;
    for _ in 0..ROUNDS {
        let mut bytes = file(random.i32(3..=6));
        for _ in 0..random.usize(1..5) {
            let place = random.usize(8..bytes.len());
            match random.u8(..5) {
                0 => bytes[place] = random.u8(..),
                1 => bytes[place] = random.u8(..18),
                2 => bytes[place] = 0xff,
                3 => bytes.insert(place, random.u8(..18)),
                _ => drop(bytes.remove(place)),
            }
        }
        refused += usize::from(Savepoint::read(&bytes[..]).is_err());
    }
    assert!((1..ROUNDS).contains(&refused), "{refused}");
}
