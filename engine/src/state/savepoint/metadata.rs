//! The grammar of `_metadata`, versions 3 to 6, after Flink's `MetadataV2V3SerializerBase` and its subclasses.

use std::io::Read;

use super::input::{Error, Input, Result};
use super::{File, Header, Operator, Savepoint};

const MAGIC: [u8; 4] = [0x49, 0x60, 0x67, 0x2d];
const MASTER_MAGIC: [u8; 4] = [0xc9, 0x6b, 0x16, 0x96];
/// How many bytes of names a savepoint may make us keep.
const MOST_KEPT: usize = 24 << 20;
/// What we count for the bookkeeping of one name or operator.
const OVERHEAD: usize = 128;
const LONGEST_HEADER: u64 = 1 << 20;
/// Subtasks differ only in states that they register late, so a few headers of different lengths tell all.
const HEADERS_AN_OPERATOR: usize = 8;

/// The tags of handles.
mod tag {
    pub const NONE: u8 = 0;
    pub const INLINE: u8 = 1;
    pub const ABSOLUTE: u8 = 2;
    pub const KEY_GROUPS: u8 = 3;
    pub const OPERATOR: u8 = 4;
    pub const INCREMENTAL: u8 = 5;
    pub const RELATIVE: u8 = 6;
    pub const CANONICAL_KEY_GROUPS: u8 = 7;
    pub const INCREMENTAL_WITH_ID: u8 = 11;
    pub const KEY_GROUPS_WITH_ID: u8 = 12;
    pub const SEGMENT: u8 = 15;
    pub const EMPTY_SEGMENT: u8 = 16;
    pub const MERGED_OPERATOR: u8 = 17;
}

/// How a stream begins.
#[derive(Clone, Copy)]
enum Opening {
    /// With stored values.
    Values,
    /// With a header, up to this offset or to its end.
    Header(Option<u64>),
}

impl Opening {
    /// Takes note of an offset at which values are. An empty key group has the offset 0.
    fn up_to(self, offset: u64) -> Self {
        match self {
            Self::Header(end) if offset > 0 => {
                Self::Header(Some(end.map_or(offset, |end| end.min(offset))))
            }
            other => other,
        }
    }

    fn header_length(self, size: u64) -> u64 {
        match self {
            Self::Values => 0,
            Self::Header(end) => end.map_or(size, |end| end.min(size)),
        }
    }
}

/// Managed state, which Flink serializes, comes before raw state, which the operator does.
const MANAGED_AND_RAW: [Opening; 2] = [Opening::Header(None), Opening::Values];

struct Reader<R> {
    input: Input<R>,
    version: u32,
    operator: Operator,
    /// The lengths of the operator's headers that were read or noted.
    header_lengths: Vec<u64>,
    kept: usize,
}

pub(super) fn read(stream: impl Read) -> Result<Savepoint> {
    let mut input = Input::new(stream);
    if input.array()? != MAGIC {
        return Err(Error::Foreign);
    }
    let version = input.count()?;
    if !(3..=6).contains(&version) {
        return Err(Error::Version(version));
    }
    let checkpoint_id = input.size()?;
    for _ in 0..input.count()? {
        if input.array()? != MASTER_MAGIC {
            return Err(Error::Damaged("a master state has no mark"));
        }
        input.skip_bytes()?;
    }
    let count = input.count()?;
    let mut reader = Reader {
        input,
        version,
        operator: Operator::default(),
        header_lengths: Vec::new(),
        kept: 0,
    };
    let operators = (0..count).map(|_| reader.operator());
    Ok(Savepoint {
        version,
        checkpoint_id,
        operators: operators.collect::<Result<_>>()?,
    })
}

impl<R: Read> Reader<R> {
    fn keep(&mut self, bytes: usize) -> Result<()> {
        self.kept += bytes + OVERHEAD;
        if self.kept > MOST_KEPT {
            return Err(Error::TooLarge);
        }
        Ok(())
    }

    fn optional_name(&mut self) -> Result<Option<String>> {
        let name = self.input.text()?;
        self.keep(name.len())?;
        Ok(Some(name).filter(|name| !name.is_empty()))
    }

    fn operator(&mut self) -> Result<Operator> {
        self.keep(size_of::<Operator>())?;
        self.header_lengths.clear();
        if self.version >= 5 {
            self.operator.name = self.optional_name()?;
            self.operator.uid = self.optional_name()?;
        }
        self.operator.id = format!("{:032x}", u128::from_be_bytes(self.input.array()?));
        self.operator.parallelism = self.input.count()?;
        self.operator.max_parallelism = self.input.count()?;
        self.stream(Opening::Values)?;
        // An operator that has finished has the count -1.
        for _ in 0..self.input.int()? {
            self.subtask()?;
        }
        Ok(std::mem::take(&mut self.operator))
    }

    fn subtask(&mut self) -> Result<()> {
        self.operator.has_subtasks = true;
        let has_finished = self.input.int()? < 0;
        if has_finished {
            return Ok(());
        }
        for opening in MANAGED_AND_RAW {
            if self.input.int()? != 0 {
                self.operator_state(opening)?;
            }
        }
        for opening in MANAGED_AND_RAW {
            self.keyed_state(opening)?;
        }
        for _inputs_then_outputs in 0..2 {
            for _ in 0..self.input.count()? {
                self.channel_state()?;
            }
        }
        Ok(())
    }

    fn offsets(&mut self, mut opening: Opening) -> Result<Opening> {
        for _ in 0..self.input.count()? {
            opening = opening.up_to(self.input.size()?);
        }
        Ok(opening)
    }

