//! The grammar of `_metadata`, versions 3 to 6, after Flink's `MetadataV2V3SerializerBase` and its subclasses.

use std::io::Read;

use super::input::{Error, Input, Result};
use super::{File, Header, OVERHEAD, Operator, Savepoint};

const MAGIC: [u8; 4] = [0x49, 0x60, 0x67, 0x2d];
const MASTER_MAGIC: [u8; 4] = [0xc9, 0x6b, 0x16, 0x96];
/// How many bytes of names a savepoint may make us keep.
const MOST_KEPT: usize = 24 << 20;
const LONGEST_HEADER: u64 = 1 << 20;
/// A header in another file may cost a fetch. Subtasks differ only in states that they register late, so of those
/// with one length we read one.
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
    Header(Backend, Option<u64>),
}

#[derive(Clone, Copy)]
enum Backend {
    Operator,
    Keyed,
}

impl Backend {
    /// Managed state, which Flink serializes, comes before raw state, which the operator does.
    fn managed_and_raw(self) -> [Opening; 2] {
        [Opening::Header(self, None), Opening::Values]
    }
}

impl Opening {
    /// Takes note of an offset at which values are. An empty key group has the offset 0.
    fn up_to(self, offset: u64) -> Self {
        match self {
            Self::Header(backend, end) if offset > 0 => {
                Self::Header(backend, Some(end.map_or(offset, |end| end.min(offset))))
            }
            other => other,
        }
    }

    fn header_length(self, size: u64) -> u64 {
        match self {
            Self::Values => 0,
            Self::Header(_, end) => end.map_or(size, |end| end.min(size)),
        }
    }
}

struct Reader<R> {
    input: Input<R>,
    version: u32,
    operator: Operator,
    /// Of each header that the operator has in another file: whether it is of keyed state, and its length.
    noted_headers: Vec<(bool, u64)>,
    /// The operator's last inline headers, which the next subtask most likely repeats.
    recent_headers: [Vec<u8>; 2],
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
        noted_headers: Vec::new(),
        recent_headers: Default::default(),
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
        self.kept += bytes;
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
        self.keep(size_of::<Operator>() + OVERHEAD)?;
        self.noted_headers.clear();
        self.recent_headers = Default::default();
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
        for opening in Backend::Operator.managed_and_raw() {
            if self.input.int()? != 0 {
                self.operator_state(opening)?;
            }
        }
        for opening in Backend::Keyed.managed_and_raw() {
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
                self.keep(name.len() + OVERHEAD)?;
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
        self.stream(Opening::Header(Backend::Keyed, None))?;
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
                self.note_header(file, 0, opening, size)?;
                size
            }
            tag::RELATIVE => {
                let file = File::Beside(self.input.text()?);
                let size = self.input.size()?;
                self.note_header(file, 0, opening, size)?;
                size
            }
            tag::SEGMENT => {
                let start = self.input.size()?;
                let size = self.input.size()?;
                let _scope = self.input.int()?;
                let file = File::At(self.input.text()?);
                let _id = self.input.text()?;
                self.note_header(file, start, opening, size)?;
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
        let mut length = opening.header_length(size);
        if length > LONGEST_HEADER {
            self.give_up_headers();
            length = 0;
        }
        let header = self.input.bytes(length)?;
        if !header.is_empty() && !self.recent_headers.contains(&header) {
            let names = self.operator.add_header(&header);
            self.keep(names)?;
            self.recent_headers = [header, std::mem::take(&mut self.recent_headers[0])];
        }
        self.input.skip(size - length)?;
        Ok(size)
    }

    fn note_header(&mut self, file: File, start: u64, opening: Opening, size: u64) -> Result<()> {
        let length = opening.header_length(size);
        let form = (
            matches!(opening, Opening::Header(Backend::Keyed, _)),
            length,
        );
        if length == 0 || self.noted_headers.contains(&form) {
            return Ok(());
        }
        if length > LONGEST_HEADER || self.noted_headers.len() == HEADERS_AN_OPERATOR {
            self.give_up_headers();
            return Ok(());
        }
        let (File::At(name) | File::Beside(name)) = &file;
        self.keep(name.len() + OVERHEAD)?;
        self.noted_headers.push(form);
        self.operator.headers.push(Header {
            file,
            start,
            length,
        });
        Ok(())
    }

    fn give_up_headers(&mut self) {
        let cause = "its serializer headers are too long or too many";
        self.operator.not_checked = Some(cause.to_owned());
    }
}