    fn operator_state(&mut self, mut opening: Opening) -> Result<()> {
        let kind = self.input.byte()?;
        match kind {
            tag::NONE => return Ok(()),
            tag::OPERATOR | tag::MERGED_OPERATOR => {}
            _ => return Err(Error::UnknownHandle("operator state", kind)),
        }
        self.operator.has_state = true;
        for _ in 0..self.input.count()? {
            let name = self.input.text()?;
            if !self.operator.states.contains_key(&name) {
                self.keep(name.len())?;
                self.operator.states.insert(name, Default::default());
            }
            let _distribution = self.input.byte()?;
            opening = self.offsets(opening)?;
        }
        if kind == tag::MERGED_OPERATOR {
            let _own_folder = self.input.text()?;
            let _shared_folder = self.input.text()?;
            let _is_empty = self.input.byte()?;
        }
        self.stream(opening)
    }

    fn keyed_state(&mut self, opening: Opening) -> Result<()> {
        let kind = self.input.byte()?;
        match kind {
            tag::NONE => return Ok(()),
            tag::KEY_GROUPS | tag::CANONICAL_KEY_GROUPS | tag::KEY_GROUPS_WITH_ID => {
                let _first_group = self.input.int()?;
                let opening = self.offsets(opening)?;
                self.stream(opening)?;
            }
            tag::INCREMENTAL | tag::INCREMENTAL_WITH_ID => self.incremental_state(kind)?,
            _ => return Err(Error::UnknownHandle("keyed state", kind)),
        }
        if matches!(kind, tag::KEY_GROUPS_WITH_ID | tag::INCREMENTAL_WITH_ID) {
            let _id = self.input.text()?;
        }
        self.operator.has_state = true;
        Ok(())
    }

    fn incremental_state(&mut self, kind: u8) -> Result<()> {
        let _checkpoint = self.input.size()?;
        let _backend = self.input.text()?;
        let _first_group = self.input.int()?;
        let _groups = self.input.int()?;
        if kind == tag::INCREMENTAL_WITH_ID {
            let _uploaded = self.input.size()?;
        }
        self.stream(Opening::Header(None))?;
        for _shared_then_private in 0..2 {
            for _ in 0..self.input.count()? {
                let _local_name = self.input.text()?;
                self.stream(Opening::Values)?;
            }
        }
        Ok(())
    }

    /// The records that were under way, in an unaligned checkpoint.
    fn channel_state(&mut self) -> Result<()> {
        let kind = if self.version >= 6 {
            self.input.byte()?
        } else {
            1
        };
        let is_merged = match kind {
            1 | 2 => false,
            3 | 4 => true,
            _ => return Err(Error::UnknownHandle("channel state", kind)),
        };
        let _subtask = self.input.int()?;
        if !is_merged {
            let _gate_and_channel = self.input.array::<8>()?;
            self.offsets(Opening::Values)?;
        }
        // Channels share their stream, so its size is not theirs.
        let bytes = self.operator.bytes.saturating_add(self.input.size()?);
        self.stream(Opening::Values)?;
        self.operator.bytes = bytes;
        if is_merged {
            self.input.skip_bytes()?;
        }
        Ok(())
    }

    fn stream(&mut self, opening: Opening) -> Result<()> {
        let mut kind = self.input.byte()?;
        if kind == tag::KEY_GROUPS {
            let _first_group = self.input.int()?;
            self.offsets(Opening::Values)?;
            kind = self.input.byte()?;
        }
        let size = match kind {
            tag::NONE | tag::EMPTY_SEGMENT => return Ok(()),
            tag::INLINE => self.inline_stream(opening)?,
            tag::ABSOLUTE => {
                let size = self.input.size()?;
                let file = File::At(self.input.text()?);
                self.note_header(file, 0, opening.header_length(size))?;
                size
            }
            tag::RELATIVE => {
                let file = File::Beside(self.input.text()?);
                let size = self.input.size()?;
                self.note_header(file, 0, opening.header_length(size))?;
                size
            }
            tag::SEGMENT => {
                let start = self.input.size()?;
                let size = self.input.size()?;
                let _scope = self.input.int()?;
                let file = File::At(self.input.text()?);
                let _id = self.input.text()?;
                self.note_header(file, start, opening.header_length(size))?;
                size
            }
            _ => return Err(Error::UnknownHandle("a stream", kind)),
        };
        self.operator.has_state = true;
        self.operator.bytes = self.operator.bytes.saturating_add(size);
        Ok(())
    }

    fn inline_stream(&mut self, opening: Opening) -> Result<u64> {
        let _name = self.input.text()?;
        let size = u64::from(self.input.count()?);
        let length = opening.header_length(size);
        if self.is_new_header(length) {
            let header = self.input.bytes(length)?;
            self.keep(header.len())?;
            self.operator.add_header(&header);
            self.input.skip(size - length)?;
        } else {
            self.input.skip(size)?;
        }
        Ok(size)
    }

    fn note_header(&mut self, file: File, start: u64, length: u64) -> Result<()> {
        if self.is_new_header(length) {
            let (File::At(name) | File::Beside(name)) = &file;
            self.keep(name.len())?;
            self.operator.headers.push(Header {
                file,
                start,
                length,
            });
        }
        Ok(())
    }

    /// Whether a header of this length is to be read. If one should be and can't, the operator says so.
    fn is_new_header(&mut self, length: u64) -> bool {
        if length == 0 || self.header_lengths.contains(&length) {
            return false;
        }
        if length > LONGEST_HEADER || self.header_lengths.len() == HEADERS_AN_OPERATOR {
            self.operator.not_checked =
                Some("its serializer headers are too long or too many".to_owned());
            return false;
        }
        self.header_lengths.push(length);
        true
    }
}
